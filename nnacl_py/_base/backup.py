"""Copies of arrays, to put back what a step that fails has changed."""

from collections.abc import Sequence

import numpy as np

from .. import _core
from .arrays import Array


class Backup:
    """Holds two programs that take the copies and put them back, however many arrays there are."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.programs = {"backup": _core.Program(), "restore": _core.Program()}
        walks = {"x_offset": 0, "x_strides": (1,), "y_offset": 0, "y_strides": (1,)}
        self.copies = [np.empty(array.nbytes // 4, np.int32) for array in arrays]
        for array, copy in zip(arrays, self.copies):
            words = array.reshape(-1).view(np.int32)
            self.programs["backup"].add("copy", shape=words.shape, x=words, y=copy, **walks)
            self.programs["restore"].add("copy", shape=words.shape, x=copy, y=words, **walks)
        self.take, self.restore = (program.run for program in self.programs.values())
