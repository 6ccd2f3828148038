"""Indexing by numbers and slices, and by tensors of indices."""

from typing import Any

import numpy as np

from .._base import checks
from .._graph.sizes import Dim, Size, Sizes, larger, smaller
from .._graph.tensor import INT, Stored, Tensor
from .._operations import shaping
from .._operations.gathering import Take
from .._operations.shaping import Range
from ._operands import axis_of, tensor, whole
from ._recording import recorded


@recorded
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """Picks along an axis, which the indices' axes replace. Negative ones count from the end.

    An index out of range is an error when the model runs.
    """
    x = tensor(x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis must be given for the shape {x.sizes}")
    axis = axis_of(axis or 0, x.ndim)
    return Take(axis)(x=x, indices=checked_indices(indices, x.sizes[axis]))


def checked_indices(given: Any, size: Dim, name: str = "indices") -> Tensor:
    """Gives indices into an axis of this size. Constant ones are checked at once."""
    if (indices := tensor(given, name=name)).dtype != INT:
        raise TypeError(f"{name} must hold integers, not {indices.dtype}")
    if isinstance(indices, Stored) and indices.value.size:
        for index in (indices.value.min(), indices.value.max()):
            _position(int(index), size, ValueError)
    return indices


def _may_be_negative(index: Dim) -> bool:
    return isinstance(index, Size) and index.function is not None


def _from_start(index: Dim, size: Dim) -> Dim:
    """Counts an index from the start, for a free size, whose sign only a batch settles."""
    return index + size * smaller(larger(-index, 0), 1)


def _position(index: Dim, size: Dim, error: type[Exception]) -> Dim:
    if index >= size or index + size < 0:
        raise error(f"the index {index} is out of range for an axis of size {size}")
    if _may_be_negative(index):
        return _from_start(index, size)
    return index + size if index < 0 else index


def _range(part: slice, size: Dim) -> Range:
    step = 1 if part.step is None else checks.integer("a step", part.step, -checks.MAX_SETTING)
    if step == 0:
        raise ValueError("a slice's step must not be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bounded(end: Any, default: Dim) -> Dim:
        if end is None:
            return default
        if type(end) is int:  # as large as "no limit" may be written
            end = max(-checks.MAX_ELEMENTS, min(end, checks.MAX_ELEMENTS))
        if _may_be_negative(end := whole("a slice's end", end)):
            return larger(smaller(_from_start(end, size), high), low)
        if end < 0:
            return larger(end + size, low)
        return 0 if step > 0 and type(end) is int and end == 0 else smaller(end, high)

    start = bounded(part.start, low if step > 0 else high)
    stop = bounded(part.stop, high if step > 0 else low)
    if step == 1:
        return Range(start, stop if type(start) is int and start == 0 else larger(stop - start, 0))
    return Range(larger(start, 0), larger(-((start - stop) // step), 0), step)


@recorded
def getitem(x: Any, key: Any) -> Tensor:
    """Gives ``x[key]``: NumPy's basic indexing, or one tensor of indices for the first axis."""
    x = tensor(x)
    if isinstance(key, (Tensor, np.ndarray)):
        return take(x, key, 0)
    ranges, sizes = ranges_of(x, key)
    return shaping.reshape(shaping.sliced(x, ranges), sizes)


def ranges_of(x: Tensor, key: Any) -> tuple[list[Range], Sizes]:
    """Gives what a key of basic indexing takes of each axis, and the shape of the result."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(part, (Tensor, np.ndarray, tuple, bool)) for part in parts):
        raise TypeError("an index must be an integer, a slice, None or ...; for others use take()")
    skipped = x.ndim - sum(part is not None and part is not ... for part in parts)
    ellipses = [i for i, part in enumerate(parts) if part is ...]
    if skipped < 0 or ellipses[1:]:
        raise IndexError(f"too many indices for the shape {x.sizes}")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * skipped
    ranges: list[Range] = []
    sizes: list[Dim] = []
    for part in parts:
        if part is None:
            sizes.append(1)
        elif isinstance(part, slice):
            ranges.append(_range(part, x.sizes[len(ranges)]))
            sizes.append(ranges[-1].length)
        else:
            index = _position(whole("an index", part), x.sizes[len(ranges)], IndexError)
            ranges.append(Range(index, 1))
    return ranges, tuple(sizes)
