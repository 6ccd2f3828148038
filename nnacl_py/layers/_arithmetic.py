"""Elementwise arithmetic on two inputs, which broadcast as in NumPy."""

from .._graph.composite import Site
from .._graph.tensor import FLOAT, INT, Tensor
from .._operations.elementwise import binary, promoted
from ._builtin import Arrays, BuiltinLayer


class Arithmetic(BuiltinLayer):
    _inputs = (2, 2)
    _takes_any_type = True
    _kind: str

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return binary(self._kind, *promoted(inputs, FLOAT if self._kind == "divide" else INT))


class Add(Arithmetic):
    """Computes ``a + b``, of a list of two inputs, which broadcast.

    Examples
    --------
    >>> Add()([Input((8,)), Input((8,))]).shape
    (None, 8)
    """

    _kind = "add"


class Subtract(Arithmetic):
    """Computes ``a - b``, of a list of two inputs, which broadcast.

    Examples
    --------
    >>> Subtract()([Input((8,)), Input((8,))]).shape
    (None, 8)
    """

    _kind = "subtract"


class Multiply(Arithmetic):
    """Computes ``a * b``, of a list of two inputs, which broadcast.

    Examples
    --------
    >>> Multiply()([Input((8,)), Input((1,))]).shape
    (None, 8)
    """

    _kind = "multiply"


class Divide(Arithmetic):
    """Computes ``a / b``, of a list of two inputs, which broadcast.

    Examples
    --------
    >>> Divide()([Input((8,)), Input((1,))]).shape
    (None, 8)
    """

    _kind = "divide"
