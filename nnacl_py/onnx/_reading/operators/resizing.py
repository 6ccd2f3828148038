"""Resize: by our kernel where that does the same, and else as lookups along one axis at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .... import functional as F
from ...._graph.sizes import Dim, is_fixed
from ...._graph.tensor import FLOAT, INT, Tensor
from ...._operations.resizing import nearest_places
from ..node import Node
from ..values import Value, along, axis_in, moved, numbers, require

PROBE = 3  # pixels, which stand for a free axis
ROUNDINGS = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
}


class Stretch(NamedTuple):
    size: Dim
    length: Dim
    scale: Any
    is_exact: bool  # whether the scale is length / size


def _coordinates(node: Node) -> str:
    return node.get("coordinate_transformation_mode", "half_pixel")


def _sources(node: Node, size: Dim, length: Dim, scale: Any) -> Value:
    """Where in the input each place of the result lies."""
    do, mode = node.do, _coordinates(node)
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


def _nearest(node: Node, sources: Value) -> Value:
    function, offset = ROUNDINGS[node.get("nearest_mode", "round_prefer_floor")]
    return node.do(function, sources + offset)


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
        return at(_nearest(node, sources))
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


def _suits_the_kernel(node: Node, stretch: Stretch) -> bool:
    size, length, scale, is_exact = stretch
    mode, coordinates = node.get("mode", "nearest"), _coordinates(node)
    if size == 0 or length == 0:
        return False
    if mode == "linear":
        is_centred = coordinates == "half_pixel" or (
            coordinates == "pytorch_half_pixel" and not length <= 1
        )
        return coordinates == "align_corners" or (is_centred and is_exact)
    if mode != "nearest":
        return False
    if not is_fixed([size, length]):
        if not (is_fixed([scale]) and is_exact) or coordinates == "align_corners":
            return False
        size, length = PROBE, PROBE * int(scale)  # a whole factor treats all pixels alike
    places = np.clip(_nearest(node, _sources(node, size, length, scale)), 0, size - 1)
    return np.array_equal(places, nearest_places(size, length))


def _by_the_kernel(node: Node, x: Tensor, stretches: dict[int, Stretch]) -> Tensor:
    channels = 1 if stretches.keys() <= {2, 3} else 3
    size = [
        stretches[axis].length if axis in stretches else F.size(x, axis)
        for axis in {1: (2, 3), 3: (1, 2)}[channels]
    ]
    is_linear = node.get("mode") == "linear"
    y = F.resize(
        moved(x, channels, -1),
        size,
        interpolation="bilinear" if is_linear else "nearest",
        align_corners=is_linear and _coordinates(node) == "align_corners",
    )
    return moved(y, -1, channels)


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
    stretches = {}
    for axis, given in zip(axes, lengths or numbers(scales, "scales"), strict=True):
        size = node.sizes(x)[axis]
        if given == (size if lengths else 1):
            continue
        if lengths:
            stretches[axis] = Stretch(size, given, given / size, True)
        elif is_fixed([size, given]):
            length = int(np.float32(size) * np.float32(given))
            stretches[axis] = Stretch(
                size, length, given, math.isclose(size * given, length, rel_tol=1e-7)
            )
        else:
            require(is_fixed([given]), "by a scale that depends on a free size")
            above, below = given.as_integer_ratio()
            stretches[axis] = Stretch(size, size * above // below, given, below == 1)
    of_images = x.ndim == 4 and (stretches.keys() <= {2, 3} or stretches.keys() <= {1, 2})
    is_ordinary = stretches and of_images and x.dtype == FLOAT and not node.batch.axes(x._sizes[1:])
    if is_ordinary and all(_suits_the_kernel(node, stretch) for stretch in stretches.values()):
        return _by_the_kernel(node, x, stretches)
    for axis, (_, length, scale, _) in stretches.items():
        x = _resized(node, x, axis, length, scale)
    return x


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": resize}
