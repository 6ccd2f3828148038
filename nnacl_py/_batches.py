"""Data sets: anything with ``len(x)`` and ``x[index_array]``."""

from collections.abc import Iterator
from typing import Any

from ._arrays import real_array


def indexable(name: str, data: Any) -> Any:
    # Lists take no index array, and pandas would read one as labels.
    if isinstance(data, (list, tuple, range, memoryview)) or hasattr(data, "iloc"):
        return real_array(name, data)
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
