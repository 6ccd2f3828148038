"""Arithmetic on all of a model's gradients at once: checking, accumulating and clipping."""

from collections.abc import Sequence

import numpy as np

from . import _core
from ._arrays import Array

# Limits on the gradients' norm that leave a little room below float32's largest value.
LARGEST_NORM = 1e38
LARGEST_NORM_TO_SQUARE = 1e19


class Blend:
    """``target = a * source + b * target`` over lists of arrays, as one call into C."""

    def __init__(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        self._factors = np.zeros(2, np.float32)
        self._program = _core.Program()
        for source, target in zip(sources, targets, strict=True):
            self._program.add("blend", (source.size,), [source, self._factors, target])

    def program(self, a: float, b: float = 0.0) -> _core.Program:
        self._factors[:] = a, b
        return self._program

    def __call__(self, a: float, b: float = 0.0) -> None:
        self.program(a, b).run()


class GlobalNorm:
    """Programs on the norm of all gradients together. The others read what ``measure`` found."""

    def __init__(self, grads: Sequence[Array]) -> None:
        squares, self._largest_squares, self._clip_norm = np.zeros((3, 1))
        self._passed = np.zeros(1, np.int32)
        self.measure, self._check, self._clip = (_core.Program() for _ in range(3))
        self.measure.add("zero", (2,), [squares])
        for grad in grads:
            self.measure.add("sum_squares", (grad.size,), [grad, squares])
            self._clip.add("clip", (grad.size,), [grad, squares, self._clip_norm])
        self._check.add("stop_unless_within", (), [squares, self._largest_squares, self._passed])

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

    def __init__(self, grads: Sequence[Array], sums: Sequence[Array]) -> None:
        self.accumulate = Blend(grads[: len(sums)], sums)
        self.release = Blend(sums, grads[: len(sums)])
        self.norm = GlobalNorm(grads)
