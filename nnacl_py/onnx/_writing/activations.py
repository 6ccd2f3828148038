"""Functions of one value as ONNX operators."""

import math

from ..._operations.activation import Function
from .nodes import Nodes

_PLAIN = {
    **{kind: kind.title() for kind in ("sigmoid", "tanh", "softplus", "exp", "log", "sqrt")},
    **{kind: kind.title() for kind in ("abs", "erf", "floor", "ceil", "round", "sin", "cos")},
    "hswish": "HardSwish",
}


def write_activation(b: Nodes, x: str, function: Function) -> str:
    kind, alpha, beta = function
    if kind in ("clamp", "clip"):
        if (alpha, beta) == (math.inf, 0):
            return b.node("Relu", x)
        return b.node("Clip", x, b.constant(beta), b.constant(alpha))
    if kind in ("leaky_relu", "elu"):
        return b.node("Elu" if kind == "elu" else "LeakyRelu", x, alpha=float(alpha))
    if kind == "hsigmoid":
        return b.node("HardSigmoid", x, alpha=1 / 6)
    if kind == "silu":
        return b.node("Mul", x, b.node("Sigmoid", x))
    if kind == "gelu":
        return _gated(b, x, b.node("Erf", b.node("Div", x, b.constant(2**0.5))))
    if kind == "gelu_tanh":
        cubic = b.node("Mul", b.node("Pow", x, b.constant(3)), b.constant(0.044715))
        angle = b.node("Mul", b.node("Add", x, cubic), b.constant((2 / math.pi) ** 0.5))
        return _gated(b, x, b.node("Tanh", angle))
    return b.node(_PLAIN[kind], x)


def _gated(b: Nodes, x: str, gate: str) -> str:
    """Computes ``x * (gate + 1) / 2``, in the form that runtimes know as GELU."""
    return b.node("Mul", b.node("Mul", x, b.node("Add", gate, b.constant(1))), b.constant(0.5))
