"""Convolutions and pools."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import functional as F
from ... import layers
from ..._graph.sizes import is_fixed
from ..._graph.tensor import Tensor
from ..._lowering.values import call_behind, part, pinned, require
from ..._lowering.windows import as_images, convolution_layer, like, pair
from ..calls import Call, Refused, rule

Ints = Sequence[int]


def on_images(x: Tensor, rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of NHWC images to PyTorch's, which have ``rank`` axes of pixels."""
    batched = x if x.ndim == rank + 2 else F.reshape(x, (1, *x.sizes))
    y = like(function(as_images(batched)), batched)
    return y if x is batched else F.reshape(y, y.sizes[1:])


def _pair(values: int | Ints, rank: int, fill: int) -> tuple[int, int]:
    values = [values] if isinstance(values, int) else list(values)
    return pair(values * rank if len(values) == 1 else values, fill)


def _without_zero_border(x: Tensor, rank: int) -> tuple[Tensor, Sequence[Ints]]:
    """Returns what was padded to give x, and by how much, since a convolution pads for free."""
    none = [(0, 0)] * 2
    if given := call_behind(x, "pad"):
        widths = given["pad_width"]
        if all(map(is_fixed, widths)) and not any(map(any, widths[:-rank])):
            return given["x"], [*none, *widths[-rank:]][-2:]
    return x, none


def _window(weight: Tensor, stride: Ints, dilation: Ints) -> dict[str, Any]:
    require((rank := weight.ndim - 2) in (1, 2), "that is neither 1-D nor 2-D")
    require(None not in weight.shape, "with weights of a free size")
    return {
        "kernel_size": pair(weight.shape[2:], 1),
        "stride": _pair(stride, rank, 1),
        "dilation": _pair(dilation, rank, 1),
    }


@rule("conv1d", "conv2d", "conv1d.padding", "conv2d.padding")
def conv(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    window, rank = _window(weight, stride, dilation), weight.ndim - 2
    if padding == "same":
        reaches = [(k - 1) * d for k, d in zip(window["kernel_size"], window["dilation"])]
        pads = [(n // 2, n - n // 2) for n in reaches]
    else:
        pads = [(n, n) for n in _pair(0 if padding == "valid" else padding, rank, 0)]  # type: ignore[arg-type]
    x, border = _without_zero_border(x, rank)
    window["padding"] = [(a + c, b + d) for (a, b), (c, d) in zip(pads, border)]
    filters, channels = weight.shape[0], weight.shape[1] * groups
    layer = convolution_layer(channels, filters, groups, use_bias=bias is not None, **window)
    apply = functools.partial(call.apply, layer, weight=weight, bias=bias)
    return on_images(x, rank, lambda images: apply(pinned(images, channels)))


@rule("conv_transpose1d", "conv_transpose2d.input")
def conv_transpose(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    extra: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    window, rank = _window(weight, stride, dilation), weight.ndim - 2
    window |= {"padding": _pair(padding, rank, 0), "output_padding": _pair(extra, rank, 0)}

    def convolved(images: Tensor) -> Tensor:
        images = pinned(images, weight.shape[0])
        if groups == 1:
            layer = layers.Conv2DTranspose(weight.shape[1], use_bias=bias is not None, **window)
            return call.apply(layer, images, weight=weight, bias=bias)
        kernel = F.reshape(weight, (*weight.shape[:2], *window.pop("kernel_size")))
        kernel = F.permute_dims(kernel, (2, 3, 1, 0))
        return F.conv2d_transpose(images, kernel, bias, groups=groups, **window)

    return on_images(x, rank, convolved)


@rule("convolution")
def convolution(
    call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    stride, padding, dilation, is_transposed, extra, groups = settings
    if is_transposed:
        return conv_transpose(call, x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(call, x, weight, bias, stride, padding, dilation, groups)


def _pooled(
    call: Call, x: Tensor, kind: Any, size: Ints, stride: Ints, padding: Ints, **more: Any
) -> Tensor:
    rank = int(call.name[-2])
    window = {"stride": _pair(stride or size, rank, 1), "padding": _pair(padding, rank, 0)}
    return on_images(x, rank, kind(_pair(size, rank, 1), **window, **more))


@rule("max_pool1d", "max_pool2d")
def max_pool(
    call: Call, x: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Tensor:
    require(_pair(dilation, 2, 1) == (1, 1), "with a dilation")
    return _pooled(call, x, layers.MaxPool2D, size, stride, padding, ceil_mode=bool(ceil_mode))


@rule("avg_pool1d", "avg_pool2d")
def avg_pool(
    call: Call,
    x: Tensor,
    size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    require(divisor is None, "with divisor_override")
    more = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(counts_padding)}
    return _pooled(call, x, layers.AvgPool2D, size, stride, padding, **more)


def _adaptively(x: Tensor, counts: Ints, pool: Any) -> Tensor:
    """Pools windows of equal sizes at once, and others one by one along each axis."""
    rank, sizes = len(counts), x.shape[x.ndim - len(counts) :]
    require(None not in sizes and is_fixed(counts), "of a free size")
    if not any(size % count for size, count in zip(sizes, counts)):
        return on_images(x, rank, pool(pair([n // m for n, m in zip(sizes, counts)], 1)))

    def by_windows(images: Tensor) -> Tensor:
        for axis, count in ((2, pair(counts, 1)[1]), (1, pair(counts, 1)[0])):
            size, pooled = images.shape[axis], []
            for i in range(count):
                start, stop = i * size // count, -(-(i + 1) * size // count)
                window = (1, stop - start) if axis == 2 else (stop - start, 1)
                pooled.append(pool(window)(images[part(axis, start, stop)]))
            images = F.concat(pooled, axis)
        return images

    return on_images(x, rank, by_windows)


@rule("adaptive_avg_pool1d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_avg_pool(call: Call, x: Tensor, output_size: Ints) -> Tensor:
    rank = int(call.name[-2])
    counts = call.sizes[-rank:]
    if all(count == 1 for count in counts):
        return F.mean(x, tuple(range(x.ndim - rank, x.ndim)), keepdims=True)
    return _adaptively(x, counts, layers.AvgPool2D)


@rule("adaptive_max_pool1d", "adaptive_max_pool2d")
def adaptive_max_pool(call: Call, x: Tensor, output_size: Ints) -> list[Any]:
    rank = int(call.name[-2])
    if all(count == 1 for count in call.sizes[-rank:]):
        y = on_images(x, rank, layers.GlobalMaxPool2D(keepdims=True))
    else:
        y = _adaptively(x, call.sizes[-rank:], layers.MaxPool2D)
    return [y, Refused("giving its indices")]
