"""Layers that only move values."""

import itertools
import math
from collections.abc import Sequence

from .. import _checks
from .._checks import Shape
from .._engine.node import Call, Gradients, Lowered, Upstream
from .._engine.tape import Slot, Tape
from .._window import IntOrPair, checked_pads
from ._activation import channel_matrix
from ._builtin import BuiltinLayer


class View(BuiltinLayer):
    def _lower(self, tape: Tape, call: Call) -> Lowered:
        return call.x, lambda up: [up.dy]


class Flatten(View):
    """Joins all axes after the batch, in HWC order."""

    def _output_shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], math.prod(shapes[0][1:]))


class Reshape(View):
    """Gives each row a new ``shape``, which leaves out the batch axis. One size may be -1."""

    def __init__(self, shape: int | Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        sizes = tuple(shape) if _checks.is_sequence(shape) else (shape,)  # type: ignore[arg-type]
        self.shape = tuple(
            _checks.integer("shape", size, -1, _checks.MAX_ELEMENTS) for size in sizes
        )
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(f"shape may hold no 0 and at most one -1, not {self.shape}")

    def _output_shape(self, *shapes: Shape) -> Shape:
        size = math.prod(shapes[0][1:])
        shape = tuple(size // -math.prod(self.shape) if n == -1 else n for n in self.shape)
        if math.prod(shape) != size:
            raise ValueError(f"shape does not fit rows of shape {shapes[0][1:]}")
        return (shapes[0][0], *shape)


class Pad(BuiltinLayer):
    """Borders images with zeros: an integer, ``(h, w)`` or ``((top, bottom), (left, right))``."""

    def __init__(self, padding: int | Sequence[IntOrPair], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding = checked_pads(padding)

    def _output_shape(self, *shapes: Shape) -> Shape:
        _checks.image_shape("the input", shapes[0])
        batch, height, width, channels = shapes[0]
        return (batch, height + sum(self.padding[0]), width + sum(self.padding[1]), channels)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        batch, height, width, channels = call.shape
        window, whole = (batch, height, width * channels), (height, width * channels, 0, 0)
        (top, _), (left, _) = self.padding
        inner = (call.output_shape[1], call.output_shape[2] * channels, top, left * channels)
        y = tape.compute("zero", (math.prod(call.output_shape),), [], call.output_shape)
        tape.emit("copy_window", (*window, *whole, *inner), [call.x, y])
        return y, lambda up: [
            tape.compute("copy_window", (*window, *inner, *whole), [up.dy], call.shape)
        ]


class Concatenate(BuiltinLayer):
    """Joins its inputs along the last axis."""

    _inputs = (1, math.inf)

    def _output_shape(self, *shapes: Shape) -> Shape:
        if any(shape[:-1] != shapes[0][:-1] for shape in shapes):
            raise ValueError(
                f"the inputs may differ in their last axis only, but are {list(shapes)}"
            )
        return (*shapes[0][:-1], sum(channel_matrix(shape)[1] for shape in shapes))

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        rows, total = channel_matrix(call.output_shape)
        widths = [shape[-1] for shape in call.input_shapes]
        parts = [
            ((1, rows, width), (rows, width, 0, 0), (rows, total, 0, left))
            for width, left in zip(widths, itertools.accumulate(widths, initial=0))
        ]
        y = Slot(call.output_shape)
        for x, (window, whole, inner) in zip(call.inputs, parts):
            tape.emit("copy_window", (*window, *whole, *inner), [x, y])

        def backward(up: Upstream) -> Gradients:
            return [
                tape.compute("copy_window", (*window, *inner, *whole), [up.dy], window)
                if wanted
                else None
                for wanted, (window, whole, inner) in zip(up.wanted, parts)
            ]

        return y, backward
