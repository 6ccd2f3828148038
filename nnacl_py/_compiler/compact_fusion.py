"""Rules by which readers take a compact matrix as it is held, and never whole as floats."""

from .._graph.graph import Graph, Rule, Substitutes, outputs_of
from .._graph.node import Node
from .._graph.tensor import Tensor
from .._operations.gathering import LookUp
from .._operations.loss import HeadCrossEntropy
from .._operations.product import Product
from .._operations.widening import CompactHead, CompactProduct, Widen


def _widening(tensor: Tensor) -> Widen | None:
    node = tensor.node
    return node.op if node and isinstance(node.op, Widen) and not node.inputs else None


def _into_product(node: Node, graph: Graph) -> Substitutes | None:
    if (widen := _widening(node["b"])) is None or node.op.a_axes is not None:
        return None
    op = CompactProduct(widen.parameter, node.op.b_axes == (1, 0), node.op.clamp)
    return outputs_of(node, node.changed(op, b=None))


def _into_head(node: Node, graph: Graph) -> Substitutes | None:
    if (widen := _widening(node["weight"])) is None:
        return None
    return outputs_of(node, node.changed(CompactHead(**vars(node.op), **vars(widen)), weight=None))


def _into_lookup(node: Node, graph: Graph) -> Substitutes | None:
    if (widen := _widening(node["x"])) is None:
        return None
    return outputs_of(node, node.changed(widen, x=None))


RULES: dict[type, list[Rule]] = {
    Product: [_into_product],
    HeadCrossEntropy: [_into_head],
    LookUp: [_into_lookup],
}
