"""Picking values by index."""

from collections.abc import Collection
from typing import Any

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Sizes, volume
from .._graph.tensor import INT, Tensor, Type
from .elementwise import ZERO, compare, select
from .shaping import constant, reshape


def _arguments(sizes: Sizes, axis: int, indices: Tensor) -> dict[str, Any]:
    return {
        "outer": volume(sizes[:axis]),
        "size": sizes[axis],
        "count": volume(indices.sizes),
        "inner": volume(sizes[axis + 1 :]),
    }


class Take(Op):
    axis: int
    kernel = "take"

    def types(self, node: Node) -> dict[str, Type]:
        sizes, dtype = node["x"].type
        taken = (*sizes[: self.axis], *node["indices"].sizes, *sizes[self.axis + 1 :])
        return {"y": Type(taken, dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": TakeGrad(self.axis, node["x"].sizes)(dy=dy, indices=node["indices"])}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _arguments(node["x"].sizes, self.axis, node["indices"])


class LookUp(Take):
    """Takes rows of an embedding. No index counts from the end, and ``padding`` has no gradient."""

    padding: int | None

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        if self.padding is not None:
            indices = reshape(node["indices"], (*node["indices"].sizes, 1))
            dy = select(compare("equal", indices, constant(self.padding, INT)), ZERO, dy)
        return super().gradients(node, dy, wanted)

    def arguments(self, node: Node) -> dict[str, Any]:
        return super().arguments(node) | {"refuses_negative": True}


class TakeGrad(Op):
    """Gives zeros, or an addend, plus the parts of dy at their indices."""

    axis: int
    sizes: Sizes
    kernel, reuses = "take_grad", ("addend",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"dy": Take(self.axis)(x=dy, indices=node["indices"]), "addend": dy}

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.sizes)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _arguments(self.sizes, self.axis, node["indices"])
