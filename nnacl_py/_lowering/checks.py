"""Layers that fail when an imported model runs on what its source would have treated otherwise."""

import numpy as np

from .. import functional as F
from .._graph.sizes import Dim
from .._graph.tensor import INT, Tensor
from ..layers._composed import Layer

NO_INDEX = 2**31 - 1  # the error for this one speaks of a value, and not of an axis


class RangeCheck(Layer):
    """Gives its first input, unless any of the second is true. The error then has its name."""

    def call(self, x: Tensor, is_wild: Tensor) -> Tensor:  # type: ignore[override]
        return x + F.take(np.zeros(1, INT), F.astype(is_wild, INT) * NO_INDEX, 0)


def has_wrapped(y: Tensor, in_floats: Tensor) -> Tensor:
    """Tests for overflow, which is off by 2**32 or more, where floats are off by far less."""
    return abs(in_floats - y) > 2.0**30


def is_beyond_int32(x: Tensor) -> Tensor:
    return (x >= 2.0**31) | (x < -(2.0**31))


class FixedRows(Layer):
    """Gives its input, unless that has another number of rows. The error then has its name."""

    def __init__(self, rows: Dim, *, name: str) -> None:
        super().__init__(name=name)
        self.rows = rows

    def call(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return F.reshape(F.reshape(x, (self.rows, *x.sizes[1:])), x.sizes)
