"""Softmax and layer normalisation, along the last axis."""

from collections.abc import Collection
from typing import Any, ClassVar

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import volume
from .._graph.tensor import Tensor, Type
from .activation import LikeX


def _matrix(x: Tensor) -> dict[str, Any]:
    return {"rows": volume(x.sizes[:-1]), "columns": x.sizes[-1]}


class Softmax(LikeX):
    kernel, logarithm = "softmax", False
    reuses: ClassVar[tuple[str, ...]] = ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": SoftmaxGrad(self.logarithm)(dy=dy, y=node["y"])}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _matrix(node["x"]) | {"logarithm": self.logarithm}


class LogSoftmax(Softmax):
    reuses, logarithm = (), True


class SoftmaxGrad(Op):
    logarithm: bool
    kernel, reuses = "softmax_grad", ("dy",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": node["dy"].type}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _matrix(node["dy"]) | {"logarithm": self.logarithm}


class LayerNormalize(Op):
    """Normalises the last axis. Without a bias it is an RMS norm, which leaves the mean in."""

    eps: float
    kernel, reuses = "layer_norm", ("x",)

    def types(self, node: Node) -> dict[str, Type]:
        x = node["x"]
        return {"y": x.type, "normal": x.type, "inverses": Type(x.sizes[:-1])}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        saved = {name: node[name] for name in ("weight", "normal", "inverses")}
        back = Node(LayerNormalizeGrad("bias" not in node.inputs), saved | {"dy": dy})
        return {"x": back["dx"], "weight": back["dweight"], "bias": back["dbias"]}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _matrix(node["x"]) | {"eps": self.eps, "rms": "bias" not in node.inputs}


class LayerNormalizeGrad(Op):
    rms: bool
    kernel, reuses = "layer_norm_grad", ("dy", "addend")

    def types(self, node: Node) -> dict[str, Type]:
        weight = node["weight"].type
        return {"dx": node["dy"].type, "dweight": weight, "dbias": weight}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _matrix(node["dy"]) | {"rms": self.rms}
