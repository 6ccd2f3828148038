"""Checks of the functions' arguments."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import narrowed, real_array
from .._graph.sizes import Dim, Size, Sizes, differ
from .._graph.tensor import BOOL, FLOAT, INT, Tensor
from .._operations.elementwise import astype
from .._operations.shaping import constant

Axes = int | tuple[int, ...] | list[int] | None


def _dtype(value: Any) -> np.dtype[Any]:
    if isinstance(value, Size):
        return INT if value.is_whole else FLOAT
    return {"b": BOOL, "f": FLOAT}.get(value.dtype.kind, INT)


def _array(name: str, value: Any) -> Any:
    if isinstance(value, (Tensor, Size)):
        return value
    if value is None:
        raise TypeError(f"{name} is None; for the size of a free axis use functional.size()")
    if type(value) is int and abs(value) >> 63:
        return np.array(checks.real(name, value))
    array = real_array(name, value)
    if array.ndim > checks.MAX_RANK:
        raise ValueError(f"{name} must have at most {checks.MAX_RANK} axes, not {array.ndim}")
    return array


def operands(least: np.dtype[Any], **values: Any) -> list[Tensor]:
    """Returns tensors, arrays and numbers as tensors of the widest of their types and ``least``."""
    given = [*values.values()]
    if all(isinstance(x, Tensor) and x.type.dtype is FLOAT for x in given):
        return given
    values = {name: _array(name, value) for name, value in values.items()}
    dtype = max([least, *map(_dtype, values.values())], key=(BOOL, INT, FLOAT).index)

    def converted(name: str, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return astype(value, dtype)
        exact = dtype == INT and not isinstance(value, Size)
        return constant(narrowed(name, value, INT) if exact else value, dtype)

    return [converted(name, value) for name, value in values.items()]


def tensor(x: Any, least: np.dtype[Any] = BOOL, name: str = "x") -> Tensor:
    return operands(least, **{name: x})[0]


def shaped(name: str, value: Any, sizes: Sizes) -> Tensor | None:
    """Gives an optional operand of floats that must have just these sizes."""
    if value is None:
        return None
    if differ((x := tensor(value, FLOAT, name)).sizes, sizes):
        raise ValueError(f"{name} must have the shape {sizes}, not {x.sizes}")
    return x


def axis_of(axis: Any, rank: int, name: str = "axis") -> int:
    number = checks.integer(name, axis, -checks.MAX_SETTING)
    if not -rank <= number < rank:
        raise ValueError(f"{name} {number} is out of range for {rank} axes")
    return number % rank


def axes_of(axis: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    """Returns the axes that ``axis`` names, where None is all of them."""
    given = range(rank) if axis is None else axis if checks.is_sequence(axis) else [axis]
    axes = tuple(axis_of(a, rank, name) for a in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} {axis} names an axis twice")
    return axes


def whole(name: str, value: Any, low: int = -checks.MAX_ELEMENTS) -> Dim:
    """Returns an integer, or what ``size()`` gave."""
    if not isinstance(value, Size):
        return checks.integer(name, value, low, checks.MAX_ELEMENTS)
    if not value.is_whole or value < low:
        raise ValueError(f"{name} must be an integer from {low} on, not {value}")
    return value
