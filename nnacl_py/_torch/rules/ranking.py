"""Operators that find the largest or smallest values. Of equal ones, the first is taken."""

from typing import Any

from ... import functional as F
from ..._graph.sizes import Dim
from ..._graph.tensor import Tensor
from ..calls import Call, axis_of, rule
from .indexing import with_an_axis


@rule("argmax", "argmin")
def place_of_extreme(call: Call, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    function = F.argmax if call.name.endswith("max") else F.argmin
    axis = None if dim is None else axis_of(dim, x)
    return call.shaped(function(with_an_axis(x), axis, keepdims=True))


@rule("max.dim", "min.dim")
def extreme_and_place(call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The gradient goes to that one place, also where values tie."""
    x, axis = with_an_axis(x), axis_of(dim, x)
    place = (F.argmax if call.name == "max" else F.argmin)(x, axis, keepdims=True)
    return [call.shaped(F.take_along_axis(x, place, axis)), call.shaped(place)]


@rule("topk")
def topk(call: Call, x: Tensor, k: Dim, dim: int, largest: bool, *order: Any) -> list[Tensor]:
    return [*map(call.shaped, F.top_k(with_an_axis(x), k, axis_of(dim, x), largest=largest))]


@rule("sort", "argsort")
def sort(call: Call, x: Tensor, dim: int, descending: bool) -> Any:
    values, indices = topk(call, x, with_an_axis(x).sizes[axis_of(dim, x)], dim, descending)
    return indices if call.name == "argsort" else [values, indices]


@rule("sort.stable", "argsort.stable")
def stable_sort(call: Call, x: Tensor, stable: bool, dim: int, descending: bool) -> Any:
    return sort(call, x, dim, descending)
