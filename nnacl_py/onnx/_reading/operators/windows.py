"""Convolutions and pools. Our layers take NHWC images, so each is wrapped in transposes."""

from collections.abc import Callable, Sequence
from typing import Any

from .... import functional as F
from .... import layers
from ...._graph.sizes import is_fixed
from ...._graph.tensor import Tensor
from ...._operations.window import window_axes
from ..node import Node
from ..values import Value, constant, moved, pinned, require


def _as_images(node: Node, x: Tensor) -> Tensor:
    """A signal is an image of one row."""
    require(x.ndim in (3, 4), "neither 1-D nor 2-D")
    node.works_along(x, *range(1, x.ndim))
    x = moved(x, 1, -1)
    return x if x.ndim == 4 else F.reshape(x, (x._sizes[0], 1, *x._sizes[1:]))


def _like(y: Tensor, x: Tensor) -> Tensor:
    return moved(y if x.ndim == 4 else F.reshape(y, (y._sizes[0], *y._sizes[2:])), -1, 1)


def _pair(values: Sequence[int], fill: int) -> tuple[int, int]:
    *_, h, w = (fill, fill, *values)
    return h, w


def _stated_pads(node: Node) -> Any:
    pads = node.get("pads", [])
    return tuple(zip(_pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)))


def _padding(node: Node, images: Tensor, kernel: Sequence[int]) -> Any:
    mode = node.get("auto_pad")
    if mode != "SAME_LOWER":
        return "same" if mode == "SAME_UPPER" else _stated_pads(node)
    stride, dilation = (_pair(node.get(name, []), 1) for name in ("strides", "dilations"))
    axes = window_axes(images._sizes, _pair(kernel, 1), stride, dilation, "same")
    pads = tuple((axis.after, axis.before) for axis in axes)
    require(all(map(is_fixed, pads)), "SAME_LOWER with a stride along a free axis")
    return pads


def _settings(node: Node, bias: Value | None) -> dict[str, Any]:
    return {
        "stride": _pair(node.get("strides", []), 1),
        "dilation": _pair(node.get("dilations", []), 1),
        "use_bias": bias is not None,
        "name": node.name(),
    }


def _weights(w: Value, bias: Value | None) -> dict[str, Any]:
    w = constant(w)
    w = (w if w.ndim == 4 else w[:, :, None]).transpose(2, 3, 1, 0)
    return {"weight": w, "bias": None if bias is None else constant(bias)}


def conv(node: Node, x: Tensor, w: Value, bias: Value | None = None) -> Tensor:
    images, groups, weights = _as_images(node, x), node.get("group", 1), _weights(w, bias)
    *kernel, depth, filters = weights["weight"].shape
    images = pinned(images, depth * groups)
    settings = _settings(node, bias) | {"padding": _padding(node, images, kernel)}
    layer: Any
    if 1 < groups == images.shape[-1]:
        layer = layers.DepthwiseConv2D(kernel, depth_multiplier=filters // groups, **settings)
    else:
        layer = layers.Conv2D(filters, kernel, groups=groups, **settings)
    return _like(node.connect(layer, images, **weights), x)


def _transposed_padding(
    node: Node, images: Tensor, kernel: Sequence[int], settings: dict[str, Any]
) -> tuple[Any, Sequence[int]]:
    """The padding and the output padding."""
    extra, mode = _pair(node.get("output_padding", []), 0), node.get("auto_pad")
    wanted = node.get("output_shape")
    if wanted is None and mode not in ("SAME_UPPER", "SAME_LOWER"):
        return _stated_pads(node), extra
    if wanted is None and mode == "SAME_UPPER" and not any(extra):
        return "same", extra
    pads, extras = [], []
    for i, (stride, dilation) in enumerate(zip(settings["stride"], settings["dilation"])):
        total = extra[i] + (kernel[i] - 1) * dilation + 1 - stride
        if wanted is not None:
            total += images._sizes[1 + i] * stride - _pair(wanted, 1)[i]
        require(is_fixed([total]), "with output_shape along a free axis")
        small, large = max(total, 0) // 2, (max(total, 0) + 1) // 2
        pads.append((small, large) if mode == "SAME_UPPER" else (large, small))
        extras.append(extra[i] - min(total, 0))
    return pads, extras


def conv_transpose(node: Node, x: Tensor, w: Value, bias: Value | None = None) -> Tensor:
    images, weights, settings = _as_images(node, x), _weights(w, bias), _settings(node, bias)
    require(node.get("group", 1) == 1, "with groups")
    *kernel, filters, depth = weights["weight"].shape
    padding, extra = _transposed_padding(node, images, kernel, settings)
    layer = layers.Conv2DTranspose(
        filters, kernel, padding=padding, output_padding=extra, **settings
    )
    return _like(node.connect(layer, pinned(images, depth), **weights), x)


def pool(node: Node, x: Tensor) -> Tensor:
    require(set(node.get("dilations", [1])) == {1}, "with dilation")
    images, size = _as_images(node, x), _pair(node.get("kernel_shape", x.shape[2:]), 1)
    settings = {
        "stride": _pair(node.get("strides", []), 1),
        "padding": _padding(node, images, size),
        "ceil_mode": node.get("ceil_mode", 0),
        "name": node.name(),
    }
    if node.operator != "AveragePool":
        return _like(layers.MaxPool2D(size, **settings)(images), x)
    counts_padding = node.get("count_include_pad", 0)
    return _like(layers.AvgPool2D(size, count_include_pad=counts_padding, **settings)(images), x)


def global_max(node: Node, x: Tensor) -> Tensor:
    if x.ndim in (3, 4) and None not in x.shape[2:]:
        return pool(node, x)
    return F.max(x, tuple(range(2, x.ndim)), keepdims=True)


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("AveragePool", "MaxPool"), pool),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalMaxPool": global_max,
}
