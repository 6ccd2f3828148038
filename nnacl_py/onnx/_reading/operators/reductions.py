"""Operators that reduce along axes."""

import functools
from collections.abc import Callable
from typing import Any

from .... import functional as F
from ...._graph.tensor import FLOAT
from ...._lowering.statistics import log_sum_exp
from ...._lowering.values import axis_in, part, require
from ..node import Node
from ..values import Value, as_tensor, constant, dtype_of, is_constant, numbers, sizes_of
from .elementwise import converted

Axes = tuple[int, ...]
THROUGH_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")
MOST_FACTORS = 16  # each takes a node


def _kept(name: str, node: Node, x: Value, axes: Axes) -> Value:
    return node.do(name, x, axes, keepdims=True) if axes else x


_sum = functools.partial(_kept, "sum")


def _sum_of_squares(node: Node, x: Value, axes: Axes) -> Value:
    return _sum(node, node.do("multiply", x, x), axes)


def _product(node: Node, x: Value, axes: Axes) -> Value:
    for axis in axes:
        size = sizes_of(x)[axis]
        require(0 < size <= MOST_FACTORS, f"of more than {MOST_FACTORS} values along an axis")
        factors = [node.do("getitem", x, part(axis, i, i + 1)) for i in range(size)]
        x = functools.reduce(functools.partial(node.do, "multiply"), factors)
    return x


REDUCTIONS: dict[str, Callable[[Node, Value, Axes], Value]] = {
    "ReduceL1": lambda node, x, axes: _sum(node, node.do("abs", x), axes),
    "ReduceL2": lambda node, x, axes: node.do("sqrt", _sum_of_squares(node, x, axes)),
    "ReduceLogSum": lambda node, x, axes: node.do("log", _sum(node, x, axes)),
    "ReduceLogSumExp": lambda node, x, axes: log_sum_exp(as_tensor(x), axes),
    "ReduceMax": functools.partial(_kept, "max"),
    "ReduceMean": lambda node, x, axes: node.named(_kept("mean", node, x, axes)),
    "ReduceMin": functools.partial(_kept, "min"),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": _sum_of_squares,
}


def _without(node: Node, y: Value, axes: Axes) -> Value:
    if node.get("keepdims", 1):
        return y
    return node.do(
        "reshape", y, [size for axis, size in enumerate(sizes_of(y)) if axis not in axes]
    )


def reduce(node: Node, x: Value, given: Value | None = None) -> Value:
    default = range(0 if node.get("noop_with_empty_axes") else x.ndim)
    axes = tuple(sorted({axis_in(axis, x.ndim) for axis in node.listed("axes", given) or default}))
    require(not any(sizes_of(x)[axis] == 0 for axis in axes), "of no values")
    # Floats would round them.
    require(
        node.operator not in THROUGH_FLOATS or dtype_of(x) == FLOAT or is_constant(x), "of integers"
    )
    return _without(node, converted(REDUCTIONS[node.operator](node, x, axes), dtype_of(x)), axes)


def place_of_extreme(node: Node, x: Value) -> Value:
    x, axis = as_tensor(x), node.axis(x, 0)
    first = F.argmax if node.operator == "ArgMax" else F.argmin
    if node.get("select_last_index"):
        y = F.size(x, axis) - 1 - first(x[part(axis, None, None, -1)], axis, keepdims=True)
    else:
        y = first(x, axis, keepdims=True)
    return _without(node, y, (axis,))


def top_k(node: Node, x: Value, k: Value) -> list[Value]:
    node.ignore("sorted")  # any order will do without it
    node.works_along(x, axis := node.axis(x, -1))
    (count,) = numbers(k, "k")
    return [*F.top_k(as_tensor(x), count, axis, largest=node.choice("largest", 1, 0))]


def cumulative_sum(node: Node, x: Value, given: Value) -> Value:
    node.works_along(x, axis := axis_in(constant(given, "an axis").item(), x.ndim))
    x, reverse = as_tensor(x), bool(node.get("reverse"))
    if node.choice("exclusive", 0, 1):
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, 1) if reverse else (1, 0)
        shifted = F.pad(x, widths)[part(axis, 1, None) if reverse else part(axis, None, -1)]
        x = F.reshape(shifted, x.sizes)
    return F.cumulative_sum(x, axis, reverse=reverse)


def global_average(node: Node, x: Value) -> Value:
    return REDUCTIONS["ReduceMean"](node, x, tuple(range(2, x.ndim)))


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(REDUCTIONS, reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), place_of_extreme),
    "CumSum": cumulative_sum,
    "GlobalAveragePool": global_average,
    "TopK": top_k,
}
