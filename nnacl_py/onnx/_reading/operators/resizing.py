"""Resize, as lookups along one axis after another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import functional as F
from ...._graph.sizes import Dim, is_fixed
from ...._graph.tensor import FLOAT, INT, Tensor
from ..node import Node
from ..values import Value, along, axis_in, numbers, require

ROUNDINGS = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
}


def _sources(node: Node, size: Dim, length: Dim, scale: Any) -> Value:
    """Where in the input each place of the result lies."""
    do, mode = node.do, node.get("coordinate_transformation_mode", "half_pixel")
    if is_fixed([size, length]):
        do.spend(8 * length)
        places: Value = np.arange(length, dtype=np.float32)
    else:
        places = F.astype(F.arange(length), FLOAT)
    if mode == "asymmetric":
        return places / scale
    if mode == "align_corners":
        return places * (size - 1) / (1 if length == 1 else length - 1)
    if mode == "tf_half_pixel_for_nn":
        return (places + 0.5) / scale
    require(mode in ("half_pixel", "pytorch_half_pixel"), f"with the coordinates {mode}")
    return places * 0 if mode != "half_pixel" and length == 1 else (places + 0.5) / scale - 0.5


def _cubic_weight(distance: Value, a: float, is_near: bool) -> Value:
    if is_near:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _resized(node: Node, x: Tensor, axis: int, length: Dim, scale: Any) -> Tensor:
    do, size, mode = node.do, F.size(x, axis), node.get("mode", "nearest")
    sources = _sources(node, size, length, scale)

    def at(places: Value) -> Tensor:
        inside = do("minimum", do("maximum", places, 0), size - 1)
        return F.take(
            x, F.astype(inside, INT) if isinstance(inside, Tensor) else inside.astype(INT), axis
        )

    if mode == "nearest":
        function, offset = ROUNDINGS[node.get("nearest_mode", "round_prefer_floor")]
        return at(do(function, sources + offset))
    below = do("floor", sources)
    past = do("reshape", sources - below, along(axis, x.ndim, length))
    if mode == "linear":
        return at(below) * (1 - past) + at(below + 1) * past
    a = node.get("cubic_coeff_a", -0.75)
    distances = {-1: past + 1, 0: past, 1: 1 - past, 2: 2 - past}
    first, *others = (
        at(below + i) * _cubic_weight(d, a, i in (0, 1)) for i, d in distances.items()
    )
    return sum(others, first)


def resize(
    node: Node,
    x: Tensor,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Tensor:
    require(
        not (node.get("antialias") or node.get("exclude_outside")),
        "with antialias or exclude_outside",
    )
    require(
        node.get("keep_aspect_ratio_policy", "stretch") == "stretch", "keeping the aspect ratio"
    )
    axes = [axis_in(axis, x.ndim) for axis in node.get("axes", range(x.ndim))]
    lengths = [] if sizes is None else numbers(sizes, "sizes")
    for axis, given in zip(axes, lengths or numbers(scales, "scales"), strict=True):
        size = node.sizes(x)[axis]
        if given == (size if lengths else 1):
            continue
        if lengths:
            length, scale = given, given / size
        elif is_fixed([size, given]):
            length, scale = int(np.float32(size) * np.float32(given)), given
        else:
            require(is_fixed([given]), "by a scale that depends on a free size")
            above, below = given.as_integer_ratio()
            length, scale = size * above // below, given
        x = _resized(node, x, axis, length, scale)
    return x


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": resize}
