"""Activations, softmax and dropout."""

import math
from collections.abc import Callable
from typing import Any

import onnx

from .... import functional as F
from .... import layers
from ...._graph.sizes import volume
from ...._graph.tensor import FLOAT, Tensor
from ...._lowering.values import moved, require
from ...._lowering.weights import ByChannel, varying_axes
from ..node import Node
from ..tensors import DTYPES, type_name
from ..values import Value, constant, is_constant
from .arithmetic import rescaled

NAMES = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "HardSwish": "hswish",
    "Softplus": "softplus",
    "LeakyRelu": "leaky_relu",
    "Elu": "elu",
}


def _activated(node: Node, x: Tensor, name: str, **settings: Any) -> Tensor:
    if x.ndim and x.dtype == FLOAT:
        return layers.Activation(name, name=node.name(), **settings)(x)
    require(x.dtype == FLOAT or name == "relu", "of integers")
    return F.maximum(x, 0) if x.dtype != FLOAT else _activated(node, x[None], name, **settings)[0]


def activation(node: Node, x: Tensor) -> Tensor:
    alpha = node.get("alpha") if node.operator in ("LeakyRelu", "Elu") else None
    return _activated(node, x, NAMES[node.operator], alpha=alpha)


def clip(node: Node, x: Tensor, low: Value | None = None, high: Value | None = None) -> Tensor:
    low, high = node.operand(1), node.operand(2)
    if x.dtype == FLOAT and all(bound is None or is_constant(bound) for bound in (low, high)):
        beta = -math.inf if low is None else float(low.item())
        alpha = math.inf if high is None else float(high.item())
        if (beta, alpha) == (0, 6):
            return _activated(node, x, "relu6")
        if beta < alpha:
            return _activated(node, x, "relu", alpha=alpha, beta=beta)
    x = x if low is None else node.do("maximum", x, low)
    return x if high is None else node.do("minimum", x, high)


def hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    """Ours has the slope 1/6 and the offset 1/2."""
    scale, shift = round(6 * node.get("alpha", 0.2), 6), round(6 * node.get("beta", 0.5) - 3, 6)
    return _activated(node, rescaled(node, x, scale, shift), "hsigmoid")


def gelu(node: Node, x: Tensor) -> Tensor:
    is_exact = node.choice("approximate", "none", "tanh") == "none"
    return _activated(node, x, "gelu" if is_exact else "gelu_tanh")


def swish(node: Node, x: Tensor) -> Tensor:
    alpha = node.get("alpha", 1)
    return _activated(node, x, "silu") if alpha == 1 else x * F.sigmoid(x * alpha)


def selu(node: Node, x: Tensor) -> Tensor:
    return F.elu(x, node.get("alpha", 1.6732632)) * node.get("gamma", 1.050701)


def celu(node: Node, x: Tensor) -> Tensor:
    require(alpha := node.get("alpha", 1), "with alpha=0")
    return F.where(x > 0, x, (F.exp(F.minimum(x, 0) / alpha) - 1) * alpha)


def shrink(node: Node, x: Tensor) -> Tensor:
    bias, limit = node.get("bias", 0), node.get("lambd", 0.5)
    return F.astype(F.where(x < -limit, x + bias, F.where(x > limit, x - bias, 0)), x.dtype)


def prelu(node: Node, x: Tensor, slopes: Value) -> Tensor:
    """The layer has a slope for each channel, so it cannot keep a single slope one weight."""
    context, name = node.context, node.input_name(1)
    axes = varying_axes(x, slopes) if node.suits_layer(1) else None
    if axes == [] and x.shape[1:2] == (1,):
        axes = [1]
    is_weight = name in context.survey.trainable
    if not (x.dtype == FLOAT and is_weight and axes and len(axes) == 1 and axes[0] > 0):
        return F.where(x > 0, x, node.do("multiply", x, node.weight(1)))
    context.sharing.claim(context.roots(name), node.outputs[0])
    return ByChannel(layers.PReLU(name=node.name()), slopes.reshape(-1), axes[0])(x=x)


def _along_axis(node: Node, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Before opset 13, the axis stands for all from it on."""
    sizes, axis = node.sizes(x), node.axis(x, -1 if node.opset >= 13 else 1)
    if x.ndim == 1 or (node.opset < 13 and axis < x.ndim - 1):
        rows = node.reshaped(x, (volume(sizes[:axis]), volume(sizes[axis:])))
        node.works_along(rows, 1)
        return node.reshaped(function(rows), sizes)
    node.steps_along(x, axis)
    return moved(function(moved(x, axis, -1)), -1, axis)


def softmax(node: Node, x: Tensor) -> Tensor:
    return _along_axis(node, x, layers.Softmax(log=node.operator == "LogSoftmax", name=node.name()))


def _first_largest(x: Tensor) -> Tensor:
    places = F.arange(size := F.size(x, -1))
    tied = F.where(F.equal(x, F.max(x, -1, keepdims=True)), places, size)
    return F.astype(F.equal(places, F.min(tied, -1, keepdims=True)), FLOAT)


def dropout(
    node: Node, x: Tensor, rate: Value | None = None, training: Value | None = None
) -> Tensor:
    """Whether it drops is up to the model's mode, whatever the file's was."""
    node.ignore("seed")  # ONNX names no generator, so it settles nothing
    require(not isinstance(training, Tensor), "with a training_mode computed from the input")
    given = node.get("ratio", 0.5) if rate is None else constant(rate, "a ratio").item()
    return layers.Dropout(round(given, 6), name=node.name())(x)


def _check_noise(node: Node) -> None:
    node.ignore("seed")
    kind = node.get("dtype", onnx.TensorProto.FLOAT)
    require(DTYPES.get(kind) is FLOAT, f"with the dtype {type_name(kind)}")


def random_normal_like(node: Node, x: Tensor) -> Tensor:
    _check_noise(node)
    return rescaled(node, F.random_normal_like(x), node.get("scale", 1), node.get("mean", 0))


def random_uniform_like(node: Node, x: Tensor) -> Tensor:
    _check_noise(node)
    low, high = node.get("low", 0), node.get("high", 1)
    return rescaled(node, F.random_uniform_like(x), high - low, low)


def bernoulli(node: Node, x: Tensor) -> Tensor:
    _check_noise(node)
    return F.random_bernoulli_like(x, x)


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(NAMES, activation),
    **dict.fromkeys(("Softmax", "LogSoftmax"), softmax),
    "Bernoulli": bernoulli,
    "Celu": celu,
    "Clip": clip,
    "Dropout": dropout,
    "Gelu": gelu,
    "HardSigmoid": hard_sigmoid,
    "Hardmax": lambda node, x: _along_axis(node, x, _first_largest),
    "Mish": lambda node, x: x * F.tanh(F.softplus(x)),
    "PRelu": prelu,
    "RandomNormalLike": random_normal_like,
    "RandomUniformLike": random_uniform_like,
    "Selu": selu,
    "Shrink": shrink,
    "Softsign": lambda node, x: x / (abs(x) + 1),
    "Swish": swish,
    "ThresholdedRelu": lambda node, x: F.where(x > node.get("alpha", 1), x, 0),
}
