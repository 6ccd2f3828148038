"""The rule that joins a vocabulary head with its cross-entropy."""

from .._graph.graph import Graph, Rule, Substitutes
from .._graph.node import Node
from .._operations.activation import NO_CLAMP
from .._operations.loss import CrossEntropy, HeadCrossEntropy
from .._operations.product import Product
from .._operations.shaping import Permute

# With fewer, the logits take no more memory than other activations.
FEWEST_CLASSES = 2048


def _head_into_loss(node: Node, graph: Graph) -> Substitutes | None:
    logits = node["prediction"]
    head: Node | None = logits.node
    if head is None or not isinstance(head.op, Product) or not graph.is_read_once(logits):
        return None
    is_dense = head["b"].ndim == 2 and head.op.clamp == NO_CLAMP and "addend" not in head.inputs
    if not (is_dense and "labels" in node.inputs and logits.sizes[-1] >= FEWEST_CLASSES):
        return None
    weight = head["b"]
    if transposed := weight.node is not None and isinstance(weight.node.op, Permute):
        weight = weight.node["x"]
    operands = {"x": head["a"], "weight": weight, "bias": head.inputs.get("bias")}
    op = HeadCrossEntropy(node.op.scale, node.op.smoothing, transposed, node.op.by_row)
    fused = Node(op, node.inputs | operands | {"prediction": None})
    return {node[name]: fused[name] for name in node.types if name != "gradient"}


RULES: dict[type, list[Rule]] = {CrossEntropy: [_head_into_loss]}
