"""Small steps on tensors and their sizes, and the error for what cannot be imported."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from .. import functional as F
from .._graph.sizes import Dim, Sizes
from .._graph.tensor import Tensor
from ..functional._recording import FunctionCall


class UnsupportedError(Exception):
    """An operator is used in a way that layers and functions cannot express."""


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def along(axis: int, rank: int, size: Dim = -1) -> Sizes:
    """The shape of a vector that broadcasts along this axis."""
    return (size, *[1] * (rank - 1 - axis))


def part(axis: int, start: Dim, stop: Dim, step: int = 1) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop, step))


def permuted(x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == list(range(x.ndim)) else F.permute_dims(x, order)


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return permuted(x, order)


def pinned(x: Tensor, channels: int) -> Tensor:
    """With a fixed last axis, where the weights tell what arithmetic on free sizes has hidden."""
    return F.reshape(x, (*x.sizes[:-1], channels)) if x.shape[-1] is None else x


def are_same(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Whether two shapes are known to be equal."""
    return len(a) == len(b) and all(map(operator.eq, a, b))


def expanded(x: Tensor, sizes: Sizes) -> Tensor:
    return x if are_same(x.sizes, sizes) else F.broadcast_to(x, sizes)


def call_behind(x: Any, function: str) -> dict[str, Any] | None:
    """Returns the arguments of the call that made x, if that is a call of this function."""
    node = x.node if isinstance(x, Tensor) else None
    is_call = node is not None and isinstance(node.op, FunctionCall) and node.op.name == function
    return node.op.given(node.inputs) if node and is_call else None
