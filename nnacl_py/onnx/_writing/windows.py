"""Convolutions and pools as ONNX operators. Padding that follows a free size becomes a Pad."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ... import layers
from ..._graph.sizes import Dim, Sizes, is_fixed, larger
from ..._graph.tensor import Type
from ..._operations.signals import signal_axes
from ..._operations.window import Axis, window_axes
from .builder import Builder, Value

OIHW = (3, 2, 0, 1)  # our axis for each of a kernel's in the file
MAX_POOLS = (layers.MaxPool1D, layers.MaxPool2D)


def _pads(axes: Sequence[Axis]) -> list[Dim]:
    return [axis.before for axis in axes] + [axis.after for axis in axes]


def _each(setting: Any) -> Sequence[int]:
    """Returns a setting for each axis of a signal or an image."""
    return [setting] if isinstance(setting, int) else setting


def _axes(layer: Any, sizes: Sizes, kernel: Any) -> list[Axis]:
    if len(sizes) == 3:
        dilation = getattr(layer, "dilation", 1)
        return signal_axes(sizes, kernel, layer.stride, dilation, layer.padding)[1:]
    dilation = getattr(layer, "dilation", (1, 1))
    return window_axes(sizes, kernel, layer.stride, dilation, layer.padding)


def _convolve(b: Builder, operator: str, layer: Any, x: str, **attributes: Any) -> str:
    window = {"kernel_shape": _each(layer.kernel_size), "strides": _each(layer.stride)}
    weights = map(b.weight, layer.params.values())
    return b.node(operator, x, *weights, dilations=_each(layer.dilation), **window, **attributes)


def _padded(b: Builder, x: str, pads: list[Dim]) -> tuple[str, list[int]]:
    return (x, pads) if is_fixed(pads) else (b.pad_images(x, pads), [0] * len(pads))


def write_convolution(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    name, pads = _padded(b, x.name, _pads(_axes(layer, x.sizes, layer.kernel_size)))
    return _convolve(b, "Conv", layer, name, pads=pads, group=getattr(layer, "groups", x.sizes[-1]))


def write_transposed_convolution(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    # With "same", every input is padded as one of a single pixel is.
    axes = _axes(layer, (1, *layer.stride, 1), layer.kernel_size)
    extra = layer.output_padding
    if layer.padding == "same":
        extra = [axis.stride + axis.before + axis.after - axis.reach for axis in axes]
    return _convolve(b, "ConvTranspose", layer, x.name, pads=_pads(axes), output_padding=extra)


def _by_tensors(
    b: Builder, operator: str, op: Any, x: str, inputs: Mapping[str, Value], **attributes: Any
) -> str:
    conv, weights = op.conv, [b.node("Transpose", b.read(inputs["weight"]), perm=OIHW)]
    weights += [inputs["bias"].name] if "bias" in inputs else []
    window = {"kernel_shape": conv.kernel, "strides": conv.stride, "dilations": conv.dilation}
    return b.node(operator, x, *weights, group=conv.groups, **window, **attributes)


def write_convolve(b: Builder, op: Any, inputs: Mapping[str, Value], y: Type) -> Value:
    top, bottom, left, right = op.conv.pads
    x, pads = _padded(b, b.read(inputs["x"], True), [top, left, bottom, right])
    return Value(_by_tensors(b, "Conv", op, x, inputs, pads=pads), *y, True)


def write_convolve_transposed(b: Builder, op: Any, inputs: Mapping[str, Value], y: Type) -> Value:
    """Cuts the result from the largest one, since the padding may follow a free size."""
    extra, starts = [step - 1 for step in op.conv.stride], op.conv.pads[::2]
    x = b.read(inputs["dy"], True)
    whole = _by_tensors(b, "ConvTranspose", op, x, inputs, output_padding=extra)
    ends = [start + size for start, size in zip(starts, y.sizes[1:3])]
    return Value(b.node("Slice", whole, *map(b.sizes.vector, (starts, ends, (2, 3)))), *y, True)


def _pool(b: Builder, layer: Any, x: str, pads: Sequence[int], counts_padding: bool = False) -> str:
    window = {"kernel_shape": _each(layer.size), "strides": _each(layer.stride), "pads": pads}
    if isinstance(layer, MAX_POOLS):
        return b.node("MaxPool", x, **window)
    return b.node("AveragePool", x, count_include_pad=int(counts_padding), **window)


def write_pool(b: Builder, layer: Any, x: Value, sizes: Sizes) -> str:
    """Spells ceil_mode out as padding, since runtimes disagree about it."""
    given = _axes(layer, x.sizes, layer.size)
    counts_padding = getattr(layer, "count_include_pad", False)
    # With as much padding at the end as the last window covers.
    needed = [
        axis._replace(
            after=larger((count - 1) * axis.stride + axis.kernel - axis.size - axis.before, 0)
        )
        for axis, count in zip(given, sizes[1:-1])
    ]
    if not is_fixed(_pads(needed)):
        if layer.ceil_mode or not is_fixed(_pads(given)):
            return _pool_with_free_padding(b, layer, x, given, needed)
        pads = _pads([axis._replace(after=min(axis.after, axis.kernel - 1)) for axis in given])
        return _pool(b, layer, x.name, pads, counts_padding)
    pairs = list(zip(given, needed))
    if counts_padding and any(n.after > g.after or g.after >= g.kernel for g, n in pairs):
        name = b.pad_images(x.name, _pads(given))
        # A clamp that changes nothing keeps runtimes from merging this padding into the pool's.
        name = b.node("Clip", name, b.constant(-math.inf), b.constant(math.inf))
        return _pool(
            b, layer, name, [0] * len(pairs) + [max(n.after - g.after, 0) for g, n in pairs]
        )
    return _pool(b, layer, x.name, _pads(needed), counts_padding)


def _pool_with_free_padding(
    b: Builder, layer: Any, x: Value, given: Sequence[Axis], needed: Sequence[Axis]
) -> str:
    def pooled(images: str, pads: Sequence[Dim], *fill: str) -> str:
        return _pool(b, layer, b.pad_images(images, pads, *fill), [0] * len(pads))

    pads = _pads(needed)
    if isinstance(layer, MAX_POOLS):
        return pooled(x.name, pads, b.constant(-math.inf))
    means, counted = pooled(x.name, pads), [axis.size for axis in given]
    if layer.count_include_pad:
        counted = [axis.size + axis.before + axis.after for axis in given]
        pads = [0] * len(given) + [larger(n.after - g.after, 0) for g, n in zip(given, needed)]
    return b.node("Div", means, pooled(b.filled((1, 1, *counted), 1), pads))
