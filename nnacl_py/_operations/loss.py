"""Losses. Each gives its gradient along with its value, since the two share most of their work."""

from collections.abc import Collection
from typing import Any

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .elementwise import multiply


class _Loss(Op):
    scale: Dim

    def types(self, node: Node) -> dict[str, Type]:
        return {"value": Type(()), "gradient": node["prediction"]._type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"prediction": multiply(node["gradient"], dy)}


class CrossEntropy(_Loss):
    smoothing: float
    kernel = "cross_entropy"

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, classes = node["prediction"]._sizes
        return vars(self) | {"rows": volume(rows), "classes": classes}


class PointwiseLoss(_Loss):
    kind: str
    delta: float
    kernel = "pointwise_loss"

    def arguments(self, node: Node) -> dict[str, Any]:
        return vars(self) | {"length": volume(node["prediction"]._sizes)}
