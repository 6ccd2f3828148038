"""Tensors as values in the file, whose layout and type change only when a reader needs that.

So images stay NCHW from layer to layer, as runtimes like them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._graph.sizes import Dim, Sizes, is_fixed
from ..._graph.tensor import FLOAT, INT, Stored
from ..._operations.shaping import is_same_shape
from .nodes import Nodes
from .sizes import SizeWriter


def axis_order(rank: int, channels_first: bool) -> list[int]:
    """Returns our axis for each of the file's."""
    return [0, rank - 1, *range(1, rank - 1)] if channels_first and rank > 2 else [*range(rank)]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class Value(NamedTuple):
    name: str
    sizes: Sizes  # in our order
    dtype: np.dtype[Any] = FLOAT  # in the file, where booleans may be held as integers
    channels_first: bool = False

    @property
    def order(self) -> list[int]:
        return axis_order(len(self.sizes), self.channels_first)

    @property
    def file_sizes(self) -> Sizes:
        return tuple(self.sizes[axis] for axis in self.order)

    @property
    def number_type(self) -> np.dtype[Any]:
        """Few operators take booleans."""
        return FLOAT if self.dtype == FLOAT else INT

    def file_axis(self, axis: int) -> int:
        last = len(self.sizes) - 1
        return -1 if axis == last and not self.channels_first else self.order.index(axis)


class Weight(NamedTuple):
    array: Array  # held, since a parameter lends the same array only while that lives
    name: str
    order: Sequence[int] | None  # our axis for each of the file's, where those differ


class Builder(Nodes):
    """``weights`` has the model's arrays by their ``id``."""

    def __init__(self, weights: Mapping[int, Weight]) -> None:
        super().__init__()
        self.sizes = SizeWriter(self)
        self._weights = weights
        self._written_shapes: dict[str, Sizes] = {}

    def weight(self, array: Array, shape: Sizes | None = None) -> str:
        """Returns a weight in the file's layout.

        It has one initializer, in the shape that is asked for first.
        """
        _, name, order = self._weights[id(array)]
        array = array if order is None else array.transpose(order)
        shape = shape or array.shape
        if name not in self._written_shapes:
            self._written_shapes[name] = shape
            self.constant(array.reshape(shape), name=name)
        written = self._written_shapes[name]
        return name if written == shape else self.reshape(name, written, shape)

    def stored(self, tensor: Stored) -> Value:
        """Returns a weight or a constant, in our layout."""
        if id(tensor.value) not in self._weights:
            return Value(self.constant(tensor.value, tensor.dtype), *tensor.type)
        name, order = self.weight(tensor.value), self._weights[id(tensor.value)].order
        name = name if order is None else self.node("Transpose", name, perm=_inverse(order))
        return Value(name, *tensor.type)

    def read(self, x: Value, channels_first: bool = False, dtype: Any = None) -> str:
        name, wanted = x.name, axis_order(len(x.sizes), channels_first)
        if wanted != x.order:
            name = self.node("Transpose", name, perm=[x.order.index(axis) for axis in wanted])
        return name if dtype is None or dtype == x.dtype else self.cast(name, dtype)

    def reshape(self, x: str, old: Sizes, new: Sizes) -> str:
        kept = [
            not is_fixed([size]) and is_same_shape(old[axis : axis + 1], (size,))
            for axis, size in enumerate(new)
        ]
        if all(keeps or size > 0 for keeps, size in zip(kept, new)):
            shape = [0 if keeps else size for keeps, size in zip(kept, new)]
            return self.node("Reshape", x, self.sizes.vector(shape))
        return self.node("Reshape", x, self.sizes.vector(new), allowzero=1)

    def pad_images(self, x: str, pads: Sequence[Dim], *fill: str) -> str:
        """Pads images or signals whose channels come first.

        ``pads`` has those before, then those after.
        """
        before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        return self.node("Pad", x, self.sizes.vector([0, 0, *before, 0, 0, *after]), *fill)

    def filled(self, sizes: Sizes, value: float) -> str:
        return self.node("Expand", self.constant(value), self.sizes.vector(sizes))
