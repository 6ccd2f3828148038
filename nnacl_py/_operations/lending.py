"""Tensors in memory that another framework owns, and lends anew for each run."""

from .. import _core
from .._graph.node import Call, Node
from .._graph.sizes import volume
from .._graph.tensor import Tensor, Type
from .shaping import Store, strided_copy


class Lent(Tensor):
    """Stands for the values in a slot. Unlike those of a `Stored` tensor, no pass can read them."""

    def __init__(self, kind: Type, slot: int) -> None:
        self.type, self.slot, self.array = kind, slot, _core.Slot(slot)


class Deliver(Store):
    """Leaves x in a slot, which may have another size in each run."""

    slot: int

    def calls(self, node: Node) -> list[Call]:
        return [strided_copy((volume(node["x"].sizes),), node["x"], node["y"])]


def deliver(x: Tensor, slot: int) -> Tensor:
    return Deliver(_core.Slot(slot), slot)(x=x)  # type: ignore[arg-type]
