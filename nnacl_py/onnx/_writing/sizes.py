"""Free sizes, as arithmetic on the results of Shape."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._graph.sizes import Dim, Size, Sizes, is_fixed, larger
from .nodes import Nodes

_OPERATORS: dict[Any, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.mod: "Mod",
    math.pow: "Pow",
    min: "Min",
    max: "Max",
}


def _dtype(size: Size) -> Any:
    return np.int64 if size.is_whole else np.float32


class SizeWriter:
    """Each size is a vector of one value."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._axes: dict[Size, tuple[str, int]] = {}
        self._written: dict[Size, str] = {}

    def learn(self, name: str, sizes: Sizes) -> None:
        for axis, size in enumerate(sizes):
            if isinstance(size, Size):
                self._axes.setdefault(size, (name, axis))

    def vector(self, sizes: Sequence[Dim]) -> str:
        if is_fixed(sizes):
            return self._nodes.constant(sizes, np.int64)
        parts = [self._one(size, np.int64) for size in sizes]
        return self._nodes.node("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def scalar(self, size: Dim, dtype: Any) -> str:
        if not isinstance(size, Size):
            return self._nodes.constant(size, dtype)
        return self._nodes.node("Squeeze", self._one(size, dtype))

    def _one(self, size: Dim, dtype: Any) -> str:
        if not isinstance(size, Size):
            return self._nodes.constant([size], dtype)
        if size not in self._written:
            self._written[size] = self._computed(size)
        name = self._written[size]
        return name if _dtype(size) == dtype else self._nodes.cast(name, dtype)

    def _computed(self, size: Size) -> str:
        node = self._nodes.node
        if size in self._axes:
            name, axis = self._axes[size]
            return node("Shape", name, start=axis, end=axis + 1)
        if size.function is _core.window_count:
            length, kernel, stride, dilation, padding = size.operands
            slack = length + padding - (kernel - 1) * dilation - 1
            return self._one(larger(slack // stride + 1, 0), np.int64)
        a, b = (self._one(operand, _dtype(size)) for operand in size.operands)
        if size.function is operator.floordiv and size.is_whole:  # Div rounds towards zero
            return node("Div", node("Sub", a, node("Mod", a, b)), b)
        if size.function in (operator.floordiv, operator.mod) and not size.is_whole:
            times = node("Floor", node("Div", a, b))
            is_rest = size.function is operator.mod
            return node("Sub", a, node("Mul", times, b)) if is_rest else times
        return node(_OPERATORS[size.function], a, b)
