"""Normalisations. Our layers take channels last, so each is wrapped in transposes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import functional as F
from ... import layers
from ..._graph.sizes import Dim, volume
from ..._graph.tensor import Tensor
from ..._lowering.values import are_same, moved, pinned, require
from ..._lowering.weights import affine
from ..calls import Call, axis_of, rule

Weight = Tensor | None


def _normalized(
    call: Call, kind: Any, x: Tensor, weight: Weight, bias: Weight, **more: Any
) -> Tensor:
    """A layer has both a weight and a bias, or neither."""
    if weight is not None and bias is not None:
        return call.apply(kind(affine=True), x, weight=weight, bias=bias, **more)
    return affine(call.apply(kind(affine=False), x, **more), weight, bias)


def _channels_last(x: Tensor) -> Tensor:
    require(x.shape[1] is not None, "of a free number of channels")
    return moved(x, 1, -1)


def _grouped(
    call: Call, x: Tensor, groups: int, weight: Weight, bias: Weight, eps: float
) -> Tensor:
    def kind(affine: bool) -> Any:
        return layers.GroupNorm(groups, eps=eps, affine=affine)

    return _normalized(call, kind, x, weight, bias)


@rule("group_norm")
def group_norm(
    call: Call, x: Tensor, groups: int, weight: Weight, bias: Weight, eps: float
) -> Tensor:
    return moved(_grouped(call, _channels_last(x), groups, weight, bias, eps), -1, 1)


@rule("batch_norm")
def batch_norm(
    call: Call,
    x: Tensor,
    weight: Weight,
    bias: Weight,
    mean: Weight,
    variance: Weight,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    x = _channels_last(x)
    if mean is None or variance is None:  # the whole batch is then one sample of a group norm
        require(mean is None and variance is None, "with only one running statistic")
        sample = F.reshape(x, (1, volume(x.sizes[:-1]), x.sizes[-1]))
        y = _grouped(call, sample, x.shape[-1], weight, bias, eps)
        return moved(F.reshape(y, x.sizes), -1, 1)

    def kind(affine: bool) -> Any:
        layer = layers.BatchNorm(momentum=momentum, eps=eps, affine=affine)
        layer.trainable = bool(training)
        return layer

    call.statistics += [mean, variance] if training else []
    y = _normalized(call, kind, x, weight, bias, running_mean=mean, running_var=variance)
    return moved(y, -1, 1)


@rule("instance_norm")
def instance_norm(
    call: Call,
    x: Tensor,
    weight: Weight,
    bias: Weight,
    mean: Weight,
    variance: Weight,
    measures: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not measures:
        return batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps)
    require(mean is None and variance is None, "that keeps running statistics")
    return group_norm(call, x, x.shape[1], weight, bias, eps)


def _rows(x: Tensor, shape: Sequence[Dim], *weights: Weight) -> list[Any]:
    """Returns x and its weights, with the axes to normalise as one."""
    require(all(type(size) is int for size in shape), "along a free axis")
    width, leading = volume(shape), x.sizes[: x.ndim - len(shape)]
    sizes = (*(leading or [1]), width)
    rows = pinned(x, width) if are_same(sizes[:-1], x.sizes[:-1]) else F.reshape(x, sizes)
    return [rows, *(w if w is None or w.ndim == 1 else F.reshape(w, (width,)) for w in weights)]


@rule("layer_norm")
def layer_norm(
    call: Call, x: Tensor, shape: Sequence[Dim], weight: Weight, bias: Weight, eps: float
) -> Tensor:
    x, weight, bias = _rows(x, shape, weight, bias)
    if weight is None:
        return call.shaped(affine(layers.LayerNorm(eps=eps, affine=False)(x), None, bias))
    layer = layers.LayerNorm(eps=eps, use_bias=bias is not None)
    return call.shaped(call.apply(layer, x, weight=weight, bias=bias))


@rule("rms_norm")
def rms_norm(
    call: Call, x: Tensor, shape: Sequence[Dim], weight: Weight, eps: float | None
) -> Tensor:
    x, weight = _rows(x, shape, weight)
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    if weight is None:
        return call.shaped(F.rms_norm(x, eps=eps))
    return call.shaped(call.apply(layers.RMSNorm(eps=eps), x, weight=weight))


@rule("_weight_norm")
def weight_norm(call: Call, direction: Tensor, length: Tensor, dim: int) -> Tensor:
    """With ``dim=-1``, PyTorch takes the norm of the whole."""
    kept = None if dim == -1 else axis_of(dim, direction)
    axes = tuple(axis for axis in range(direction.ndim) if axis != kept)
    squares = F.sum(F.square(direction), axes, keepdims=True) if axes else F.square(direction)
    return direction * (length / F.sqrt(squares))
