"""Functions that move values. Axis 0 is the batch."""

from collections.abc import Sequence
from typing import Any

from .._base import checks
from .._graph.sizes import Dim, Sizes, differ, is_fixed, larger, quotient
from .._graph.tensor import BOOL, INT, Tensor, Type, checked_dtype
from .._operations import elementwise, shaping, summing
from ._operands import Axes, axes_of, axis_of, operands, tensor, whole
from ._recording import recorded


def size(x: Tensor, axis: int) -> Any:
    """Returns the size of an axis: an integer or, for a free axis, a stand-in for one.

    That takes arithmetic, and serves in shapes and slices and as an operand:
    ``table[: size(x, 1)]``, ``sum(x, 1) / size(x, 1)``.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    return x.sizes[axis_of(axis, x.ndim)]


@recorded
def asarray(obj: Any, dtype: Any = None) -> Tensor:
    """Gives a constant tensor, with a copy of an array's values."""
    x = tensor(obj, name="obj")
    return x if dtype is None else elementwise.astype(x, checked_dtype(dtype))


@recorded
def arange(start: Any, stop: Any = None, step: int = 1) -> Tensor:
    """Gives integers as ``range`` gives them. The ends may come from :func:`size`."""
    first, end = (
        (0, whole("stop", start)) if stop is None else (whole("start", start), whole("stop", stop))
    )
    if (step := checks.integer("step", step, -checks.MAX_SETTING)) == 0:
        raise ValueError("step must not be 0")
    if any(n > checks.MAX_SETTING or n < -checks.MAX_SETTING for n in (first, end)):
        raise ValueError(f"start and stop must fit int32, not be {first} and {end}")
    return shaping.Fill(Type((larger(-((first - end) // step), 0),), INT), first, step)()


def _check_rank(rank: int) -> None:
    """Refuses too many axes, before any work that grows faster than their number."""
    if rank > checks.MAX_RANK:
        raise ValueError(f"the output must have at most {checks.MAX_RANK} axes, not {rank}")


def _given_sizes(shape: Any, x: Tensor, low: int, aligned: int = 0) -> list[Dim]:
    """None is x's size on that axis, which lies ``aligned`` axes earlier in x."""
    sizes = list(shape) if checks.is_sequence(shape) else [shape]
    _check_rank(len(sizes))
    for axis, given in enumerate(sizes):
        if given is None and not 0 <= axis - aligned < x.ndim:
            raise ValueError(f"shape {shape} has None on an axis that {x.sizes} lacks")
        sizes[axis] = x.sizes[axis - aligned] if given is None else whole("shape", given, low)
    return sizes


@recorded
def reshape(x: Any, shape: Sequence[Any] | int) -> Tensor:
    """Gives the same values in another shape.

    None keeps that axis's size, and one -1 takes what is left.
    """
    x = tensor(x)
    sizes = _given_sizes(shape, x, -1)
    open_axes = [axis for axis, n in enumerate(sizes) if is_fixed([n]) and n == -1]
    if open_axes[1:]:
        raise ValueError(f"shape may hold one -1 at most, not {shape}")
    others = tuple(n for axis, n in enumerate(sizes) if axis not in open_axes)
    times, rest = quotient(x.sizes, others)
    if open_axes:
        sizes[open_axes[0]] = times
    fits = not (rest != 0 or (not open_axes and times != 1))
    if not (fits or (_is_empty(x.sizes) and _is_empty(sizes))):
        raise ValueError(f"the shape {x.sizes} cannot become {shape}")
    return shaping.reshape(x, sizes)


def _is_empty(sizes: Sequence[Dim]) -> bool:
    return any(n == 0 for n in sizes)


@recorded
def broadcast_to(x: Any, shape: Sequence[Any]) -> Tensor:
    """Repeats the values to fill a shape.

    None keeps the size of the axis that it is aligned with, from the right.
    """
    x, shape = tensor(x), shape if checks.is_sequence(shape) else [shape]
    sizes: Sizes = tuple(_given_sizes(shape, x, 0, len(shape) - x.ndim))
    if differ(summing.broadcast_shapes(x.sizes, sizes), sizes):
        raise ValueError(f"the shape {x.sizes} does not broadcast to {sizes}")
    return summing.broadcast_to(x, sizes)


@recorded
def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Tensor:
    """Inserts axes of size 1, at these places in the result."""
    x = tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    _check_rank(rank)
    axes, sizes = axes_of(0 if axis is None else axis, rank), iter(x.sizes)
    return shaping.reshape(x, [1 if i in axes else next(sizes) for i in range(rank)])


@recorded
def squeeze(x: Any, axis: Axes) -> Tensor:
    """Removes axes of size 1."""
    x = tensor(x)
    axes = axes_of(axis, x.ndim)
    if any(x.sizes[a] != 1 for a in axes):
        raise ValueError(f"axis {axis} of the shape {x.sizes} does not have size 1")
    return elementwise.without_axes(x, axes)


@recorded
def permute_dims(x: Any, axes: Sequence[int]) -> Tensor:
    """Reorders the axes. Axis ``i`` of the result is axis ``axes[i]`` of x."""
    x = tensor(x)
    if len(order := axes_of(axes, x.ndim, "axes")) != x.ndim:
        raise ValueError(f"axes {axes} must name each axis of the shape {x.sizes}")
    return shaping.permute(x, order)


@recorded
def matrix_transpose(x: Any) -> Tensor:
    """Exchanges the last two axes."""
    if (x := tensor(x)).ndim < 2:
        raise ValueError(f"x must have two axes or more, not the shape {x.sizes}")
    return shaping.swap_last_axes(x)


def _parts(arrays: Any) -> list[Tensor]:
    if not isinstance(arrays, (list, tuple)) or not arrays:
        raise TypeError("arrays must be a list of one tensor or more")
    return operands(BOOL, **{f"arrays[{i}]": part for i, part in enumerate(arrays)})


@recorded
def concat(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis. With None, they are flattened first."""
    parts = [reshape(part, -1) if axis is None else part for part in _parts(arrays)]
    return shaping.concat(parts, axis_of(axis or 0, parts[0].ndim))


@recorded
def stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    first, *others = parts = _parts(arrays)
    for other in others:
        if differ(first.sizes, other.sizes):
            raise ValueError(f"the shapes {first.sizes} and {other.sizes} differ")
    axis = axis_of(axis, first.ndim + 1)
    return shaping.concat([expand_dims(part, axis) for part in parts], axis)


@recorded
def pad(x: Any, pad_width: Sequence[Sequence[int]]) -> Tensor:
    """Adds zeros: ``(before, after)`` for each axis."""
    x = tensor(x)
    is_pairs = checks.is_sequence(pad_width) and all(map(checks.is_sequence, pad_width))
    if not is_pairs or [len(pair) for pair in pad_width] != [2] * x.ndim:
        raise ValueError(f"pad_width must have a pair for each axis of {x.sizes}, not {pad_width}")
    return shaping.pad(
        x, [(whole("pad_width", a, 0), whole("pad_width", b, 0)) for a, b in pad_width]
    )
