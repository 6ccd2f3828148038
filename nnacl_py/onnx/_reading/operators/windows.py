"""Convolutions and pools. Our layers take NHWC images, so each is wrapped in transposes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .... import functional as F
from .... import layers
from ...._graph.sizes import is_fixed
from ...._graph.tensor import Tensor
from ...._lowering.values import permuted, pinned, require
from ...._lowering.windows import as_images, convolution_layer, like, pair
from ...._operations.window import window_axes
from ..node import Node
from ..values import Value, as_tensor, constant

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _as_images(node: Node, x: Tensor) -> Tensor:
    images = as_images(x)
    node.steps_along(x, *range(1, x.ndim))
    return images


def _stated_pads(node: Node) -> Any:
    pads = node.get("pads", [])
    require(
        node.choice("auto_pad", *AUTO_PADS) == "NOTSET" or not any(pads), "with pads and auto_pad"
    )
    return tuple(zip(pair(pads[: len(pads) // 2], 0), pair(pads[len(pads) // 2 :], 0)))


def _padding(node: Node, images: Tensor, kernel: Sequence[int]) -> Any:
    stated, mode = _stated_pads(node), node.get("auto_pad")
    if mode != "SAME_LOWER":
        return "same" if mode == "SAME_UPPER" else stated
    stride, dilation = (pair(node.get(name, []), 1) for name in ("strides", "dilations"))
    axes = window_axes(images.sizes, pair(kernel, 1), stride, dilation, "same")
    pads = tuple((axis.after, axis.before) for axis in axes)
    require(all(map(is_fixed, pads)), "SAME_LOWER with a stride along a free axis")
    return pads


def _settings(node: Node) -> dict[str, Any]:
    return {
        "stride": pair(node.get("strides", []), 1),
        "dilation": pair(node.get("dilations", []), 1),
    }


def _kernel(node: Node, w: Value) -> Value:
    """Returns the weight in our layout."""
    require(None not in w.shape, "with weights of a free size")
    node.choice("kernel_shape", list(w.shape[2:]))
    w = w if w.ndim == 4 else w[:, :, None]
    return permuted(w, (2, 3, 1, 0)) if isinstance(w, Tensor) else constant(w).transpose(2, 3, 1, 0)


def _convolved(
    node: Node, images: Tensor, w: Value, make_layer: Any, function: Callable[..., Tensor]
) -> Tensor:
    """By a layer, if there is one, that owns as many of the node's weights as it can."""
    has_bias = make_layer and node.input_name(2) and node.suits_layer(1, 2)
    if make_layer and node.suits_layer(1):
        weights = {"weight": (node.input_name(1), w)}
        if has_bias:
            weights["bias"] = node.input_name(2), node.inputs[2]
        layer = make_layer(use_bias=bool(has_bias), name=node.name())
        y = node.equipped(layer, images, **weights)(images)
    else:
        y = function(images, _kernel(node, as_tensor(node.weight(1))))
    return y if has_bias or not node.input_name(2) else node.do("add", y, node.weight(2))


def conv(node: Node, x: Tensor, w: Value, bias: Value | None = None) -> Tensor:
    images, groups, w = _as_images(node, x), node.get("group", 1), _kernel(node, w)
    *kernel, depth, filters = w.shape
    images = pinned(images, depth * groups)
    settings = _settings(node) | {"padding": _padding(node, images, kernel)}
    make_layer = functools.partial(
        convolution_layer, images.shape[-1], filters, groups, kernel_size=kernel, **settings
    )
    function = functools.partial(F.conv2d, groups=groups, **settings)
    return like(_convolved(node, images, w, make_layer, function), x)


def _transposed_padding(
    node: Node, images: Tensor, kernel: Sequence[int], settings: dict[str, Any]
) -> tuple[Any, Sequence[int]]:
    """The padding and the output padding."""
    extra, mode = pair(node.get("output_padding", []), 0), node.get("auto_pad")
    stated, wanted = _stated_pads(node), node.get("output_shape")
    if wanted is None and mode not in ("SAME_UPPER", "SAME_LOWER"):
        return stated, extra
    if wanted is None and mode == "SAME_UPPER" and not any(extra):
        return "same", extra
    pads, extras = [], []
    for i, (stride, dilation) in enumerate(zip(settings["stride"], settings["dilation"])):
        total = extra[i] + (kernel[i] - 1) * dilation + 1 - stride
        if wanted is not None:
            total += images.sizes[1 + i] * stride - pair(wanted[2 - node.inputs[0].ndim :], 1)[i]
        require(is_fixed([total]), "with output_shape along a free axis")
        small, large = max(total, 0) // 2, (max(total, 0) + 1) // 2
        pads.append((small, large) if mode == "SAME_UPPER" else (large, small))
        extras.append(extra[i] - min(total, 0))
    return pads, extras


def conv_transpose(node: Node, x: Tensor, w: Value, bias: Value | None = None) -> Tensor:
    images, w, settings = _as_images(node, x), _kernel(node, w), _settings(node)
    (*kernel, filters, depth), groups = w.shape, node.get("group", 1)
    padding, extra = _transposed_padding(node, images, kernel, settings)
    settings |= {"padding": padding, "output_padding": extra}
    make_layer = groups == 1 and functools.partial(
        layers.Conv2DTranspose, filters, kernel, **settings
    )
    function = functools.partial(F.conv2d_transpose, groups=groups, **settings)
    return like(_convolved(node, pinned(images, depth), w, make_layer, function), x)


def pool(node: Node, x: Tensor) -> Tensor:
    require(set(node.get("dilations", [1])) == {1}, "with dilations")
    node.ignore("storage_order")  # which is for the indices, an output that we refuse
    images, size = _as_images(node, x), pair(node.get("kernel_shape", x.shape[2:]), 1)
    rounds_up = node.choice("ceil_mode", 0, 1)
    # The specification and the runtimes disagree about that.
    require(not (rounds_up and node.get("auto_pad") == "VALID"), "with ceil_mode and auto_pad")
    settings = {
        "stride": pair(node.get("strides", []), 1),
        "padding": _padding(node, images, size),
        "ceil_mode": rounds_up,
        "name": node.name(),
    }
    if node.operator != "AveragePool":
        return like(layers.MaxPool2D(size, **settings)(images), x)
    counts_padding = node.choice("count_include_pad", 0, 1)
    return like(layers.AvgPool2D(size, count_include_pad=counts_padding, **settings)(images), x)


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
