"""A frozen matrix in the product's own layout, made again only after it may have changed."""

import weakref
from typing import Any

import numpy as np

from .. import _core
from .._base.arrays import allocate
from .._graph.tensor import Parameter

# What a product is told of the packed form. If it is not current, it reads the weights themselves.
NOT_CURRENT, CURRENT_FLOATS, CURRENT_INTEGERS = range(3)


def _depth_and_columns(parameter: Parameter, transposed: bool) -> tuple[int, ...]:
    return parameter.shape[:: -1 if transposed else 1]


def packed_length(parameter: Parameter, transposed: bool, precision: str) -> int:
    """Returns 0 where products in this precision would not read a packed form."""
    sizes = _depth_and_columns(parameter, transposed)
    if precision == "float32":
        return _core.packed_length(*sizes)
    return _core.quantised_length(precision, *sizes)


class PackedMatrix:
    def __init__(self, parameter: Parameter, transposed: bool, precision: str) -> None:
        depth, columns = _depth_and_columns(parameter, transposed)
        strides = (1, depth) if transposed else (columns, 1)
        self.array = allocate((packed_length(parameter, transposed, precision),))
        self.is_current = np.full(1, NOT_CURRENT, np.int32)
        self._parameter, self._loans = parameter, -1
        self._pack = _core.Program()
        arguments: dict[str, Any] = {"depth": depth, "columns": columns, "b_strides": strides}
        arguments |= {"b": parameter.array, "packed": self.array}
        if precision == "float32":
            self._pack.add("pack_matrix", **arguments)
        else:
            self._pack.add("quantise_matrix", precision=precision, **arguments)
        self._form = CURRENT_FLOATS if precision == "float32" else CURRENT_INTEGERS

    def refresh(self) -> None:
        """Packs the weights again if anyone may have written to them."""
        loans = self._parameter.loans
        if self._parameter.is_lent():
            self.is_current[0], self._loans = NOT_CURRENT, -1
        elif loans != self._loans:
            self.is_current[0] = NOT_CURRENT
            self._pack.run()
            self.is_current[0], self._loans = self._form, loans


# Plans share them, and they go with the last plan that reads them.
_existing = weakref.WeakValueDictionary[tuple[int, bool, str, str], PackedMatrix]()


def packed_matrix(parameter: Parameter, transposed: bool, precision: str) -> PackedMatrix:
    key = (id(parameter), transposed, precision, _core.isa())
    found = _existing.get(key)
    return found or _existing.setdefault(key, PackedMatrix(parameter, transposed, precision))
