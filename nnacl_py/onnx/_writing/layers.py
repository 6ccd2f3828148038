"""The layers that ONNX has operators of its own for. All others are written as their operations."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ... import layers
from ..._base.arrays import Array
from ..._graph.sizes import Sizes, volume
from ..._operations.activation import BY_NAME
from ...layers._inside import own_arrays_of
from ...layers._pooling import GlobalMaxPool, GlobalPool
from ...layers._recurrent import Recurrent
from .activations import write_activation
from .builder import Builder, Value
from .recurrent import write_recurrent
from .windows import OIHW, write_convolution, write_pool, write_transposed_convolution


def _by_channel(b: Builder, array: Array, x: Value) -> str:
    return b.weight(array, (len(array), *[1] * (len(x.sizes) - 2) * x.channels_first))


def _batch_norm(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    arrays = own_arrays_of(layer)
    keys = ("weight", "bias", "running_mean", "running_var")
    weights = [] if layer.affine else [b.constant([value] * sizes[-1]) for value in (1, 0)]
    weights += [b.weight(arrays[key]) for key in keys if key in arrays]
    return b.node(
        "BatchNormalization", x.name, *weights, epsilon=layer.eps, momentum=1 - layer.momentum
    )


def normalized_groups(b: Builder, x: Value, groups: int, eps: float) -> str:
    """Writes a group norm without weights, of x with its channels first."""
    sizes = (x.sizes[0], groups, volume((*x.sizes[1:-1], x.sizes[-1] // groups)))
    y = b.reshape(x.name, x.file_sizes, sizes)
    ones, zeros = b.constant([1] * groups), b.constant([0] * groups)
    y = b.node("InstanceNormalization", y, ones, zeros, epsilon=eps)
    return b.reshape(y, sizes, x.file_sizes)


def _group_norm(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    y = normalized_groups(b, x, layer.groups, layer.eps)
    if not layer.affine:
        return y
    weight, bias = (_by_channel(b, layer.params[key], x) for key in ("weight", "bias"))
    return b.node("Add", b.node("Mul", y, weight), bias)


def _mean(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    axes = sorted(layer.reduced_axes(x.sizes))
    return b.node("ReduceMean", x.name, axes=axes, keepdims=int(layer.keepdims))


def _global_pool(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    y = b.node("GlobalMaxPool" if isinstance(layer, GlobalMaxPool) else "GlobalAveragePool", x.name)
    return y if layer.keepdims else b.node("Flatten", y)


def _pad(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    (top, bottom), (left, right) = layer.padding
    return b.pad_images(x.name, [top, left, bottom, right])


def _reshape(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    return b.reshape(x.name, x.sizes, sizes)


def _prelu(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    return b.node("PRelu", x.name, _by_channel(b, layer.params["weight"], x))


def _dropout(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    return b.node("Dropout", x.name, b.constant(min(layer.rate, 0.999999)))


class LayerWriter(NamedTuple):
    write: Callable[..., str]  # takes what a call of this does
    channels_first: bool | None  # None for either
    weight_order: tuple[int, ...] | None = None  # our axis for each of the file's

    def __call__(self, b: Builder, layer: Any, x: Value, sizes: Sizes, *others: Value) -> Value:
        first = x.channels_first if self.channels_first is None else self.channels_first
        x = x._replace(name=b.read(x, first), channels_first=first)
        y = self.write(b, layer, x, sizes, *others)
        if activation := getattr(layer, "activation", None):
            y = write_activation(b, y, BY_NAME[activation])
        return Value(y, sizes, x.dtype, first)


_WRITERS: dict[type, LayerWriter] = {
    GlobalPool: LayerWriter(_global_pool, True),
    Recurrent: LayerWriter(write_recurrent, False),
    layers.AvgPool1D: LayerWriter(write_pool, True),
    layers.AvgPool2D: LayerWriter(write_pool, True),
    layers.BatchNorm: LayerWriter(_batch_norm, True),
    layers.Conv1D: LayerWriter(write_convolution, True, (2, 1, 0)),
    layers.Conv2D: LayerWriter(write_convolution, True, OIHW),
    layers.Conv2DTranspose: LayerWriter(write_transposed_convolution, True, OIHW),
    layers.DepthwiseConv2D: LayerWriter(write_convolution, True, OIHW),
    layers.Dropout: LayerWriter(_dropout, None),
    layers.Flatten: LayerWriter(_reshape, False),
    layers.GroupNorm: LayerWriter(_group_norm, True),
    layers.MaxPool1D: LayerWriter(write_pool, True),
    layers.MaxPool2D: LayerWriter(write_pool, True),
    layers.Mean: LayerWriter(_mean, False),
    layers.PReLU: LayerWriter(_prelu, None),
    layers.Pad: LayerWriter(_pad, True),
    layers.Reshape: LayerWriter(_reshape, False),
}


def layer_writer(layer: layers.TrainableFunction) -> LayerWriter | None:
    return next((_WRITERS[kind] for kind in type(layer).__mro__ if kind in _WRITERS), None)
