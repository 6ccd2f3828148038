"""Broadcasting arithmetic, and the sums that are its gradient."""

import itertools
import math

import numpy as np

from .._activations import NO_CLAMP, Clamp
from .._checks import MAX_RANK, Shape
from .tape import Buffer, Tape

# BinaryKind in csrc/arithmetic/kernels.h
ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)

Operand = tuple[Buffer, Shape]


def _at_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _merge_axes(shape: Shape, *operands: Shape) -> list[Shape]:
    """Join neighbouring axes that broadcast alike, which makes the inner loops long."""
    axes = [
        sizes for sizes in zip(shape, *(_at_rank(s, len(shape)) for s in operands)) if sizes[0] != 1
    ]
    groups = itertools.groupby(axes, key=lambda sizes: [size == 1 for size in sizes])
    merged = [[math.prod(sizes) for sizes in zip(*group)] for _, group in groups]
    return [tuple(sizes[i] for sizes in merged) for i in range(1 + len(operands))]


def binary(
    tape: Tape, kind: int, a: Operand, b: Operand, shape: Shape, clamp: Clamp = NO_CLAMP
) -> Buffer:
    dims = [
        size for merged in _merge_axes(shape, a[1], b[1]) for size in _at_rank(merged, MAX_RANK)
    ]
    return tape.compute(
        "binary", (kind, *dims), [a[0], b[0]], shape, clamp, overwrites=[a[0], b[0]]
    )


def add(tape: Tape, a: Buffer, b: Buffer) -> Buffer:
    shape = (a.size,)
    return binary(tape, ADD, (a, shape), (b, shape), shape)


def scale(tape: Tape, x: Operand, factor: float, shape: Shape) -> Buffer:
    return binary(tape, MULTIPLY, x, (np.full(1, factor, np.float32), ()), shape)


def sum_to(tape: Tape, x: Buffer, shape: Shape, target: Shape) -> Buffer:
    """Sum over the axes along which ``target`` broadcasts to ``shape``."""
    sizes, kept = _merge_axes(shape, target)
    for axis, size in enumerate(sizes):
        if kept[axis] == 1:
            outer, inner = math.prod(kept[:axis]), math.prod(sizes[axis + 1 :])
            x = tape.compute("sum", (outer, size, inner), [x], (outer, inner))
    return x
