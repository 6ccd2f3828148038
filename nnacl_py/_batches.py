"""Data sets: anything with ``len(x)`` and ``x[index_array]``."""

import array
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._arrays import Array, real_array

PLAIN_SEQUENCES = (list, tuple, range, memoryview, deque, array.array)


class _AnyOrder:
    """Rows in any order from an h5py data set, which takes only ascending indices."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Array:
        rows = np.asarray(index) if isinstance(index, (list, np.ndarray)) else None
        if rows is None or rows.dtype.kind not in "iu":
            return self._dataset[index]
        ascending, places = np.unique(
            np.where(rows < 0, rows + len(self), rows), return_inverse=True
        )
        return self._dataset[ascending][places.reshape(rows.shape)]

    # Marks targets that are cheap enough to check before training.
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._dataset, dtype)


def indexable(name: str, data: Any) -> Any:
    # Lists take no index array, and pandas would read one as labels.
    if isinstance(data, PLAIN_SEQUENCES) or hasattr(data, "iloc"):
        return real_array(name, data)
    # Only h5py's: a user's own class may augment each row by its place in the batch.
    if type(data).__module__.startswith("h5py.") and hasattr(data, "dtype"):
        return _AnyOrder(data)
    if (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, (str, bytes, dict))
    ):
        return data
    if hasattr(data, "__array__"):
        return real_array(name, data)
    raise TypeError(
        f"{name} must be an array, or have len() and indexing, not {type(data).__name__}"
    )


def paired(x: Any, y: Any, prefix: str = "") -> tuple[Any, Any]:
    x, y = indexable(f"{prefix}x", x), indexable(f"{prefix}y", y)
    if len(x) != len(y):
        raise ValueError(f"{prefix}x has {len(x)} rows but {prefix}y has {len(y)}")
    if len(x) == 0:
        raise ValueError(f"{prefix}x has no rows")
    return x, y


def batch_ranges(start: int, end: int, size: int) -> Iterator[tuple[int, int]]:
    """A last batch of one row joins the one before, since batch norm cannot train on it."""
    while start < end:
        stop = end if size > 1 and end - start == size + 1 else min(start + size, end)
        yield start, stop
        start = stop
