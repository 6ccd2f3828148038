"""Normalisations. Our layers take channels last, so each is wrapped in transposes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.sizes import Sizes, differ, volume
from ...._graph.tensor import Tensor
from ..node import Node
from ..values import Value, axis_in, constant, moved, part, pinned, require

EPSILON = 1e-5


class Grouped(NamedTuple):
    """An InstanceNormalization of ``source``, reshaped to one row for each group of channels."""

    source: Tensor
    scales: Array
    shifts: Array
    eps: float


def batch_norm(node: Node, x: Tensor, *inputs: Value) -> Tensor:
    keys = ("weight", "bias", "running_mean", "running_var")
    arrays = dict(zip(keys, map(constant, inputs), strict=True))
    momentum, eps = round(1 - node.get("momentum", 0.9), 6), node.get("epsilon", EPSILON)
    layer = layers.BatchNorm(momentum=momentum, eps=eps, name=node.name())
    return moved(node.connect(layer, pinned(moved(x, 1, -1), inputs[0].size), **arrays), -1, 1)


def _group_norm(node: Node, x: Tensor, layer: Any, weight: Array, bias: Array) -> Tensor:
    node.works_along(x, *range(1, x.ndim))
    return moved(node.connect(layer, moved(x, 1, -1), weight=weight, bias=bias), -1, 1)


def group_norm(node: Node, x: Tensor, weight: Value, bias: Value) -> Tensor:
    weight, bias, groups = constant(weight), constant(bias), node.get("num_groups")
    if node.opset < 21 and weight.size == groups:
        weight, bias = (_by_channel(node, values, x) for values in (weight, bias))
    layer = layers.GroupNorm(groups, eps=node.get("epsilon", EPSILON), name=node.name())
    return _group_norm(node, x, layer, weight, bias)


def _by_channel(node: Node, by_group: Array, x: Tensor) -> Array:
    node.do.spend(x.shape[1])
    return np.repeat(by_group, x.shape[1] // by_group.size)


def instance_norm(node: Node, x: Tensor, weight: Value, bias: Value) -> Tensor:
    weight, bias, eps = constant(weight), constant(bias), node.get("epsilon", EPSILON)
    is_reshaped = x.ndim == 3 and x._node and getattr(x._node.op, "name", "") == "reshape"
    (source,) = x._node.inputs.values() if is_reshaped else [x]
    channels = source.shape[1] if source.ndim > 1 else None
    is_grouped = channels and channels % weight.size == 0 and source._sizes[0] == x._sizes[0]
    is_grouped = is_grouped and x.ndim == 3 and node.only_reader("Reshape")
    layer = layers.GroupNorm(x.shape[1], eps=eps, name=None if is_grouped else node.name())
    y = _group_norm(node, x, layer, weight, bias)
    if is_grouped:
        node.notes[y] = Grouped(source, weight, bias, eps)
    return y


def spelt_out_group_norm(node: Node, y: Value, target: Sizes) -> Tensor | None:
    """Reshape, InstanceNormalization, this Reshape, Mul and Add: group norm before opset 21."""
    note = node.notes.get(y) if isinstance(y, Tensor) else None
    if not isinstance(note, Grouped) or differ(node.sizes(note.source), target):
        return None
    x = note.source
    weight, bias = node.absorb("Mul", x, 1), node.absorb("Add", x, 1)
    scales, shifts = (_by_channel(node, values, x) for values in (note.scales, note.shifts))
    if weight is not None:
        scales, shifts = scales * weight, shifts * weight
    layer = layers.GroupNorm(note.scales.size, eps=note.eps, name=node.name())
    return _group_norm(node, x, layer, scales, shifts if bias is None else shifts + bias)


def _trailing_axes(node: Node, x: Tensor) -> tuple[int, ...]:
    node.works_along(x, *(axes := tuple(range(node.axis(x, -1), x.ndim))))
    return axes


def layer_norm(node: Node, x: Tensor, weight: Value, bias: Value | None = None) -> list[Tensor]:
    axes, eps = _trailing_axes(node, x), node.get("epsilon", EPSILON)
    mean = F.mean(x, axes, keepdims=True) if node.is_read(1) or node.is_read(2) else None
    statistics = []
    if mean is not None:
        statistics = [mean, 1 / F.sqrt(F.mean(F.square(x - mean), axes, keepdims=True) + eps)]
    weight, bias = constant(weight), np.zeros(()) if bias is None else constant(bias)
    if len(axes) == 1 and x.ndim > 1:
        x = rows = pinned(x, weight.size)
    else:
        rows = F.reshape(x, (*(x._sizes[: axes[0]] or [1]), volume(x._sizes[axes[0] :])))
    layer = layers.LayerNorm(eps=eps, name=node.name())
    y = node.connect(layer, rows, weight=weight.reshape(-1), bias=bias.reshape(-1))
    return [y if rows is x else F.reshape(y, x._sizes), *statistics]


def rms_norm(node: Node, x: Tensor, weight: Value) -> Tensor:
    square = F.mean(x * x, _trailing_axes(node, x), keepdims=True)
    return node.do("multiply", x / F.sqrt(square + node.get("epsilon", EPSILON)), node.operand(1))


def lp_norm(node: Node, x: Tensor) -> Tensor:
    node.works_along(x, axis := node.axis(x, -1))
    is_euclidean = node.get("p", 2) == 2
    total = F.sum(x * x if is_euclidean else abs(x), axis, keepdims=True)
    total = F.where(total > 0, total, 1)
    return x / (F.sqrt(total) if is_euclidean else total)


def standardized(node: Node, x: Tensor) -> Tensor:
    node.works_along(x, *(axes := [axis_in(a, x.ndim) for a in node.get("axes", (0, 2, 3))]))
    centred = x - F.mean(x, axes, keepdims=True)
    return centred / (F.sqrt(F.mean(F.square(centred), axes, keepdims=True)) + 1e-9)


def local_response(node: Node, x: Tensor) -> Tensor:
    size, channels = node.get("size"), F.size(x, 1)
    require(0 < size <= 32, "over more than 32 channels")
    node.works_along(x, 1)
    squares = F.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    first, *others = (squares[part(1, i, i + channels)] for i in range(size))
    scale = sum(others, first) * (node.get("alpha", 1e-4) / size) + node.get("bias", 1)
    return x / scale ** node.get("beta", 0.75)


OPERATORS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": instance_norm,
    "LRN": local_response,
    "LayerNormalization": layer_norm,
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": standardized,
    "RMSNormalization": rms_norm,
}
