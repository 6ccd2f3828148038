"""Elementwise arithmetic on two inputs, which broadcast as in NumPy."""

import itertools

from .._checks import Shape
from .._engine import broadcast
from .._engine.broadcast import ADD, DIVIDE, MULTIPLY, SUBTRACT, Operand
from .._engine.node import Call, Gradients, Lowered, Upstream
from .._engine.tape import Buffer, Tape
from ._builtin import BuiltinLayer


class Arithmetic(BuiltinLayer):
    _inputs = (2, 2)
    _takes_clamp = True
    _kind: int

    def _output_shape(self, *shapes: Shape) -> Shape:
        pairs = list(itertools.zip_longest(*map(reversed, shapes), fillvalue=1))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"the shapes {shapes[0]} and {shapes[1]} do not broadcast")
        return tuple(b if a == 1 else a for a, b in reversed(pairs))

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        shape = call.output_shape
        a, b = operands = list(zip(call.inputs, call.input_shapes))
        y = broadcast.binary(tape, self._kind, a, b, shape, call.clamp)

        def times(kind: int, gradient: Buffer, operand: Operand) -> Buffer:
            return broadcast.binary(tape, kind, (gradient, shape), operand, shape)

        def gradient(index: int, dy: Buffer) -> Buffer:
            if self._kind == MULTIPLY:
                dy = times(MULTIPLY, dy, operands[1 - index])
            elif self._kind == DIVIDE:
                dy = times(DIVIDE, dy, b)
                if index == 1:
                    dy = times(DIVIDE, times(MULTIPLY, dy, a), b)
            own = call.input_shapes[index]
            dx = broadcast.sum_to(tape, dy, shape, own)
            negative = index == 1 and self._kind in (SUBTRACT, DIVIDE)
            return broadcast.scale(tape, (dx, own), -1, own) if negative else dx

        def backward(up: Upstream) -> Gradients:
            return [gradient(i, up.dy) if wanted else None for i, wanted in enumerate(up.wanted)]

        return y, backward


class Add(Arithmetic):
    """``a + b``."""

    _kind = ADD
    _is_sum = True


class Subtract(Arithmetic):
    """``a - b``."""

    _kind = SUBTRACT


class Multiply(Arithmetic):
    """``a * b``."""

    _kind = MULTIPLY


class Divide(Arithmetic):
    """``a / b``."""

    _kind = DIVIDE
