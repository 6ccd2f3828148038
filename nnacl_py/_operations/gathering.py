"""Picking values by index."""

from collections.abc import Collection
from typing import Any

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Sizes, volume
from .._graph.tensor import Tensor, Type


def _arguments(sizes: Sizes, axis: int, indices: Tensor) -> dict[str, Any]:
    return {
        "outer": volume(sizes[:axis]),
        "size": sizes[axis],
        "count": volume(indices._sizes),
        "inner": volume(sizes[axis + 1 :]),
    }


class Take(Op):
    axis: int
    kernel = "take"

    def types(self, node: Node) -> dict[str, Type]:
        sizes, dtype = node["x"]._type
        taken = (*sizes[: self.axis], *node["indices"]._sizes, *sizes[self.axis + 1 :])
        return {"y": Type(taken, dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": TakeGrad(self.axis, node["x"]._sizes)(dy=dy, indices=node["indices"])}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _arguments(node["x"]._sizes, self.axis, node["indices"])


class TakeGrad(Op):
    axis: int
    sizes: Sizes
    kernel = "take_grad"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.sizes)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _arguments(self.sizes, self.axis, node["indices"])
