"""Functions that find the largest or smallest values along an axis."""

from typing import Any

from .._base import checks
from .._graph.tensor import FLOAT, INT, Tensor
from .._operations.elementwise import scale, without_axes
from .._operations.ranking import TopK
from .._operations.shaping import reshape
from . import _shaping
from ._operands import axis_of, tensor, whole
from ._recording import recorded
from ._reductions import along_axis
from ._scattering import take_along_axis


@recorded
def top_k_indices(x: Any, k: Any, axis: int = -1, *, largest: bool = True) -> Tensor:
    """Gives the indices of :func:`top_k`."""
    x, k = tensor(x, INT), whole("k", k, 0)
    if k > (size := x.sizes[axis_of(axis, x.ndim)]):
        raise ValueError(f"k must be at most the axis's size, {size}, not {k}")
    return along_axis(TopK(k, checks.flag("largest", largest)), x, axis)


def top_k(x: Any, k: Any, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Gives the k largest or smallest values along an axis, the best first, and their indices.

    Equal values keep their order, and NaN is larger than all numbers. With the axis's size for k,
    it sorts.
    """
    indices = top_k_indices(x, k, axis, largest=largest)
    return take_along_axis(x, indices, axis), indices


def _place_of_best(x: Tensor, axis: int | None, keepdims: bool, largest: bool) -> Tensor:
    row, along = (_shaping.reshape(x, -1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if row.sizes[along] == 0:
        raise ValueError(f"an empty axis has no {'maximum' if largest else 'minimum'}")
    if not largest and x.dtype == FLOAT:  # so that NaN wins here too
        row, largest = scale(row, -1), True
    place = top_k_indices(row, 1, along, largest=largest)
    if not checks.flag("keepdims", keepdims):
        return without_axes(place, [along])
    return reshape(place, (1,) * x.ndim) if axis is None else place


@recorded
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Gives the index of the first maximum, or of the first NaN. Without an axis, x is flat."""
    return _place_of_best(tensor(x, INT), axis, keepdims, True)


@recorded
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Gives the index of the first minimum, or of the first NaN. Without an axis, x is flat."""
    return _place_of_best(tensor(x, INT), axis, keepdims, False)
