"""Activations, softmax and dropout."""

from typing import Any

from ... import functional as F
from ... import layers
from ..._graph.tensor import FLOAT, Tensor
from ..._lowering.values import along, moved, part
from ..calls import Call, Refused, axis_of, rule
from .elementwise import Function, as_type, of_each_value, scaled

SOFTPLUS_IS_LINEAR = 20  # from here on, to float32's precision


def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike in a clamp, a value that equals a bound has no gradient."""
    if x.dtype != FLOAT:
        return F.clip(x, int(low), int(high))
    return layers.Activation("relu", alpha=high, beta=low)(x)


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    y = scaled(F.softplus(scaled(x, beta)), 1 / beta)
    return y if threshold >= SOFTPLUS_IS_LINEAR else F.where(x * beta > threshold, x, y)


def _elu(x: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale == 1:
        return scaled(F.elu(x, alpha), scale)
    return scaled(F.where(x > 0, x, alpha * (F.exp(F.clip(x, max=0) * input_scale) - 1)), scale)


_FUNCTIONS: dict[str, Function] = {
    "relu": lambda x: F.relu(x) if x.dtype == FLOAT else F.maximum(x, 0),
    "relu6": lambda x: F.relu6(x) if x.dtype == FLOAT else F.clip(x, 0, 6),
    "hardtanh": _hardtanh,
    "threshold": lambda x, threshold, value: F.where(x <= threshold, value, x),
    "leaky_relu": F.leaky_relu,
    "elu": _elu,
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "gelu": lambda x, kind: {"none": F.gelu, "tanh": F.gelu_tanh}[kind](x),
    "silu": F.silu,
    "mish": lambda x: x * F.tanh(F.softplus(x)),
    "sigmoid": F.sigmoid,
    "log_sigmoid": lambda x: -F.softplus(-x),
    "tanh": F.tanh,
    "hardswish": F.hswish,
    "hardsigmoid": F.hsigmoid,
    "softplus": _softplus,
}
for _names, _function in _FUNCTIONS.items():
    of_each_value(_names, _function)


@rule("log_sigmoid_forward")
def log_sigmoid_forward(call: Call, x: Tensor) -> list[Any]:
    return [-F.softplus(-x), Refused("giving its buffer")]


@rule("prelu")
def prelu(call: Call, x: Tensor, weight: Tensor) -> Tensor:
    return F.where(x > 0, x, x * F.reshape(weight, along(1, x.ndim) if x.ndim > 1 else ()))


@rule("glu")
def glu(call: Call, x: Tensor, dim: int) -> Tensor:
    half = call.sizes[axis := axis_of(dim, x)]
    return x[part(axis, None, half)] * F.sigmoid(x[part(axis, half, None)])


@rule("softmax", "_softmax", "log_softmax", "_log_softmax")
def softmax(call: Call, x: Tensor, dim: int, dtype: Any) -> Tensor:
    function = F.log_softmax if "log" in call.name else F.softmax
    if not x.ndim:
        return call.shaped(function(F.reshape(x, (1,))))
    axis = axis_of(dim, x)
    return moved(function(moved(as_type(x, call.dtype), axis, -1)), -1, axis)


@rule("dropout")
def dropout(call: Call, x: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate):
        return x
    return call.shaped(layers.Dropout(rate)(x if x.ndim else F.reshape(x, (1,))))


@rule("feature_dropout")
def feature_dropout(call: Call, x: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate):
        return x
    return x * layers.Dropout(rate)(F.broadcast_to(1.0, (*x.sizes[:2], *[1] * (x.ndim - 2))))
