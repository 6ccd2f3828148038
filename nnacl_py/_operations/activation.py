"""Functions of one value, and leaky ReLU with a slope for each channel."""

import math
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import volume
from .._graph.tensor import Tensor, Type

Clamp = tuple[float, float]  # low, high
NO_CLAMP = (-math.inf, math.inf)


class Function(NamedTuple):
    kind: str  # as the kernel names it
    alpha: float = 0.0  # a slope, or an upper bound
    beta: float = 0.0  # a lower bound

    @property
    def clamp(self) -> Clamp | None:
        return (self.beta, self.alpha) if self.kind == "clamp" else None

    @property
    def output_tells_gradient(self) -> bool:
        """Tells whether the gradient follows from the output, so the input need not be kept."""
        return self.kind in ("clamp", "sigmoid", "tanh", "exp", "sqrt") or (
            self.kind == "leaky_relu" and self.alpha >= 0
        )


BY_NAME = {
    "relu": Function("clamp", math.inf),
    "relu6": Function("clamp", 6.0),
    "leaky_relu": Function("leaky_relu", 0.01),
    "elu": Function("elu", 1.0),
    **{name: Function(name) for name in ("sigmoid", "tanh", "hswish", "hsigmoid")},
    **{name: Function(name) for name in ("gelu", "gelu_tanh", "silu", "softplus")},
}


def checked_name(activation: str | None) -> str | None:
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation must be a name such as 'relu', not {activation!r}")
    if activation is not None and activation not in BY_NAME:
        raise ValueError(f"activation must be one of {', '.join(BY_NAME)}, not {activation!r}")
    return activation


class LikeX(Op):
    """Has one output, of its input's type."""

    output: ClassVar[str] = "y"

    def types(self, node: Node) -> dict[str, Type]:
        return {self.output: node["x"].type}


class Activate(LikeX):
    function: Function
    kernel = "activation"
    reuses: ClassVar[tuple[str, ...]] = ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        known = node["y" if self.function.output_tells_gradient else "x"]
        return {"x": ActivateGrad(self.function)(dy=dy, x=known)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return self.function._asdict() | {"length": volume(node["x"].sizes)}


class ActivateGrad(Activate):
    kernel, reuses, output = "activation_grad", ("dy", "x"), "dx"


def activate(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else Activate(BY_NAME[name])(x=x)


class Clamping(Op):
    """Ends in the clamp of its setting ``clamp``, which spares a trip through memory."""

    def before_clamp(self, node: Node, dy: Tensor) -> Tensor:
        if (clamp := node.op.clamp) == NO_CLAMP:
            return dy
        return ActivateGrad(Function("clamp", clamp[1], clamp[0]))(dy=dy, x=node.result)


def channel_matrix(x: Tensor) -> dict[str, Any]:
    """Describes a tensor as a matrix over its last axis."""
    return {"rows": volume(x.sizes[:-1]), "channels": x.sizes[-1]}


class Sloped(LikeX):
    """Gives ``values`` where x is positive, and else ``values`` times the slopes.

    With x for values, a leaky ReLU.
    """

    kernel, reuses = "sloped", ("values",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        x = node["x"]
        return {
            "slopes": SlopeGrad()(dy=dy, x=x),
            "values": self(values=dy, x=x, slopes=node["slopes"]),
        }

    def arguments(self, node: Node) -> dict[str, Any]:
        return channel_matrix(node["x"])


class SlopeGrad(Op):
    kernel = "slope_grad"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dslopes": Type(node["x"].sizes[-1:])}

    def arguments(self, node: Node) -> dict[str, Any]:
        return channel_matrix(node["x"])
