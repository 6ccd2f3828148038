"""Functions that pick and place values along an axis. An index out of range is an error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.sizes import Sizes, differ
from .._graph.tensor import BOOL, INT, Tensor, Type
from .._operations import scattering
from .._operations.scattering import with_size
from .._operations.shaping import Fill, Range, is_same_shape, reshape, sliced, whole_but
from .._operations.summing import broadcast_shapes, broadcast_to
from ._indexing import checked_indices, ranges_of
from ._operands import axis_of, operands, tensor
from ._recording import recorded


def _of_same_rank(indices: Any, x: Tensor, axis: int) -> Tensor:
    indices = checked_indices(indices, x.sizes[axis])
    if indices.ndim == 1:
        return reshape(indices, with_size((1,) * x.ndim, axis, indices.sizes[0]))
    if indices.ndim != x.ndim:
        raise ValueError(
            f"indices must be a vector or have x's {x.ndim} axes, not the shape {indices.sizes}"
        )
    return indices


def _spread_to(sizes: Sizes, name: str, x: Tensor) -> Tensor:
    if differ(broadcast_shapes(x.sizes, sizes), sizes):
        raise ValueError(f"{name} must broadcast to {sizes}, but the shape is {x.sizes}")
    return broadcast_to(x, sizes)


@recorded
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Tensor:
    """Picks along an axis, with indices for each place on the other axes, which broadcast.

    The indices have x's rank. Negative ones count from the end, and one that is out of range is an
    error when the model runs.
    """
    x = tensor(x)
    indices = _of_same_rank(indices, x, axis := axis_of(axis, x.ndim))
    sizes = broadcast_shapes(with_size(x.sizes, axis, 1), indices.sizes)
    return scattering.gather(broadcast_to(x, with_size(sizes, axis, x.sizes[axis])), indices, axis)


def _scattered(x: Tensor, values: Tensor, indices: Any, axis: int, adds: bool) -> Tensor:
    indices = _of_same_rank(indices, x, axis := axis_of(axis, x.ndim))
    sizes = with_size(x.sizes, axis, indices.sizes[axis])
    indices, values = _spread_to(sizes, "indices", indices), _spread_to(sizes, "values", values)
    return scattering.scatter(x, indices, values, axis, adds=adds)


@recorded
def scatter(x: Any, indices: Any, values: Any, axis: int = 0) -> Tensor:
    """Gives a copy of x with the values at these indices along an axis. The last one for each wins.

    The indices are a vector, or have x's rank. They and the values broadcast to x's other axes.
    As in PyTorch, all values for a repeated index get the gradient.
    """
    x, values = operands(BOOL, x=x, values=values)
    return _scattered(x, values, indices, axis, adds=False)


@recorded
def scatter_add(x: Any, indices: Any, values: Any, axis: int = 0) -> Tensor:
    """Gives x plus the values at these indices along an axis, added in their order.

    The indices are a vector, or have x's rank. They and the values broadcast to x's other axes.
    """
    x, values = operands(INT, x=x, values=values)
    return _scattered(x, values, indices, axis, adds=True)


def _with_part(x: Tensor, ranges: Sequence[Range], part: Tensor) -> Tensor:
    """Writes along the first axis that is cut, once the part is whole on the others."""
    for axis, (cut, size) in enumerate(zip(ranges, x.sizes)):
        if cut.step != 1 or not is_same_shape((cut.start, cut.length), (0, size)):
            slab = sliced(x, whole_but(x.sizes, axis, cut))
            slab = _with_part(slab, with_size(tuple(ranges), axis, Range(0, cut.length)), part)
            places = Fill(Type((cut.length,), INT), cut.start, cut.step)()
            return _scattered(x, slab, places, axis, adds=False)
    return part


@recorded
def setitem(x: Any, key: Any, values: Any) -> Tensor:
    """Does the work of :func:`assign`."""
    x, values = operands(BOOL, x=x, values=values)
    if isinstance(key, (Tensor, np.ndarray)):
        if key.ndim != 1:
            raise ValueError(f"a key of indices must be a vector, not of the shape {key.shape}")
        return scatter(x, key, values)
    ranges, sizes = ranges_of(x, key)
    part = reshape(_spread_to(sizes, "values", values), [cut.length for cut in ranges])
    return _with_part(x, ranges, part)


def assign(x: Any, key: Any, values: Any) -> Tensor:
    """Gives a copy of x after ``x[key] = values``.

    The key is NumPy's basic indexing, as ``np.s_[:, 1::2]``, or a vector of indices for axis 0.
    """
    # A recorded list becomes a tuple, which as a key means something else.
    return setitem(x, np.asarray(key) if isinstance(key, (list, range)) else key, values)
