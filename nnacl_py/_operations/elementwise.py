"""Arithmetic, comparisons and choices between tensors that broadcast, and changes of type."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._graph.node import Call, Gradients, Node, Op
from .._graph.sizes import volume
from .._graph.tensor import BOOL, FLOAT, INT, Stored, Tensor, Type
from .activation import NO_CLAMP, Activate, Clamp, Clamping, Function
from .shaping import Reinterpret, constant, reshape
from .summing import broadcast_shapes, reduce, sum_to

ZERO, ONE = constant(0), constant(1)


def _shapes(node: Node) -> dict[str, Any]:
    operands = {f"{name}_shape": tensor.sizes for name, tensor in node.inputs.items()}
    return operands | {"shape": node["y"].sizes}


def _broadcast(node: Node, dtype: np.dtype[Any]) -> dict[str, Type]:
    return {"y": Type(broadcast_shapes(*[t.sizes for t in node.inputs.values()]), dtype)}


class Binary(Clamping):
    kind: str
    clamp: Clamp = NO_CLAMP
    reuses = ("a", "b")

    def types(self, node: Node) -> dict[str, Type]:
        return _broadcast(node, node["a"].dtype)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        dy, gradients = self.before_clamp(node, dy), {}
        for name in wanted:
            gradient = sum_to(self._term(node, name, dy), node[name].sizes)
            negative = name == "b" and self.kind in ("subtract", "divide")
            gradients[name] = scale(gradient, -1) if negative else gradient
        return gradients

    def _term(self, node: Node, name: str, dy: Tensor) -> Tensor:
        a, b = node["a"], node["b"]
        own, other = (a, b) if name == "a" else (b, a)
        if self.kind == "multiply":
            return multiply(dy, other)
        if self.kind == "divide":
            return divide(dy, b) if name == "a" else divide(multiply(divide(dy, b), a), b)
        if self.kind == "power" and name == "a":
            slope = multiply(b, binary("power", a, binary("subtract", b, ONE)))
            return select(compare("equal", b, ZERO), ZERO, multiply(dy, slope))
        if self.kind == "power":
            logarithm = Activate(Function("log"))(x=select(compare("equal", a, ZERO), ONE, a))
            return multiply(dy, multiply(node["y"], logarithm))
        if self.kind in ("maximum", "minimum"):  # a tie shares the gradient
            loses = compare("less", *((own, other) if self.kind == "maximum" else (other, own)))
            return select(loses, ZERO, select(compare("equal", a, b), scale(dy, 0.5), dy))
        return dy

    def calls(self, node: Node) -> list[Call]:
        arguments = _shapes(node) | node.inputs | node.outputs | {"kind": self.kind}
        if node["y"].dtype == FLOAT:
            return [Call("binary", arguments | {"clamp": self.clamp})]
        return [Call("integer_binary", arguments)]


def binary(kind: str, a: Tensor, b: Tensor) -> Tensor:
    """Combines two tensors of one type, value by value."""
    return Binary(kind)(a=a, b=b)


def add(a: Tensor, b: Tensor) -> Tensor:
    return binary("add", a, b)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a if b is ONE else b if a is ONE else binary("multiply", a, b)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return binary("divide", a, b)


def scale(x: Tensor, factor: Any) -> Tensor:
    return multiply(x, constant(factor))


class Compare(Op):
    kind: str
    kernel = "compare"

    def types(self, node: Node) -> dict[str, Type]:
        return _broadcast(node, BOOL)

    def arguments(self, node: Node) -> dict[str, Any]:
        return _shapes(node) | {"kind": self.kind, "integers": node["a"].dtype != FLOAT}


def compare(kind: str, a: Tensor, b: Tensor) -> Tensor:
    return Compare(kind)(a=a, b=b)


class Select(Op):
    kernel, reuses = "select", ("a", "b")

    def types(self, node: Node) -> dict[str, Type]:
        return _broadcast(node, node["a"].dtype)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        choices = {"a": (dy, ZERO), "b": (ZERO, dy)}
        return {
            name: sum_to(select(node["condition"], *choices[name]), node[name].sizes)
            for name in wanted
        }

    def arguments(self, node: Node) -> dict[str, Any]:
        return _shapes(node)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return Select()(condition=condition, a=a, b=b)


class Convert(Op):
    """Converts from floats to integers, or back."""

    dtype: np.dtype[Any]
    reuses = ("x",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(node["x"].sizes, self.dtype)}

    def calls(self, node: Node) -> list[Call]:
        arguments = node.inputs | node.outputs | {"length": volume(node["x"].sizes)}
        return [Call("to_floats" if self.dtype == FLOAT else "to_integers", arguments)]


def astype(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return compare("not_equal", x, constant(0, x.dtype))
    if isinstance(x, Stored) and dtype == FLOAT:
        return constant(x.array)
    return Reinterpret(INT)(x=x) if (x.dtype, dtype) == (BOOL, INT) else Convert(dtype)(x=x)


def promoted(tensors: Sequence[Tensor], least: np.dtype[Any] = BOOL) -> list[Tensor]:
    """Converts tensors to the widest of their types, from bool to int32 to float32."""
    dtype = max([least, *(t.dtype for t in tensors)], key=(BOOL, INT, FLOAT).index)
    return [astype(tensor, dtype) for tensor in tensors]


class Extreme(Op):
    """Gives a view of the maxima or minima of x. The values that tie for one share its gradient."""

    axes: tuple[int, ...]
    is_view = True

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["extremes"].type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        wins = compare("equal", node["x"], node["extremes"])
        ties = astype(reduce(astype(wins, INT), self.axes), FLOAT)
        return {"x": select(wins, divide(dy, ties), ZERO)}


def extreme(kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    if any(x.sizes[axis] == 0 for axis in axes):
        raise ValueError(f"an empty axis has no {kind}")
    return Extreme(tuple(axes))(extremes=reduce(x, axes, kind), x=x)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Keeps the axes. The mean of nothing is 0."""
    count = volume(x.sizes[axis] for axis in axes)
    return scale(reduce(x, axes), 1 / (1 if count == 0 else count))


def without_axes(x: Tensor, axes: Collection[int]) -> Tensor:
    return reshape(x, [size for axis, size in enumerate(x.sizes) if axis not in axes])
