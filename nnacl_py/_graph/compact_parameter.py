"""Frozen matrices that are held in fewer bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.arrays import Array, allocate
from .tensor import INT, Parameter, Type

STORAGES: dict[str, np.dtype[Any]] = {"bfloat16": np.dtype(np.uint16), "int8": np.dtype(np.int8)}
LARGEST_INT8 = 127
BLOCK_VALUES = 1 << 17  # are converted at a time, so that no temporary is as large as the matrix


def bfloat16_bits(values: Array) -> Array:
    """Rounds floats to the bits of the nearest bfloat16, ties to even. NaN stays NaN."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = np.where(np.isnan(values), bits | 0x400000, bits + (0x7FFF + (bits >> 16 & 1)))
    return (rounded >> 16).astype(np.uint16)


def _blocks(shape: tuple[int, ...]) -> list[slice]:
    rows = max(BLOCK_VALUES // shape[1], 1)
    return [slice(start, start + rows) for start in range(0, shape[0], rows)]


def _widened(elements: Array, scales: Array | None) -> Array:
    if scales is None:
        return np.left_shift(elements, 16, dtype=np.uint32).view(np.float32)
    return np.multiply(elements, scales, dtype=np.float32)


class CompactParameter(Parameter):
    """Holds a frozen matrix in fewer bits.

    ``elements`` are the bits of bfloat16 values, or int8 values that ``scales`` multiply.

    ``scales`` has the shape ``(rows, 1)`` or ``(1, columns)``. It has no ``array`` or ``grad``.
    """

    def __init__(self, elements: Array, scales: Array | None = None) -> None:
        self.type = Type(elements.shape)
        self.storage = "bfloat16" if scales is None else "int8"
        self.words = allocate((-(-elements.size * STORAGES[self.storage].itemsize // 4),)).view(INT)
        flat = self.words.view(STORAGES[self.storage])[: elements.size]
        self.elements = flat.reshape(elements.shape)
        self.elements[...] = elements
        self.scales = None if scales is None else np.array(scales, np.float32)

    @classmethod
    def rounded(cls, values: Array, storage: str, channel_axis: int) -> "CompactParameter":
        """Rounds a matrix of floats.

        An int8 matrix has a scale for each place along ``channel_axis``.
        """
        scales = None
        if storage == "int8":
            across: dict[str, Any] = {"axis": 1 - channel_axis, "keepdims": True}
            scales = np.maximum(values.max(**across), -values.min(**across)) / LARGEST_INT8
            if not np.isfinite(scales).all():
                raise ValueError("int8 cannot hold a weight that is NaN or infinite")
        parameter = cls(np.broadcast_to(np.zeros((), STORAGES[storage]), values.shape), scales)
        for rows in _blocks(values.shape):
            if scales is None:
                parameter.elements[rows] = bfloat16_bits(values[rows])
            else:
                own = scales[rows] if channel_axis == 0 else scales
                steps = np.rint(values[rows] / np.where(own == 0, 1, own))
                parameter.elements[rows] = steps.clip(-LARGEST_INT8, LARGEST_INT8)
        return parameter

    @property
    def value(self) -> Array:
        """Returns a float32 copy, to which writing would be in vain."""
        values = _widened(self.elements, self.scales)
        values.flags.writeable = False
        return values

    def blocks(self, axes: tuple[int, ...]) -> Iterator[Array]:
        """Gives ``value.transpose(axes)`` a few rows at a time."""
        elements, scales = self.elements.transpose(axes), self.scales
        if scales is not None:
            scales = np.broadcast_to(scales.transpose(axes), elements.shape)
        for rows in _blocks(elements.shape):
            yield _widened(elements[rows], None if scales is None else scales[rows])

    def __getstate__(self) -> dict[str, Any]:
        return {"elements": self.elements, "scales": self.scales}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CompactParameter.__init__(self, **state)
