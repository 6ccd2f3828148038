"""Nearest and bilinear resizing of images."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor, Type


def checked_interpolation(interpolation: Any) -> str:
    if not (isinstance(interpolation, str) and interpolation in ("nearest", "bilinear")):
        raise ValueError(f"interpolation must be 'nearest' or 'bilinear', not {interpolation!r}")
    return interpolation


def nearest_places(size: int, length: int) -> Array:
    """Returns the places that the kernel reads, on an axis resized from ``size`` to ``length``."""
    if length % size == 0:
        return np.arange(length) // (length // size)
    places = np.arange(length, dtype=np.float32) * (np.float32(size) / np.float32(length))
    return np.minimum(places.astype(np.int64), size - 1)


class _Pass(Op):
    input_shape: Sizes
    size: Sizes
    bilinear: bool
    align_corners: bool

    def arguments(self, node: Node) -> dict[str, Any]:
        names = ("batch", "in_h", "in_w", "channels", "out_h", "out_w", "bilinear", "align_corners")
        return dict(zip(names, (*self.input_shape, *self.size, self.bilinear, self.align_corners)))


class Resize(_Pass):
    kernel = "resize"

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type((self.input_shape[0], *self.size, self.input_shape[3]))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": ResizeGrad(**vars(self))(dy=dy)}


class ResizeGrad(_Pass):
    kernel = "resize_grad"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.input_shape)}


def resize(x: Tensor, size: Sizes, interpolation: str, align_corners: bool = False) -> Tensor:
    checks.image_shape("the input", x.sizes)
    if any(extent == 0 for extent in x.sizes[1:3]):
        raise ValueError(f"the input of shape {x.sizes} has no pixels")
    return Resize(x.sizes, size, interpolation == "bilinear", align_corners)(x=x)
