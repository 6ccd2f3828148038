"""Programs on all of a model's gradients at once, which the driver in csrc/runtime/step.c runs."""

from collections.abc import Sequence

import numpy as np

from .. import _core
from .._base.arrays import Array

SQUARES_PIECE = 4096  # are summed as float32


def _blending(sources: Sequence[Array], targets: Sequence[Array], dials: Array) -> _core.Program:
    program = _core.Program()
    for source, target in zip(sources, targets, strict=True):
        program.add("blend", length=source.size, a=dials[:1], b=dials[1:2], x=source, y=target)
    return program


class Scaling:
    """Sets ``target = factor * source`` over lists of arrays, in one call into C."""

    def __init__(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        self._dials = np.zeros(2)
        self._program = _blending(sources, targets, self._dials)

    def __call__(self, factor: float) -> None:
        self._dials[0] = factor
        self._program.run()


class GradientPrograms:
    """Measures, clips and accumulates gradients. ``sums`` are their accumulators, if any."""

    def __init__(self, grads: Sequence[Array], sums: Sequence[Array] = ()) -> None:
        self.dials = np.zeros(4)  # as the driver's Dials
        squares, clip_norm = self.dials[2:].reshape(2, 1)
        measure, clip = _core.Program(), _core.Program()
        ends = np.cumsum([0, *(-(-grad.size // SQUARES_PIECE) for grad in grads)])
        pieces = np.zeros(ends[-1])
        for grad, own in zip(grads, np.split(pieces, ends[1:])):
            measure.add("sum_squares", length=grad.size, piece=SQUARES_PIECE, x=grad, sums=own)
            clip.add("clip", length=grad.size, grad=grad, squares=squares, limit=clip_norm)
        measure.add("add_up", length=pieces.size, terms=pieces, total=squares)
        self.programs = {
            "measure": measure,
            "clip": clip,
            "accumulate": _blending(grads[: len(sums)], sums, self.dials),
            "release": _blending(sums, grads[: len(sums)], self.dials),
        }
