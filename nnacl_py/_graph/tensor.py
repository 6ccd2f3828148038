"""Tensors: the edges of a graph."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array, aligned_copy, allocate
from .sizes import BATCH, Size, Sizes

FLOAT, INT, BOOL = DTYPES = (np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool))


class Type(NamedTuple):
    sizes: Sizes
    dtype: np.dtype[Any] = FLOAT

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """Booleans are 32-bit too, so that one kernel moves all types."""
        return FLOAT if self.dtype == FLOAT else INT


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    """Python's ``float`` and ``int`` stand for the 32-bit types."""
    for known, builtin in zip(DTYPES, (float, int, bool)):
        if isinstance(dtype, (str, type, np.dtype)) and str(dtype) in map(
            str, (known, known.type, builtin)
        ):
            return known
    raise ValueError(f"dtype must be 'float32', 'int32' or 'bool', not {dtype!r}")


def _operator(name: str, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        function = Tensor.functions[name]
        return function(other, self) if swapped else function(self, other)

    return method


class Sameness:
    """Tells whether two tensors are one. A plain bool would pass for a mask without a word."""

    def __init__(self, answer: bool) -> None:
        self.answer = answer

    def __bool__(self) -> bool:
        return self.answer

    def __repr__(self) -> str:
        return repr(self.answer)


def _equality(name: str, if_same: bool) -> Callable[["Tensor", Any], Any]:
    def method(self: "Tensor", other: Any) -> Any:
        if isinstance(other, Tensor):  # lists and tuples of tensors rely on identity
            return Sameness((self is other) == if_same)
        has_values = isinstance(other, (int, float, np.generic, np.ndarray, Size))
        return Tensor.functions[name](self, other) if has_values else NotImplemented

    return method


class Tensor:
    """Stands for an :class:`Input`, or the result of a layer or a function. It holds no values.

    It has ``+ - * / ** @``, ``< <= > >=``, ``& | ~`` and NumPy's basic indexing. ``==`` and ``!=``
    compare its values with a number or an array; for those of two tensors use ``functional.equal``.
    """

    # These, `of` and `sizes` are for the package's own modules, and not part of the interface.
    functions: ClassVar[dict[str, Callable[..., "Tensor"]]] = {}  # `functional` fills this
    type: Type
    node: Any = None  # the Node that makes it
    output_name = ""  # among that node's outputs

    def __init__(self) -> None:
        raise TypeError("a graph starts from Input(shape); layers and functions give the rest")

    @staticmethod
    def of(kind: Type, node: Any = None, name: str = "") -> "Tensor":
        tensor = object.__new__(Tensor)
        tensor.type, tensor.node, tensor.output_name = kind, node, name
        return tensor

    @property
    def sizes(self) -> Sizes:
        """Gives the shape, with a ``Size`` for each free axis."""
        return self.type.sizes

    @property
    def shape(self) -> tuple[Any, ...]:
        """Gives the shape, with None for the batch axis and other free axes."""
        return tuple(None if isinstance(size, Size) else size for size in self.sizes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.sizes)

    @property
    def mT(self) -> "Tensor":
        """Gives this tensor with its last two axes exchanged."""
        return self.functions["matrix_transpose"](self)

    @property
    def T(self) -> "Tensor":
        """Gives this tensor with its axes reversed."""
        return self.functions["permute_dims"](self, tuple(reversed(range(self.ndim))))

    def __repr__(self) -> str:
        dtype = "" if self.dtype == FLOAT else f", dtype={self.dtype.name!r}"
        return f"{type(self).__name__}(shape={self.shape}{dtype})"

    def __bool__(self) -> bool:
        if self.dtype == BOOL:
            raise TypeError("a tensor has no value to branch on; use functional.where()")
        return True

    __array_ufunc__ = None  # so that `array + tensor` comes here
    __iter__ = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _equality("equal", True), _equality("not_equal", False)
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> "Tensor":
        # A recorded list becomes a tuple, which as a key means something else.
        key = np.asarray(key) if isinstance(key, (list, range)) else key
        return self.functions["getitem"](self, key)

    def __neg__(self) -> "Tensor":
        return self.functions["negative"](self)

    def __abs__(self) -> "Tensor":
        return self.functions["abs"](self)

    def __invert__(self) -> "Tensor":
        return self.functions["logical_not"](self)


class Input(Tensor):
    """Marks where a graph starts.

    Parameters
    ----------
    shape : without the batch axis. None is a free axis, whose size each batch settles.
    dtype : ``"float32"``, ``"int32"`` or ``"bool"``.
    """

    def __init__(self, shape: Sequence[int | None], dtype: Any = "float32") -> None:
        known = (
            [1 if size is None else size for size in shape] if checks.is_sequence(shape) else shape
        )
        sizes = checks.shape("input_shape", known, batched=False)
        row = [Size() if given is None else size for given, size in zip(shape, sizes)]
        self.type = Type((BATCH, *row), checked_dtype(dtype))


class Stored(Tensor):
    """Stands for values in an array that outlasts a step."""

    def __init__(self, array: Array, dtype: np.dtype[Any] | None = None) -> None:
        self.type, self.array = Type(array.shape, dtype or array.dtype), array

    @property
    def value(self) -> Array:
        return self.array


class Constant(Stored):
    """Stands for values that never change, so that a pass may look at them."""


class Parameter(Stored):
    """Holds a weight and its gradient.

    Neither ever moves, since users and programs hold on to them.

    ``array`` is for plans, which only read it. All others borrow ``value``, and every view of that
    keeps the loan alive, so a plan can tell whether the weight may have changed.
    """

    def __init__(self, value: Array) -> None:
        super().__init__(aligned_copy(value))
        self.grad = allocate(value.shape)
        self.loans = 0
        self._kept: Array | None = None  # which spares making it again for each loan
        self._lent: Callable[[], Array | None] = lambda: None

    @property
    def value(self) -> Array:
        self.loans += 1
        if (kept := self._kept) is None:
            if (base := self._lent()) is None:
                base = np.asarray(self.array.data)  # the base of all its views, unlike the owner
                self._lent = weakref.ref(base)
            kept = self._kept = base[...]
        return kept

    def is_lent(self) -> bool:
        self._kept = None
        return self._lent() is not None

    def __getstate__(self) -> dict[str, Array]:
        return {"value": self.array, "grad": self.grad}

    def __setstate__(self, state: dict[str, Array]) -> None:
        Parameter.__init__(self, state["value"])  # joblib may hand over read-only memory maps
        self.grad = aligned_copy(state["grad"])


class Frozen(Stored):
    """Stands for a parameter that is not being trained."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter.array)
        self.parameter = parameter

    @property
    def value(self) -> Array:
        return self.parameter.value
