"""Picking and placing values along an axis, by indices that may differ along the other axes."""

from collections.abc import Collection
from typing import Any

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Sizes, volume
from .._graph.tensor import FLOAT, Tensor, Type
from .gathering import Take, TakeGrad
from .shaping import Fill, is_same_shape, reshape
from .summing import Broadcast, broadcast_to


class _Along(Op):
    """Its indices have x's rank. Their axes before ``axis`` are all x's, or else all 1.

    So are those after it.
    """

    axis: int
    by_table: bool  # whether the indices have x's axes before `axis`
    by_column: bool  # and after it

    def arguments(self, node: Node) -> dict[str, Any]:
        sizes = node["x"].sizes
        return {
            "outer": volume(sizes[: self.axis]),
            "size": sizes[self.axis],
            "count": node["indices"].sizes[self.axis],
            "inner": volume(sizes[self.axis + 1 :]),
            "by_table": self.by_table,
            "by_column": self.by_column,
        }


class Gather(_Along):
    kernel = "gather"

    def types(self, node: Node) -> dict[str, Type]:
        x, count = node["x"], node["indices"].sizes[self.axis]
        return {"y": Type(with_size(x.sizes, self.axis, count), x.dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        zeros = Fill(node["x"].type)()
        return {"x": scatter(zeros, node["indices"], dy, self.axis, adds=True)}


class Scatter(_Along):
    """Gives x with the values added to it, or put into it.

    As in PyTorch, a value that a later one replaces still gets that place's gradient.
    """

    adds: bool
    kernel, reuses = "scatter", ("x",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["x"].type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        indices, zeros = node["indices"], Fill(node["values"].type)()
        kept = dy if self.adds else self(x=dy, indices=indices, values=zeros)
        return {"values": gather(dy, indices, self.axis), "x": kept}

    def arguments(self, node: Node) -> dict[str, Any]:
        return super().arguments(node) | {"adds": self.adds, "integers": node["x"].dtype != FLOAT}


def with_size(sizes: Sizes, axis: int, size: Any) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _spread(indices: Tensor, sizes: Sizes, axis: int) -> tuple[Tensor, tuple[bool, bool]]:
    """Broadcasts the indices only as far as the kernels need, and says on which sides they vary."""
    while indices.node is not None and isinstance(indices.node.op, Broadcast):
        indices = indices.node["x"]
    own = (*[1] * (len(sizes) - indices.ndim), *indices.sizes)
    by_table, by_column = (
        not is_same_shape(side, (1,) * len(side)) for side in (own[:axis], own[axis + 1 :])
    )
    before, after = (sizes if by_table else own)[:axis], (sizes if by_column else own)[axis + 1 :]
    return broadcast_to(reshape(indices, own), (*before, sizes[axis], *after)), (
        by_table,
        by_column,
    )


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Picks along an axis. The indices have x's rank, and broadcast to its other axes."""
    sizes = with_size(x.sizes, axis, indices.sizes[axis])
    indices, varies = _spread(indices, sizes, axis)
    if any(varies):
        return Gather(axis, *varies)(x=x, indices=indices)
    return Take(axis)(x=x, indices=reshape(indices, sizes[axis : axis + 1]))


def scatter(x: Tensor, indices: Tensor, values: Tensor, axis: int, *, adds: bool) -> Tensor:
    """Places values along an axis. They have x's other axes, and the indices broadcast to them."""
    indices, varies = _spread(indices, values.sizes, axis)
    if any(varies) or not adds or x.dtype != FLOAT:
        return Scatter(axis, *varies, adds)(x=x, indices=indices, values=values)
    vector = reshape(indices, values.sizes[axis : axis + 1])
    return TakeGrad(axis, x.sizes)(dy=values, indices=vector, addend=x)
