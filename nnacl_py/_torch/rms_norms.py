"""Finds the RMS norms that T5, Llama and their like spell out, as one operation is far faster."""

from typing import Any

from .. import functional as F
from .._graph.sizes import is_fixed
from .._graph.tensor import FLOAT, Tensor
from .._lowering.values import are_same, call_behind


def _is_number(x: Any, value: float) -> bool:
    return isinstance(x, (int, float)) and x == value


def _eps_in(factor: Any, x: Tensor) -> float | None:
    """Returns eps, if the factor is ``1 / sqrt(mean(x ** 2) + eps)`` over the last axis."""
    if not (
        (quotient := call_behind(factor, "divide"))
        and (root := call_behind(quotient["x2"], "sqrt"))
        and (total := call_behind(root["x"], "add"))
        and (mean := call_behind(total["x1"], "mean"))
        and (square := call_behind(mean["x"], "pow"))
    ):
        return None
    is_of_rows = mean.get("axis") == (x.ndim - 1,) and mean.get("keepdims")
    is_of_x = square["x1"] is x and _is_number(square["x2"], 2) and _is_number(quotient["x1"], 1)
    eps = total["x2"]
    return eps if is_of_rows and is_of_x and isinstance(eps, float) and 0 < eps < 1 else None


def rms_norm_in(a: Any, b: Any) -> Tensor | None:
    """Returns the product of a and b, if that completes a norm or applies its weight."""
    for x, other in (a, b), (b, a):
        if (
            not isinstance(x, Tensor)
            or x.dtype != FLOAT
            or x.ndim < 2
            or not is_fixed(x.sizes[-1:])
        ):
            continue
        if eps := _eps_in(other, x):
            return F.rms_norm(x, eps=eps)
        norm = call_behind(x, "rms_norm")
        is_weight = isinstance(other, Tensor) and other.dtype == FLOAT
        if (
            norm
            and norm.get("weight") is None
            and is_weight
            and are_same(other.sizes, x.sizes[-1:])
        ):
            return F.rms_norm(**norm | {"weight": other})
    return None
