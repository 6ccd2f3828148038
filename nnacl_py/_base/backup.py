"""Copies of arrays, to put back what a step that fails has changed."""

from collections.abc import Sequence

import numpy as np

from .. import _core
from .arrays import Array


class Backup:
    """One call into C takes it, however many arrays there are."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        words = [array.reshape(-1).view(np.int32) for array in arrays]
        self._pairs = [(array, np.empty_like(array)) for array in words]
        program = _core.Program()
        for x, y in self._pairs:
            walks = {"x_offset": 0, "x_strides": (1,), "y_offset": 0, "y_strides": (1,)}
            program.add("copy", shape=x.shape, x=x, y=y, **walks)
        self.take = program.run

    def restore(self) -> None:
        for array, copy in self._pairs:
            array[...] = copy
