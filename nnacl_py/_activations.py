"""The activation functions by name, with the numbers that the kernels know them by."""

import math
from typing import NamedTuple

# ActivationKind in csrc/activation/kernels.h
CLAMP, LEAKY_RELU, SIGMOID, TANH, HSWISH, HSIGMOID, ELU, GELU, SILU, SOFTPLUS = range(10)

Clamp = tuple[float, float]  # low, high
NO_CLAMP = (-math.inf, math.inf)


class Function(NamedTuple):
    kind: int
    alpha: float = 0.0  # a slope, or a clamp's upper bound
    beta: float = 0.0  # a clamp's lower bound


BY_NAME = {
    "relu": Function(CLAMP, math.inf),
    "relu6": Function(CLAMP, 6.0),
    "leaky_relu": Function(LEAKY_RELU, 0.01),
    "sigmoid": Function(SIGMOID),
    "tanh": Function(TANH),
    "hswish": Function(HSWISH),
    "hsigmoid": Function(HSIGMOID),
    "elu": Function(ELU, 1.0),
    "gelu": Function(GELU),
    "silu": Function(SILU),
    "softplus": Function(SOFTPLUS),
}


def checked_name(activation: str | None) -> str | None:
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation must be a name such as 'relu', not {activation!r}")
    if activation is not None and activation not in BY_NAME:
        raise ValueError(f"activation must be one of {', '.join(BY_NAME)}, not {activation!r}")
    return activation
