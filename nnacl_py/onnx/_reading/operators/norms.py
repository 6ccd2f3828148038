"""Normalisations. Our layers take channels last, so each is wrapped in transposes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.sizes import Sizes, differ, volume
from ...._graph.tensor import Tensor
from ...._lowering.values import axis_in, moved, part, pinned, require
from ..node import Node
from ..values import Value, as_tensor, constant, is_constant

EPSILON = 1e-5
MADE_UP = {"weight": 1, "bias": 0}


class Grouped(NamedTuple):
    """An InstanceNormalization of ``source``, reshaped to one row for each group of channels."""

    source: Tensor
    groups: int
    eps: float


def _epsilon(node: Node) -> float:
    node.ignore("stash_type")  # all floats are float32
    return node.get("epsilon", EPSILON)


def _standardized(x: Tensor, axes: tuple[int, ...], eps: float) -> list[Tensor]:
    """Returns the result, the mean, and the inverse of the deviation."""
    centred = x - (mean := F.mean(x, axes, keepdims=True))
    inverse = 1 / F.sqrt(F.mean(F.square(centred), axes, keepdims=True) + eps)
    return [centred * inverse, mean, inverse]


def _vectors(node: Node, names: Sequence[str]) -> dict[str, tuple[str, Array]]:
    keys = ("weight", "bias", "running_mean", "running_var")
    return {key: (n, constant(node.context.values[n]).reshape(-1)) for key, n in zip(keys, names)}


def _real_vectors(node: Node, names: Sequence[str]) -> dict[str, tuple[str, Array]]:
    """Leaves out the ones and zeros that exporters make up where a norm has no weight or bias."""
    vectors, trainable = _vectors(node, names), node.context.survey.trainable
    own = {key: vectors[key] for key in MADE_UP if key in vectors}
    if any(name in trainable or (x != MADE_UP[key]).any() for key, (name, x) in own.items()):
        return vectors
    return {key: vector for key, vector in vectors.items() if key not in own}


def batch_norm(node: Node, x: Tensor, weight: Value, *others: Value) -> Tensor:
    node.choice("training_mode", 0, 1)  # the model's own mode takes its place
    momentum = round(1 - node.get("momentum", 0.9), 6)
    affine = "weight" in (weights := _real_vectors(node, node.proto.input[1:]))
    layer = layers.BatchNorm(momentum=momentum, eps=_epsilon(node), affine=affine, name=node.name())
    x = pinned(moved(x, 1, -1), weight.size)
    node.lend(layer := node.equipped(layer, x, **weights), *(name for name, _ in weights.values()))
    layer.trainable = True  # even without weights of its own, it must learn its statistics
    return moved(layer(x), -1, 1)


def _group_norm(node: Node, x: Tensor, groups: int, eps: float, names: Sequence[str]) -> Tensor:
    node.works_along(x, *range(1, x.ndim))
    weights, x = _real_vectors(node, names), moved(x, 1, -1)
    layer = layers.GroupNorm(groups, eps=eps, affine=bool(weights), name=node.name())
    return moved(node.equipped(layer, x, **weights)(x), -1, 1)


def _group_norm_of_functions(node: Node, x: Tensor, groups: int, eps: float) -> Tensor:
    """Before opset 21, GroupNormalization has a weight for each group rather than each channel."""
    node.works_along(x, *range(1, x.ndim))
    rows, channels, *pixels = x.sizes
    y = F.reshape(x, (rows, groups, channels // groups, volume(pixels)))
    y, _, _ = _standardized(y, (2, 3), eps)
    weight, bias = (F.reshape(as_tensor(node.weight(i)), (groups, -1, 1)) for i in (1, 2))
    return F.reshape(y * weight + bias, x.sizes)


def group_norm(node: Node, x: Tensor, weight: Value, bias: Value) -> Tensor:
    groups = node.get("num_groups") if node.operator == "GroupNormalization" else x.shape[1]
    if node.suits_layer(1, 2) and weight.size == x.shape[1]:
        return _group_norm(node, x, groups, _epsilon(node), node.proto.input[1:])
    return _group_norm_of_functions(node, x, groups, _epsilon(node))


def instance_norm(node: Node, x: Tensor, weight: Value, bias: Value) -> Tensor:
    is_reshaped = x.ndim == 3 and x.node and getattr(x.node.op, "name", "") == "reshape"
    (source,) = x.node.inputs.values() if is_reshaped else [x]
    is_neutral = all(map(is_constant, (weight, bias))) and (weight == 1).all() and not bias.any()
    channels = source.shape[1] if is_reshaped and is_neutral and source.ndim > 1 else None
    is_grouped = channels and channels % weight.size == 0 and source.sizes[0] == x.sizes[0]
    if not (is_grouped and node.context.survey.reading_operators(node.outputs[0]) == ["Reshape"]):
        return group_norm(node, x, weight, bias)
    node.works_along(x, 1, 2)
    y, _, _ = _standardized(x, (2,), eps := _epsilon(node))
    node.notes[y] = Grouped(source, weight.size, eps)
    return y


def spelt_out_group_norm(node: Node, y: Value, target: Sizes) -> Tensor | None:
    """Reshape, InstanceNormalization, this Reshape, Mul and Add: group norm before opset 21."""
    note = node.notes.get(y) if isinstance(y, Tensor) else None
    if not isinstance(note, Grouped) or differ(node.sizes(note.source), target):
        return None
    names = node.absorb(note.source, 1, "Mul", "Add")
    return _group_norm(node, note.source, note.groups, note.eps, names) if names else None


def _trailing_axes(node: Node, x: Tensor) -> tuple[int, ...]:
    node.works_along(x, *(axes := tuple(range(node.axis(x, -1), x.ndim))))
    return axes


def layer_norm(node: Node, x: Tensor, weight: Value, bias: Value | None = None) -> list[Tensor]:
    axes, eps = _trailing_axes(node, x), _epsilon(node)
    y, *statistics = _standardized(x, axes, eps)
    shape = weight.shape[-len(axes) :] if is_constant(weight) else ()
    is_whole = len(shape) == len(axes) and not differ(shape, x.sizes[axes[0] :])
    if not (is_whole and node.suits_layer(1) and weight.size == volume(shape)):
        y = node.do("multiply", y, node.weight(1))
        return [y if bias is None else node.do("add", y, node.weight(2)), *statistics]
    has_bias = bias is not None and node.suits_layer(1, 2) and bias.shape == weight.shape
    # Without a bias, it is the RMS norm of the centred values.
    rows = x if has_bias else x - statistics[0]
    is_flat = len(axes) == 1 and x.ndim > 1
    flat = (*(x.sizes[: axes[0]] or [1]), weight.size)
    rows = pinned(rows, weight.size) if is_flat else F.reshape(rows, flat)
    weights = _real_vectors(node, node.proto.input[1 : 2 + has_bias])
    kind: Any = layers.LayerNorm if has_bias else layers.RMSNorm
    kind = kind if weights else functools.partial(layers.LayerNorm, affine=False)
    y = node.equipped(kind(eps=eps, name=node.name()), rows, **weights)(rows)
    y = y if is_flat else F.reshape(y, x.sizes)
    return [y if has_bias or bias is None else node.do("add", y, node.weight(2)), *statistics]


def rms_norm(node: Node, x: Tensor, weight: Value) -> Tensor:
    square = F.mean(x * x, _trailing_axes(node, x), keepdims=True)
    return node.do("multiply", x / F.sqrt(square + _epsilon(node)), node.weight(1))


def lp_norm(node: Node, x: Tensor) -> Tensor:
    node.works_along(x, axis := node.axis(x, -1))
    is_euclidean = node.choice("p", 2, 1) == 2
    total = F.sum(x * x if is_euclidean else abs(x), axis, keepdims=True)
    total = F.where(total > 0, total, 1)
    return x / (F.sqrt(total) if is_euclidean else total)


def mean_variance_norm(node: Node, x: Tensor) -> Tensor:
    axes = [axis_in(axis, x.ndim) for axis in node.get("axes", (0, 2, 3)) or range(x.ndim)]
    node.works_along(x, *axes)
    centred = x - F.mean(x, axes, keepdims=True)
    deviation = F.sqrt(F.mean(F.square(centred), axes, keepdims=True))
    return centred / (deviation + node.get("epsilon", 1e-9))


def local_response(node: Node, x: Tensor) -> Tensor:
    size, channels = node.get("size"), F.size(x, 1)
    require(0 < size <= 32, "with a size over 32")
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
    "MeanVarianceNormalization": mean_variance_norm,
    "RMSNormalization": rms_norm,
}
