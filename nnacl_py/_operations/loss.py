"""Losses. Each gives its gradient along with its value, since the two share most of their work."""

from collections.abc import Collection
from typing import Any

from .._graph.compact_parameter import CompactParameter
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, larger, smaller, volume
from .._graph.tensor import INT, Frozen, Tensor, Type
from .elementwise import multiply
from .shaping import reshape

# Each chunk of a head reads all the weights, so fewer rows would leave it waiting for memory.
CHUNK_ROWS = 264
# Qwen's 152,000 tokens would still take 160 MB, so such vocabularies get half as many.
LARGE_VOCABULARY = 100_000

_SCORES = {"value": Type(()), "correct": Type((), INT)}


def _scores(node: Node) -> dict[str, Type]:
    """With ``by_row``, the result is each label's own loss, which needs a scale of 1."""
    return ({"terms": Type(node["labels"].sizes)} if node.op.by_row else {}) | _SCORES


def _times_rows(gradient: Tensor, dy: Tensor) -> Tensor:
    return multiply(gradient, reshape(dy, (*dy.sizes, 1)))


def _kernel_settings(op: Op, kind: type[Op]) -> dict[str, Any]:
    names = [name for name in kind.setting_names if name not in ("by_row", "ignores")]
    return {name: getattr(op, name) for name in names}


class _Loss(Op):
    scale: Dim

    def types(self, node: Node) -> dict[str, Type]:
        return {"value": Type(()), "gradient": node["prediction"].type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"prediction": multiply(node["gradient"], dy)}


class CrossEntropy(_Loss):
    smoothing: float
    by_row: bool = False
    ignores: bool = False  # whether a label may be negative, so that its row does not count
    kernel = "cross_entropy"

    def types(self, node: Node) -> dict[str, Type]:
        return _scores(node) | super().types(node)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        if self.by_row:
            return {"prediction": _times_rows(node["gradient"], dy)}
        return super().gradients(node, dy, wanted)

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, classes = node["prediction"].sizes
        return _kernel_settings(self, CrossEntropy) | {"rows": volume(rows), "classes": classes}


class HeadCrossEntropy(Op):
    """Computes the cross-entropy of ``x @ weight + bias``, which is never whole in memory."""

    scale: Dim
    smoothing: float
    transposed: bool  # the weight
    by_row: bool = False
    precision: str = "float32"
    kernel = "head_cross_entropy"

    def types(self, node: Node) -> dict[str, Type]:
        operands = [name for name in ("x", "weight", "bias") if name in node.inputs]
        gradients = {f"d{name}": node[name].type for name in operands}
        sizes = self.arguments(node)
        # An output, so that the memory serves other tensors before and afterwards.
        return _scores(node) | gradients | {"logits": Type((sizes["chunk_rows"], sizes["classes"]))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        if not self.by_row:
            return {name: multiply(node[f"d{name}"], dy) for name in wanted}
        if set(wanted) == {"x"}:
            return {"x": _times_rows(node["dx"], dy)}
        # The weight's gradient sums over rows, so their logits are made again once dy is known.
        again = node.changed(self.changed(by_row=False), factors=dy)
        return {name: again[f"d{name}"] for name in wanted}

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, width = node["x"].sizes
        settings = _kernel_settings(self, HeadCrossEntropy)
        classes = self._weight(node).sizes[not self.transposed]
        most = CHUNK_ROWS // 2 if classes > LARGE_VOCABULARY else CHUNK_ROWS
        chunk_rows = larger(smaller(volume(rows), most), 1)
        sizes = {"rows": volume(rows), "chunk_rows": chunk_rows, "width": width, "classes": classes}
        return settings | sizes

    def _weight(self, node: Node) -> Tensor:
        return node["weight"]

    def flops(self, node: Node) -> Dim:
        """Counts a training step in which all rows count."""
        weight = self._weight(node)
        products = 2 if isinstance(weight, (Frozen, CompactParameter)) else 3
        return volume((2 * products, *node["x"].sizes[:-1], *weight.sizes))


class PointwiseLoss(_Loss):
    kind: str
    delta: float
    kernel = "pointwise_loss"

    def arguments(self, node: Node) -> dict[str, Any]:
        return vars(self) | {"length": volume(node["prediction"].sizes)}
