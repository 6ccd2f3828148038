"""The places of the largest or smallest values along the last axis."""

from typing import Any, ClassVar

from .._graph.node import Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import FLOAT, INT, Type


class TopK(Op):
    """Gives the best first, and the first of equal values. NaN is larger than all numbers."""

    count: Dim
    largest: bool
    axis: ClassVar[int] = -1
    kernel = "top_k"

    def types(self, node: Node) -> dict[str, Type]:
        return {"places": Type((*node["x"].sizes[:-1], self.count), INT)}

    def arguments(self, node: Node) -> dict[str, Any]:
        sizes, dtype = node["x"].type
        matrix = {"rows": volume(sizes[:-1]), "columns": sizes[-1]}
        return vars(self) | matrix | {"integers": dtype != FLOAT}
