"""A tensor of an ONNX graph in terms of ours.

Transposes and reshapes move no data: a flow only notes in which order the ONNX axes lie in our
memory. A layer that needs another order is unsupported, and a dense layer absorbs any.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import layers
from .._arrays import Array
from .._checks import Shape
from .._graph import Tensor
from ..layers._builtin import BuiltinLayer

MAX_ROW_ELEMENTS = 1 << 26  # where a table with an entry for each feature is needed


class UnsupportedError(Exception):
    """An operator is used in a way that our layers cannot express."""


def channels_last(rank: int) -> Shape:
    return (*range(1, rank), 0)


def connect(layer: BuiltinLayer, x: Tensor, **weights: Any) -> Tensor:
    """Adds a layer with the given weights. A single value serves every channel."""
    y = layer(x)
    declared = layer._declared((1, *x.shape[1:]))
    for key, wanted in declared.items():
        value = np.asarray(weights[key], np.float32)
        if value.shape != wanted.shape and (
            value.size > 1 or math.prod(wanted.shape) > MAX_ROW_ELEMENTS
        ):
            raise ValueError(f"its {key} has shape {value.shape}, not {wanted.shape}")
        weights[key] = (
            np.broadcast_to(value.reshape(()), wanted.shape) if value.size == 1 else value
        )
    layer._adopt(declared, weights)
    return y


@dataclass(frozen=True)
class Flow:
    tensor: Tensor
    shape: Shape  # in the file, without the batch axis
    order: Shape  # those axes as they lie in our memory, outermost first
    # For a flattened image: each of our features' place in the file's order.
    places: Array | None = None
    # Constant arithmetic waits here, so that a chain of it makes one layer, or none. The value is
    # scale * t + shift, where t is the tensor, or with `erf` its erf(t / sqrt 2).
    scale: Array = field(default_factory=lambda: np.ones(()))
    shift: Array = field(default_factory=lambda: np.zeros(()))
    erf: bool = False

    @classmethod
    def natural(cls, tensor: Tensor) -> "Flow":
        return cls(tensor, tensor.shape[1:], tuple(range(len(tensor.shape) - 1)))

    @property
    def is_settled(self) -> bool:
        return not self.erf and bool((self.scale == 1).all()) and not self.shift.any()

    def long_axes(self, order: Sequence[int]) -> list[int]:
        return [axis for axis in order if self.shape[axis] > 1]

    def viewed(self, shape: Shape) -> Tensor:
        if self.tensor.shape[1:] == shape:
            return self.tensor
        return (layers.Flatten() if len(shape) == 1 else layers.Reshape(shape))(self.tensor)

    def arranged(self, order: Sequence[int], rank: int = 0) -> Tensor:
        """The tensor with these axes, after as many of length 1 as make up ``rank``."""
        if self.long_axes(order) != self.long_axes(self.order):
            raise UnsupportedError("needs a transpose")
        return self.viewed((1,) * (rank - len(order)) + tuple(self.shape[axis] for axis in order))

    def along(self, axis: int) -> Tensor:
        """The tensor, for a layer that works along this axis, which must be the innermost."""
        order = [*(other for other in self.order if other != axis), axis]
        if (
            self.long_axes(order) == self.long_axes(self.order)
            and self.tensor.shape[-1] == self.shape[axis]
        ):
            return self.tensor
        return self.arranged(order)

    def ours(self, values: Array) -> Array:
        """Values by feature, in our order."""
        if self.places is None or values.size == 1:
            return values
        if len(values) != len(self.places):
            raise ValueError(f"it has {len(values)} weights for {len(self.places)} features")
        return values[self.places]

    def varying_axis(self, *constants: Array) -> int | None:
        """The one axis along which these constants vary as they broadcast against this flow."""
        sizes = np.broadcast_shapes(*(constant.shape for constant in constants))
        varying = [i - len(sizes) + len(self.shape) for i, size in enumerate(sizes) if size != 1]
        if (
            len(sizes) > len(self.shape) + 1
            or len(varying) > 1
            or (varying and (varying[0] < 0 or self.shape[varying[0]] != math.prod(sizes)))
        ):
            raise UnsupportedError("a constant that is neither one number nor one for each channel")
        return varying[0] if varying else None

    def affine(self, scale: Any, shift: Any) -> "Flow":
        self.varying_axis(self.scale, self.shift, np.asarray(scale), np.asarray(shift))
        return replace(
            self, scale=np.asarray(self.scale * scale), shift=np.asarray(self.shift * scale + shift)
        )

    def settled(self) -> "Flow":
        """Waiting arithmetic becomes a frozen 1x1 depthwise convolution."""
        if self.is_settled:
            return self
        if self.erf:
            raise UnsupportedError("after an Erf that is no part of a GELU")
        axis = self.varying_axis(self.scale, self.shift)
        x = self.tensor if axis is None else self.along(axis)
        channels = x.shape[-1]
        if len(x.shape) != 4:
            x = layers.Reshape((1, -1, channels))(x)
        layer = layers.DepthwiseConv2D(1)
        layer.trainable = False
        y = connect(
            layer,
            x,
            weight=self.ours(self.scale.reshape(-1)).reshape(1, 1, 1, -1),
            bias=self.ours(self.shift.reshape(-1)),
        )
        return Flow(y, self.shape, self.order, self.places)

    def transposed(self, axes: Sequence[int]) -> "Flow":
        return replace(
            self,
            shape=tuple(self.shape[a] for a in axes),
            order=tuple(axes.index(a) for a in self.order),
        )

    def reshaped(self, shape: Shape) -> "Flow":
        if math.prod(shape) != math.prod(self.shape) or not shape:
            raise UnsupportedError("changes the batch axis")
        old, new = (
            self.long_axes(range(len(self.shape))),
            [axis for axis, size in enumerate(shape) if size > 1],
        )
        if [self.shape[a] for a in old] == [
            shape[a] for a in new
        ]:  # only axes of length 1 come or go
            moved = [new[old.index(axis)] for axis in self.long_axes(self.order)]
            return replace(
                self, shape=shape, order=(*(a for a in range(len(shape)) if a not in moved), *moved)
            )
        if self.long_axes(self.order) == old and self.places is None:
            return Flow(self.tensor, shape, tuple(range(len(shape))))
        if len(shape) > 1 or shape[0] > MAX_ROW_ELEMENTS:
            raise UnsupportedError("needs a transpose")
        places = np.arange(shape[0], dtype=np.int32).reshape(self.shape).transpose(self.order)
        return Flow(self.tensor, shape, (0,), places.reshape(-1))
