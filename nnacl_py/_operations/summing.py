"""Reductions and broadcasting, each of which is the other's gradient."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any

from .._graph.node import Call, Gradients, Node, Op
from .._graph.sizes import Sizes, is_fixed, larger, volume
from .._graph.tensor import FLOAT, Tensor, Type
from .shaping import is_same_shape, reshape, strided_copy, strides_of


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    result = []
    for first, *others in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = first
        for other in others:
            if size is other or other == 1:
                continue
            if size == 1:
                size = other
            elif size != other:
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
            elif is_fixed([other]):
                size = other
            elif not (is_fixed([size]) or size == other):
                size = larger(size, other)
        result.append(size)
    return tuple(reversed(result))


class Broadcast(Op):
    sizes: Sizes

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes, node["x"].dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": sum_to(dy, node["x"].sizes)}

    def calls(self, node: Node) -> list[Call]:
        x = node["x"]
        strides = [0 if size == 1 else step for size, step in zip(x.sizes, strides_of(x.sizes))]
        new_axes = [0] * (len(self.sizes) - x.ndim)
        return [strided_copy(self.sizes, x, node["y"], (0, *new_axes, *strides))]


def broadcast_to(x: Tensor, sizes: Sizes) -> Tensor:
    return x if is_same_shape(x.sizes, sizes) else Broadcast(sizes)(x=x)


def _around(x: Tensor, start: int, end: int) -> dict[str, Any]:
    """Describes x as samples of a matrix, whose rows are the axes from start to before end."""
    return {
        "integers": x.dtype != FLOAT,
        "samples": volume(x.sizes[:start]),
        "rows": volume(x.sizes[start:end]),
        "columns": volume(x.sizes[end:]),
    }


class Reduce(Op):
    """Reduces the axes from ``start`` to before ``end``, which stay, with size 1."""

    start: int
    end: int
    kind: str = "sum"
    kernel = "reduce"

    def types(self, node: Node) -> dict[str, Type]:
        sizes, dtype = node["x"].type
        kept = [1 if self.start <= axis < self.end else size for axis, size in enumerate(sizes)]
        return {"y": Type(tuple(kept), dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": broadcast_to(dy, node["x"].sizes)} if self.kind == "sum" else {}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _around(node["x"], self.start, self.end) | {"kind": self.kind}


def reduce(x: Tensor, axes: Iterable[int], kind: str = "sum") -> Tensor:
    """Keeps the axes. Only sums have a gradient."""
    units = {axis for axis, size in enumerate(x.sizes) if is_same_shape((size,), (1,))}
    chosen = units.union(axes)
    for is_chosen, group in itertools.groupby(range(x.ndim), chosen.__contains__):
        if is_chosen and not units.issuperset(run := list(group)):
            x = Reduce(run[0], run[-1] + 1, kind)(x=x)
    return x


class CumulativeSum(Op):
    axis: int
    reverse: bool
    kernel, reuses = "cumulative_sum", ("x",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["x"].type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": self.changed(reverse=not self.reverse)(x=dy)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _around(node["x"], self.axis, self.axis + 1) | {"reverse": self.reverse}


def sum_to(x: Tensor, sizes: Sizes) -> Tensor:
    """Sums over the axes along which ``sizes`` broadcasts to x's shape."""
    padded = (1,) * (x.ndim - len(sizes)) + sizes
    axes = [
        i for i, (size, whole) in enumerate(zip(padded, x.sizes)) if size is not whole and size == 1
    ]
    return reshape(reduce(x, axes), sizes)
