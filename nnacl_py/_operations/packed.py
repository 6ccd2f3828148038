"""A frozen matrix in the product's own layout, made again only after it may have changed."""

import weakref

import numpy as np

from .. import _core
from .._base.arrays import allocate
from .._graph.tensor import Parameter


class PackedMatrix:
    def __init__(self, parameter: Parameter, transposed: bool) -> None:
        order = slice(None, None, -1 if transposed else 1)
        (depth, columns), strides = parameter.shape[order], (parameter.shape[1], 1)[order]
        self.array = allocate((_core.packed_length(depth, columns),))
        self.is_current = np.zeros(1, np.int32)  # otherwise a product reads the weights themselves
        self._parameter, self._loans = parameter, -1
        self._pack = _core.Program()
        sizes = {"depth": depth, "columns": columns, "b_strides": strides}
        self._pack.add("pack_matrix", b=parameter.array, packed=self.array, **sizes)

    def refresh(self) -> None:
        """Packs the weights again if anyone may have written to them."""
        loans = self._parameter.loans
        if self._parameter.is_lent():
            self.is_current[0], self._loans = 0, -1
        elif loans != self._loans:
            self.is_current[0] = 0
            self._pack.run()
            self.is_current[0], self._loans = 1, loans


# Plans share them, and they go with the last plan that reads them.
_existing = weakref.WeakValueDictionary[tuple[int, bool, str], PackedMatrix]()


def packed_matrix(parameter: Parameter, transposed: bool) -> PackedMatrix:
    key = (id(parameter), transposed, _core.isa())
    return _existing.get(key) or _existing.setdefault(key, PackedMatrix(parameter, transposed))
