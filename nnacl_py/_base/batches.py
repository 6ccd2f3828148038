"""Data sets: anything with ``len(x)`` and ``x[index_array]``."""

import array
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .arrays import Array, real_array
from .structure import LONE, Structure

PLAIN_SEQUENCES = (list, tuple, range, memoryview, deque, array.array)


class _AnyOrder:
    """Reads rows in any order from an h5py data set, which takes only ascending indices."""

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


class Bundle:
    """Joins data sets with the same rows into one whose batches have their structure.

    Some may be None.
    """

    def __init__(self, name: str, structure: Structure, data: Any, rows: int | None) -> None:
        names, parts = structure.names(name), structure.flatten(name, data)
        self._structure = structure
        self.parts = [part if part is None else indexable(n, part) for n, part in zip(names, parts)]
        lengths = {n: len(part) for n, part in zip(names, self.parts) if part is not None}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{n} has {length}" for n, length in lengths.items())
            raise ValueError(f"the parts of {name} must have the same number of rows, but {found}")
        self._rows = next(iter(lengths.values()), rows or 0)

    def __len__(self) -> int:
        return self._rows

    def _origins(self) -> list[Any]:
        return [part for part in self.parts if part is not None]

    def __getitem__(self, rows: Any) -> Any:
        return self._structure.build([part if part is None else part[rows] for part in self.parts])


def dataset(name: str, data: Any, structure: Structure, rows: int | None = None) -> Any:
    """Returns one data set for arrays in a list or a dict, or for an object with such batches."""
    is_split = structure.keys is not None and isinstance(data, (Mapping, list, tuple))
    if is_split or (data is None and rows is not None):
        return Bundle(name, structure if is_split else LONE, data, rows)
    return indexable(name, data)


def is_cheap_to_read(data: Any) -> bool:
    parts = data.parts if isinstance(data, Bundle) else [data]
    return all(part is None or hasattr(part, "__array__") for part in parts)


def shuffled_rows(data: Any, seed: int, epoch: int, batch_size: int) -> Array:
    """Returns an epoch's order.

    A data set may choose it, to put texts of similar length in one batch.

    Its ``_epoch_order(rng, batch_size)`` must depend on nothing else, or resuming is not exact.
    """
    rng = np.random.default_rng([seed, epoch])
    if hasattr(type(data), "_epoch_order"):
        return data._epoch_order(rng, batch_size)  # noqa: SLF001
    return rng.permutation(len(data))


def batch_ranges(start: int, end: int, size: int) -> Iterator[tuple[int, int]]:
    """Yields each batch's start and end.

    A last batch of one row joins the one before, since batch norm cannot train on it.
    """
    while start < end:
        stop = end if size > 1 and end - start == size + 1 else min(start + size, end)
        yield start, stop
        start = stop


def epoch_batches(data: Any, order: Array, done: int, batch_size: int) -> Iterator[Array]:
    """Returns the rows of each batch, after the first ``done`` of ``order``.

    A data set's ``_batch_ranges(order, batch_size)`` may make smaller batches of long texts. It is
    asked for the whole epoch, so that a resumed one has the same batches.
    """
    if hasattr(type(data), "_batch_ranges"):
        ranges = data._batch_ranges(order, batch_size)  # noqa: SLF001
    else:
        ranges = batch_ranges(done, len(order), batch_size)
    return (order[max(start, done) : end] for start, end in ranges if end > done)
