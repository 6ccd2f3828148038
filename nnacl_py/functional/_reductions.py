"""Functions along axes. Without ``axis``, a reduction is over all of them, the batch too."""

from typing import Any

from .._base import checks
from .._graph.node import Op
from .._graph.tensor import FLOAT, INT, Tensor, checked_dtype
from .._operations import elementwise, rows, shaping, summing
from .._operations.product import product
from ._operands import Axes, axes_of, axis_of, operands, tensor
from ._recording import recorded


def _shaped(kept: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return kept if checks.flag("keepdims", keepdims) else elementwise.without_axes(kept, axes)


@recorded
def sum(x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Computes the sum. That of booleans is a count."""
    x = tensor(x if dtype is None else elementwise.astype(tensor(x), checked_dtype(dtype)), INT)
    axes = axes_of(axis, x.ndim)
    return _shaped(summing.reduce(x, axes), axes, keepdims)


@recorded
def mean(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Computes the mean, as floats."""
    x = tensor(x, FLOAT)
    axes = axes_of(axis, x.ndim)
    return _shaped(elementwise.mean(x, axes), axes, keepdims)


def _extreme(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = axes_of(axis, x.ndim)
    return _shaped(elementwise.extreme(kind, x, axes), axes, keepdims)


@recorded
def max(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Computes the maximum. Values that tie for it share its gradient, as in PyTorch's ``amax``."""
    return _extreme("maximum", tensor(x), axis, keepdims)


@recorded
def min(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Computes the minimum. Values that tie for it share its gradient."""
    return _extreme("minimum", tensor(x), axis, keepdims)


@recorded
def cumulative_sum(x: Any, axis: int | None = None, *, reverse: bool = False) -> Tensor:
    """Gives the running sums along an axis, from its start or, with ``reverse``, from its end.

    ``axis`` may be omitted only for a vector.
    """
    if (x := tensor(x, INT)).ndim != 1 and axis is None:
        raise ValueError(f"axis must be given for the shape {x.sizes}")
    return summing.CumulativeSum(axis_of(axis or 0, x.ndim), checks.flag("reverse", reverse))(x=x)


def along_axis(op: Op, x: Tensor, axis: int) -> Tensor:
    """Applies an operation on the last axis to another."""
    order = list(range(x.ndim))
    axis = axis_of(axis, x.ndim)
    order[axis], order[-1] = order[-1], order[axis]
    return shaping.permute(op(x=shaping.permute(x, order)), order)


@recorded
def softmax(x: Any, axis: int = -1) -> Tensor:
    """Computes ``exp(x)`` over its sum along an axis."""
    return along_axis(rows.Softmax(), tensor(x, FLOAT), axis)


@recorded
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """Computes the logarithm of :func:`softmax`."""
    return along_axis(rows.LogSoftmax(), tensor(x, FLOAT), axis)


@recorded
def matmul(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 @ x2``, as floats. Leading axes broadcast, and vectors count as in NumPy."""
    a, b = operands(FLOAT, x1=x1, x2=x2)
    if not (a.ndim and b.ndim):
        raise ValueError(f"the shapes {a.sizes} and {b.sizes} do not multiply: one has no axis")
    y = product(
        a if a.ndim > 1 else shaping.reshape(a, (1, *a.sizes)),
        b if b.ndim > 1 else shaping.reshape(b, (*b.sizes, 1)),
    )
    return elementwise.without_axes(y, [y.ndim - 2] * (a.ndim == 1) + [y.ndim - 1] * (b.ndim == 1))
