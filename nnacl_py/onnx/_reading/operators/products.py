"""Matrix products. One by a constant matrix is a Dense layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import layers
from ...._base.arrays import Array
from ...._graph.tensor import FLOAT, Tensor
from ...._lowering.einsum import einsum
from ...._lowering.values import moved, permuted, pinned, require
from ..node import Node
from ..values import Value, as_tensor


def _is_dense(node: Node, w: Value) -> bool:
    return node.suits_layer(1) and w.ndim == 2


def _dense(node: Node, x: Tensor, w: Array, bias: Array | None, *, absorbs: bool) -> Tensor:
    rows = pinned(node.reshaped(x, (1, *node.sizes(x))) if x.ndim == 1 else x, len(w))
    weights = {"weight": (node.input_name(1), w)}
    if bias is not None:
        weights["bias"] = node.input_name(2), bias
    elif absorbs:
        y = layers.Dense(w.shape[1])(rows)
        for name in node.absorb(y, y.ndim - 1, "Add", beside=node.input_name(1)):
            weights["bias"] = name, node.context.values[name].reshape(-1)
    layer = layers.Dense(w.shape[1], use_bias="bias" in weights, name=node.name())
    y = node.equipped(layer, rows, **weights)(rows)
    return node.reshaped(y, w.shape[1:]) if x.ndim == 1 else y


def matmul(node: Node, a: Tensor, b: Value) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    if _is_dense(node, b):
        return _dense(node, a, b, None, absorbs=a.ndim > 1)
    return node.do("matmul", a, node.operand(1))


def gemm(node: Node, a: Tensor, b: Value, c: Value = None) -> Tensor:
    require(a.dtype == FLOAT, "of integers")
    a = moved(a, -1, -2) if node.get("transA") and a.ndim > 1 else a
    alpha, beta, is_turned = node.get("alpha", 1), node.get("beta", 1), node.get("transB")
    c = c if beta else None
    if _is_dense(node, b):
        w = b.T if is_turned else b
        w = w if alpha == 1 else w * np.float32(alpha)
        if (
            c is not None
            and node.suits_layer(1, 2)
            and c.size == w.shape[1] == (c.shape or [1])[-1]
        ):
            return _dense(node, a, w, c.reshape(-1) * np.float32(beta), absorbs=False)
        y = _dense(node, a, w, None, absorbs=c is None and a.ndim > 1)
    else:
        b = as_tensor(node.operand(1))
        y = a @ (permuted(b, (1, 0)) if is_turned else b)
        y = y if alpha == 1 else y * alpha
    if c is None:
        return y
    c = node.weight(2)
    return node.do("add", y, c if beta == 1 else node.do("multiply", c, beta))


def contraction(node: Node, *inputs: Value) -> Tensor:
    return einsum(node.get("equation"), [as_tensor(x) for x in node.operands()])


OPERATORS: dict[str, Callable[..., Any]] = {"Einsum": contraction, "Gemm": gemm, "MatMul": matmul}
