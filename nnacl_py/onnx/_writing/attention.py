"""Attention, rotary positions and RMS norms, which the operator set has only the parts of."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph.sizes import Dim
from ..._graph.tensor import BOOL, FLOAT, Type
from .builder import Builder, Value

Inputs = Mapping[str, Value]


def _positions(b: Builder, length: Dim, axes_after: int) -> str:
    numbers = b.node("Range", *[b.sizes.scalar(n, "int64") for n in (0, length, 1)])
    if axes_after:
        numbers = b.node("Unsqueeze", numbers, b.sizes.vector(range(1, axes_after + 1)))
    return b.cast(numbers, FLOAT)


def write_attention(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    (_, queries, heads, _), (_, keys, kv_heads, _) = inputs["q"].sizes, inputs["k"].sizes
    q, k, v = (b.read(inputs[name]) for name in "qkv")
    if heads > kv_heads:
        shared = b.constant(np.arange(heads) // (heads // kv_heads), np.int64)
        k, v = (b.node("Gather", x, shared, axis=2) for x in (k, v))
    q, v = (b.node("Transpose", x, perm=[0, 2, 1, 3]) for x in (q, v))
    scores = b.node("MatMul", q, b.node("Transpose", k, perm=[0, 2, 3, 1]))
    scores, visible = b.node("Mul", scores, b.constant(op.scale)), []
    if "bias" in inputs:
        scores = b.node("Add", scores, bias := b.read(inputs["bias"]))
        visible.append(b.node("Not", b.node("Equal", bias, b.constant(-np.inf))))
    if "mask" in inputs:
        mask = b.read(inputs["mask"], dtype=BOOL)
        visible.append(b.node("Unsqueeze", mask, b.sizes.vector([1, 2])))
    if op.causal:
        visible.append(b.node("LessOrEqual", _positions(b, keys, 0), _positions(b, queries, 1)))
    if op.window:
        apart = b.node("Abs", b.node("Sub", _positions(b, keys, 0), _positions(b, queries, 1)))
        visible.append(b.node("Less", apart, b.constant(op.window)))
    if visible:
        seen = functools.reduce(functools.partial(b.node, "And"), visible)
        scores = b.node("Where", seen, scores, b.constant(np.finfo(np.float32).min))
    weights = b.node("Softmax", scores, axis=-1)
    if op.window or inputs.keys() & {"mask", "bias"}:  # a query may see no key at all
        weights = b.node("Where", seen, weights, b.constant(0))
    return Value(b.node("Transpose", b.node("MatMul", weights, v), perm=[0, 2, 1, 3]), *y)


def write_rope(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, size = b.read(inputs["x"]), y.sizes[-1]
    if not isinstance(size, int):
        raise ValueError("rope needs a fixed last axis to be exported")
    # With the first half's angles negated, both halves follow one formula.
    if "frequencies" in inputs:
        given = b.read(inputs["frequencies"])
        signed = b.node("Concat", b.node("Neg", given), given, axis=0)
    else:
        steps = op.theta ** -(np.arange(size // 2) / (size // 2))
        signed = b.constant([*-steps, *steps])
    angles = b.node("Mul", _positions(b, op.length, len(y.sizes) - 2), signed)
    partners = b.constant(np.roll(np.arange(size), size // 2), np.int64)
    across = b.node("Mul", b.node("Gather", x, partners, axis=-1), b.node("Sin", angles))
    return Value(b.node("Add", b.node("Mul", x, b.node("Cos", angles)), across), *y)


def write_rms_norm(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = b.read(inputs["x"])
    mean = b.node("ReduceMean", b.node("Mul", x, x), axes=[-1])
    normal = b.node("Div", x, b.node("Sqrt", b.node("Add", mean, b.constant(op.eps))))
    return Value(b.node("Mul", normal, b.read(inputs["weight"])), *y)
