"""Arithmetic on all of a model's gradients at once: checking, accumulating and clipping."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base.arrays import Array

# Limits on the gradients' norm that leave a little room below float32's largest value.
LARGEST_NORM = 1e38
LARGEST_NORM_TO_SQUARE = 1e19
SQUARES_PIECE = 4096  # are summed as float32


class Blend:
    """``target = a * source + b * target`` over lists of arrays, as one call into C."""

    def __init__(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        self._factors = np.zeros(2)
        self._program = _core.Program()
        a, b = self._factors.reshape(2, 1)
        for source, target in zip(sources, targets, strict=True):
            self._program.add("blend", length=source.size, a=a, b=b, x=source, y=target)

    def program(self, a: float, b: float = 0.0) -> _core.Program:
        self._factors[:] = a, b
        return self._program

    def __call__(self, a: float, b: float = 0.0) -> None:
        self.program(a, b).run()


class GlobalNorm:
    """Programs on the norm of all gradients together. The others read what ``measure`` found."""

    def __init__(self, grads: Sequence[Array]) -> None:
        squares, largest_squares, self._clip_norm = np.zeros((3, 1))
        passed = np.zeros(1, np.int32)
        # Items of a memoryview cost half as much as an array's.
        self._largest_squares: Any = largest_squares.data
        self._passed = passed.data
        self.measure, self._check, self._clip = (_core.Program() for _ in range(3))
        ends = np.cumsum([0, *(-(-grad.size // SQUARES_PIECE) for grad in grads)])
        pieces = np.zeros(ends[-1])
        for grad, sums in zip(grads, np.split(pieces, ends[1:])):
            self.measure.add(
                "sum_squares", length=grad.size, piece=SQUARES_PIECE, x=grad, sums=sums
            )
            self._clip.add(
                "clip", length=grad.size, grad=grad, squares=squares, limit=self._clip_norm
            )
        self.measure.add("add_up", length=pieces.size, terms=pieces, total=squares)
        self._check.add("stop_unless_within", value=squares, limit=largest_squares, passed=passed)

    def check(self, limit: float) -> _core.Program:
        """Stops the programs after it if the norm is NaN or above ``limit``."""
        self._largest_squares[0], self._passed[0] = limit * limit, 0
        return self._check

    @property
    def passed(self) -> bool:
        """Whether the latest check has run, and let the programs after it run."""
        return bool(self._passed[0])

    def clip(self, limit: float) -> _core.Program:
        """As PyTorch's ``clip_grad_norm_``."""
        self._clip_norm[0] = limit
        return self._clip


class GradientPrograms:
    """``sums`` are the accumulators, in the order of ``grads``; none without accumulation."""

    def __init__(
        self, flags: tuple[bool, ...], grads: Sequence[Array], sums: Sequence[Array]
    ) -> None:
        self.flags = flags  # which layers are trained
        self.accumulate = Blend(grads[: len(sums)], sums)
        self.release = Blend(sums, grads[: len(sums)])
        self.norm = GlobalNorm(grads)
