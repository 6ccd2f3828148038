"""Layers that only move values."""

import math
from collections.abc import Sequence

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import quotient, volume
from .._graph.tensor import Tensor
from .._operations.elementwise import promoted
from .._operations.shaping import concat, pad, reshape
from .._operations.window import IntOrPair, checked_pads
from ._activation import channels
from ._builtin import Arrays, BuiltinLayer


class View(BuiltinLayer):
    _takes_any_type = True


class Flatten(View):
    """Joins all axes after the batch, in HWC order."""

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        rows, *others = inputs[0]._sizes
        return reshape(inputs[0], (rows, volume(others)))


class Reshape(View):
    """Gives each row a new ``shape``, which leaves out the batch axis. One size may be -1."""

    def __init__(self, shape: int | Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        sizes = tuple(shape) if checks.is_sequence(shape) else (shape,)  # type: ignore[arg-type]
        self.shape = tuple(checks.integer("shape", size, -1, checks.MAX_ELEMENTS) for size in sizes)
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(f"shape may hold no 0 and at most one -1, not {self.shape}")

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        checks.shape("shape", [1] * len(self.shape), batched=False)  # before they are multiplied
        rows, *others = inputs[0]._sizes
        times, rest = quotient(tuple(others), tuple(map(abs, self.shape)))
        if rest != 0 or (-1 not in self.shape and times != 1):
            raise ValueError(f"shape does not fit rows of shape {tuple(others)}")
        return reshape(inputs[0], (rows, *[times if n == -1 else n for n in self.shape]))


class Pad(BuiltinLayer):
    """Borders images with zeros: an integer, ``(h, w)`` or ``((top, bottom), (left, right))``."""

    def __init__(self, padding: int | Sequence[IntOrPair], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding = checked_pads(padding)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        checks.image_shape("the input", inputs[0]._sizes)
        return pad(inputs[0], ((0, 0), *self.padding, (0, 0)))


class Concatenate(BuiltinLayer):
    """Joins its inputs along the last axis."""

    _inputs = (1, math.inf)
    _takes_any_type = True

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        channels(inputs[0]._sizes)
        return concat(promoted(inputs), inputs[0].ndim - 1)
