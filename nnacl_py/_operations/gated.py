"""``activation(gate) * x`` as one operation, which keeps one tensor less for its gradient."""

from collections.abc import Collection
from typing import Any, ClassVar

from .._graph.node import Gradients, Node
from .._graph.sizes import volume
from .._graph.tensor import Tensor, Type
from .activation import Function, LikeX


class Gate(LikeX):
    function: Function
    kernel = "gated"
    reuses: ClassVar[tuple[str, ...]] = ("gate", "x")

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        back = Node(GateGrad(self.function), node.inputs | {"dy": dy})
        return {"gate": back["dgate"], "x": back["dx"]}

    def arguments(self, node: Node) -> dict[str, Any]:
        return self.function._asdict() | {"length": volume(node["x"].sizes)}


class GateGrad(Gate):
    kernel, reuses = "gated_grad", ("dy", "gate")

    def types(self, node: Node) -> dict[str, Type]:
        return {"dgate": node["gate"].type, "dx": node["x"].type}
