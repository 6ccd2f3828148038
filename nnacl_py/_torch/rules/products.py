"""Matrix products."""

from collections.abc import Sequence
from typing import Any

from ... import functional as F
from ... import layers
from ..._graph.tensor import FLOAT, Tensor
from ..._lowering import einsum
from ..._lowering.values import UnsupportedError, expanded, pinned, require
from ..._lowering.weights import affine
from ..calls import Call, rule
from .elementwise import scaled


@rule("linear")
def linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require(x.dtype == FLOAT, "of integers")
    if weight.ndim != 2 or None in weight.shape:
        y = x @ weight.T
        return y if bias is None else y + bias
    units, features = weight.shape
    is_own = bias is not None and bias.shape == (units,)
    rows = pinned(x if x.ndim > 1 else F.reshape(x, (1, features)), features)
    layer = layers.Dense(units, use_bias=is_own)
    y = call.apply(layer, rows, weight=weight, bias=bias if is_own else None)
    return call.shaped(y if is_own or bias is None else y + bias)


@rule("matmul", "mm", "bmm")
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    return a @ b


@rule("addmm", "addmv", "baddbmm")
def added_product(
    call: Call, addend: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any
) -> Tensor:
    y = scaled(matmul(call, a, b), alpha)
    return expanded(y if beta == 0 else y + scaled(addend, beta), call.sizes)


@rule("bilinear")
def bilinear(call: Call, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return affine(einsum.einsum("...i,oij,...j->...o", [a, weight, b]), None, bias)


@rule("einsum")
def contraction(call: Call, equation: str, tensors: Sequence[Tensor], path: Any) -> Any:
    """The path is only an order in which to multiply."""
    try:
        return einsum.einsum(equation, tensors)
    except (UnsupportedError, ValueError):  # a diagonal, or axes that broadcast
        return NotImplemented
