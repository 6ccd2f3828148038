"""Resize: by our kernel where that does the same, and else as lookups along one axis at a time."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .... import functional as F
from ...._graph.sizes import Dim, is_fixed, larger, smaller
from ...._graph.tensor import FLOAT, INT, Tensor
from ...._lowering.values import along, axis_in, moved, require
from ...._operations.resizing import nearest_places
from ..node import Node
from ..values import Value, numbers

PROBE = 3  # pixels, which stand for a free axis
LONGEST_AXIS = 1 << 16  # up to which a free axis is scaled exactly as a fixed one is
COORDINATES = (
    "half_pixel",
    *("pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"),
)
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
    return node.choice("coordinate_transformation_mode", *COORDINATES)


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


def _scaled(size: Dim, scale: float) -> Dim:
    """Returns ``floor(size * scale)``, where the product is a float32, as in the runtimes.

    So 20 times 0.7 is 14, though that float is a little less than 0.7. Free sizes have only
    integer arithmetic, in which the rounding adds up to half of the product's last place.
    """
    if is_fixed([size]):
        return int(np.float32(size) * np.float32(scale))
    # Within this distance, the product rounds to any whole number that the fraction gives.
    meant = Fraction(scale).limit_denominator(100)
    if abs(meant - Fraction(scale)) <= meant / 2**25:
        return size * meant.numerator // meant.denominator
    (above, below), slack, half_place = scale.as_integer_ratio(), 0, 1
    while (least := -(-(half_place << 24) // above)) < LONGEST_AXIS:
        slack = larger(slack, smaller(size // least, 1) * half_place)
        half_place *= 2
    return (size * above + slack) // below


def resize(
    node: Node,
    x: Tensor,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Tensor:
    is_nearest = node.choice("mode", "nearest", "linear", "cubic") == "nearest"
    require(is_nearest or x.dtype == FLOAT, "of integers, other than to the nearest")
    _coordinates(node)
    node.choice("nearest_mode", *ROUNDINGS)
    node.choice("antialias", 0)
    node.choice("exclude_outside", 0)
    node.choice("keep_aspect_ratio_policy", "stretch")
    node.ignore("extrapolation_value")  # as roi is: both are for cropping, which we refuse
    node.get("cubic_coeff_a")  # which only cubic resizing has a use for
    axes = [axis_in(axis, x.ndim) for axis in node.get("axes", range(x.ndim))]
    lengths = [] if sizes is None else numbers(sizes, "sizes")
    stretches = {}
    for axis, given in zip(axes, lengths or numbers(scales, "scales"), strict=True):
        size = node.sizes(x)[axis]
        if given == (size if lengths else 1):
            continue
        if lengths:
            stretches[axis] = Stretch(size, given, given / size, True)
        else:
            require(is_fixed([given]), "by a scale that depends on a free size")
            if not 0 < given < LONGEST_AXIS:
                raise ValueError(f"it has the scale {given}")
            length = _scaled(size, given)
            is_exact = (
                math.isclose(size * given, length, rel_tol=1e-7)
                if is_fixed([size])
                else given == int(given)
            )
            stretches[axis] = Stretch(size, length, given, is_exact)
    of_images = x.ndim == 4 and (stretches.keys() <= {2, 3} or stretches.keys() <= {1, 2})
    is_ordinary = stretches and of_images and x.dtype == FLOAT and not node.batch.axes(x.sizes[1:])
    if is_ordinary and all(_suits_the_kernel(node, stretch) for stretch in stretches.values()):
        return _by_the_kernel(node, x, stretches)
    for axis, (_, length, scale, _) in stretches.items():
        x = _resized(node, x, axis, length, scale)
    return x


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": resize}
