"""Convolutions and pools of channels-first tensors. Our layers take NHWC images."""

from collections.abc import Sequence
from typing import Any

from .. import functional as F
from .. import layers
from .._graph.tensor import FLOAT, Tensor
from ..layers._builtin import BuiltinLayer
from .values import moved, require


def as_images(x: Tensor) -> Tensor:
    """Moves the channels last. A signal becomes an image of one row."""
    require(x.ndim in (3, 4), "neither 1-D nor 2-D")
    require(x.dtype == FLOAT, "of integers")
    x = moved(x, 1, -1)
    return x if x.ndim == 4 else F.reshape(x, (x.sizes[0], 1, *x.sizes[1:]))


def like(images: Tensor, x: Tensor) -> Tensor:
    """Undoes for a result what :func:`as_images` did to x."""
    y = images if x.ndim == 4 else F.reshape(images, (images.sizes[0], *images.sizes[2:]))
    return moved(y, -1, 1)


def pair(values: Sequence[int], fill: int) -> tuple[int, int]:
    """Returns a setting for the height and the width, of which a signal has only the second."""
    *_, h, w = (fill, fill, *values)
    return h, w


def convolution_layer(channels: int, filters: int, groups: int, **settings: Any) -> BuiltinLayer:
    if 1 < groups == channels:
        return layers.DepthwiseConv2D(depth_multiplier=filters // groups, **settings)
    return layers.Conv2D(filters, groups=groups, **settings)
