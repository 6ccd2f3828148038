"""Losses. Each gives its gradient along with its value, since the two share most of their work."""

from collections.abc import Collection
from typing import Any

from .._graph.compact_parameter import CompactParameter
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, larger, smaller, volume
from .._graph.tensor import INT, Frozen, Tensor, Type
from .elementwise import multiply

# Each chunk of a head reads all the weights, so fewer rows would leave it waiting for memory.
CHUNK_ROWS = 264

_SCORES = {"value": Type(()), "correct": Type((), INT)}


class _Loss(Op):
    scale: Dim

    def types(self, node: Node) -> dict[str, Type]:
        return {"value": Type(()), "gradient": node["prediction"]._type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"prediction": multiply(node["gradient"], dy)}


class CrossEntropy(_Loss):
    smoothing: float
    kernel = "cross_entropy"

    def types(self, node: Node) -> dict[str, Type]:
        return _SCORES | super().types(node)

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, classes = node["prediction"]._sizes
        return vars(self) | {"rows": volume(rows), "classes": classes}


class HeadCrossEntropy(Op):
    """Computes the cross-entropy of ``x @ weight + bias``, which is never whole in memory."""

    scale: Dim
    smoothing: float
    transposed: bool  # the weight
    precision: str = "float32"
    kernel = "head_cross_entropy"

    def types(self, node: Node) -> dict[str, Type]:
        operands = [name for name in ("x", "weight", "bias") if name in node.inputs]
        gradients = {f"d{name}": node[name]._type for name in operands}
        sizes = self.arguments(node)
        # An output, so that the memory serves other tensors before and afterwards.
        return _SCORES | gradients | {"logits": Type((sizes["chunk_rows"], sizes["classes"]))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {name: multiply(node[f"d{name}"], dy) for name in wanted}

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, width = node["x"]._sizes
        settings = {name: getattr(self, name) for name in HeadCrossEntropy._settings}
        classes = self._weight(node)._sizes[not self.transposed]
        chunk_rows = larger(smaller(volume(rows), CHUNK_ROWS), 1)
        sizes = {"rows": volume(rows), "chunk_rows": chunk_rows, "width": width, "classes": classes}
        return settings | sizes

    def _weight(self, node: Node) -> Tensor:
        return node["weight"]

    def flops(self, node: Node) -> Dim:
        """Counts a training step in which all rows count."""
        weight = self._weight(node)
        products = 2 if isinstance(weight, (Frozen, CompactParameter)) else 3
        return volume((2 * products, *node["x"]._sizes[:-1], *weight._sizes))


class PointwiseLoss(_Loss):
    kind: str
    delta: float
    kernel = "pointwise_loss"

    def arguments(self, node: Node) -> dict[str, Any]:
        return vars(self) | {"length": volume(node["prediction"]._sizes)}
