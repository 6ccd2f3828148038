"""Arithmetic on all of a model's gradients at once: accumulating and clipping."""

import math
from collections.abc import Sequence

import numpy as np

from . import _core
from ._arrays import Array


class Blend:
    """``target = a * source + b * target`` over lists of arrays, as one call into C."""

    def __init__(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        self._factors = np.zeros(2, np.float32)
        self._program = _core.Program()
        for source, target in zip(sources, targets, strict=True):
            self._program.add("blend", (source.size,), [source, self._factors, target])

    def __call__(self, a: float, b: float = 0.0) -> None:
        self._factors[:] = a, b
        self._program.run()


class GradientPrograms:
    """``sums`` are the accumulators, in the order of ``grads``; none without accumulation."""

    def __init__(self, grads: Sequence[Array], sums: Sequence[Array]) -> None:
        self.accumulate = Blend(grads[: len(sums)], sums)
        self.release = Blend(sums, grads[: len(sums)])
        self._scale = Blend(grads, grads)
        self._total = np.zeros(1)
        self._squares = _core.Program()
        for grad in grads:
            self._squares.add("sum_squares", (grad.size,), [grad, self._total])

    def clip(self, limit: float) -> None:
        """By the norm of all gradients together, as PyTorch's ``clip_grad_norm_``."""
        self._total[0] = 0
        self._squares.run()
        if (factor := limit / (math.sqrt(self._total[0]) + 1e-6)) < 1:
            self._scale(factor)
