"""Resizing. Where ONNX's rounding would find other nearest pixels than ours, it is two lookups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph.sizes import Dim, is_fixed, quotient
from ..._graph.tensor import FLOAT, Type
from ..._operations.resizing import nearest_places
from .builder import Builder, Value


def _whole_factor(size: Dim, length: Dim) -> int | None:
    factor, rest = quotient((length,), (size,))
    return factor if is_fixed((factor, rest)) and rest == 0 else None


def _rounds_alike(size: Dim, length: Dim) -> bool:
    if _whole_factor(size, length) or not is_fixed((size, length)):
        return bool(_whole_factor(size, length))
    places = np.arange(length, dtype=np.float32) / (np.float32(length) / np.float32(size))
    return np.array_equal(np.floor(places), nearest_places(size, length))


def _nearest_places(b: Builder, size: Dim, length: Dim) -> str:
    if is_fixed((size, length)):
        return b.constant(nearest_places(size, length), np.int64)

    def whole(number: Dim) -> str:
        return b.sizes.scalar(number, np.int64)

    # From a free zero, or a reader might fold what follows, at another precision.
    places = b.node("Range", whole(size * 0), whole(length), whole(1))
    scaled = b.node("Mul", b.cast(places, FLOAT), b.sizes.scalar(size / length, FLOAT))
    rounded = b.node("Min", b.cast(scaled, np.int64), whole(size - 1))
    exact = b.node("Div", b.node("Mul", places, whole(size)), whole(length))
    return b.node("Where", b.node("Equal", whole(length % size), whole(0)), exact, rounded)


def write_resize(b: Builder, op: Any, inputs: Mapping[str, Value], y: Type) -> Value:
    x = b.read(inputs["x"], channels_first=True)
    axes = list(zip(inputs["x"].sizes[1:3], op.size))
    if not (op.bilinear or all(_rounds_alike(*axis) for axis in axes)):
        for number, axis in enumerate(axes, 2):
            x = b.node("Gather", x, _nearest_places(b, *axis), axis=number)
        return Value(x, *y, channels_first=True)
    if all(factors := [_whole_factor(*axis) for axis in axes]):
        target = [b.constant([1, 1, *factors])]
    else:
        target = ["", b.sizes.vector((y.sizes[0], y.sizes[3], *op.size))]
    coordinates = "align_corners" if op.align_corners else "half_pixel"
    settings = (
        {"mode": "linear", "coordinate_transformation_mode": coordinates}
        if op.bilinear
        else {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    )
    return Value(b.node("Resize", x, "", *target, **settings), *y, channels_first=True)
