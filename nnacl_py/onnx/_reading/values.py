"""What flows between a file's nodes: tensors, constant arrays, and arrays of free sizes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import functional as F
from ..._base.arrays import Array
from ..._graph.sizes import Dim, Size, Sizes, is_fixed, larger, quotient, smaller
from ..._graph.tensor import BOOL, FLOAT, INT, Tensor
from ..._lowering.values import require
from ...functional._recording import FUNCTIONS, mapped

Value = Any  # a Tensor or an array; an array of objects holds free sizes

FOLDED_ELEMENTS = 1 << 24  # beyond a few copies of the file's own weights
MOST_FOLDED_SIZES = 1 << 10


def sizes_of(x: Value) -> Sizes:
    return x.sizes if isinstance(x, Tensor) else tuple(x.shape)


def is_symbolic(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def is_constant(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.dtype != object


def dtype_of(x: Value) -> np.dtype[Any]:
    if is_symbolic(x):
        is_whole = all(getattr(n, "is_whole", type(n) is int) for n in x.flat)
        return INT if is_whole else FLOAT
    return {"b": BOOL, "f": FLOAT}.get(x.dtype.kind, INT)


def tidied(result: Any) -> Array:
    """Floats are 32-bit, and an array holds objects only if some size is free."""
    array = np.asarray(result)
    if array.dtype == object and is_fixed(array.flat):
        array = np.array(array.tolist(), None if array.size else np.int64).reshape(array.shape)
    return array if array.dtype.kind in "biuO" else array.astype(np.float32, copy=False)


def as_tensor(x: Value) -> Tensor:
    if is_symbolic(x):
        return F.reshape(F.stack(list(x.flat)), x.shape)
    return x if isinstance(x, Tensor) else F.asarray(x)


def constant(x: Value, what: str = "weights") -> Array:
    require(is_constant(x), f"with {what} computed from the input")
    return np.asarray(x)


def numbers(x: Value, what: str) -> list[Dim]:
    """Those of an input that is a setting, and so must be known before the data is."""
    require(not isinstance(x, Tensor), f"with {what} computed from the input")
    if x.size > MOST_FOLDED_SIZES:
        raise ValueError(f"it has {x.size:,} numbers for {what}")
    return list(x.reshape(-1).tolist())


def _is_product(size: Dim, depth: int = 6) -> bool:
    if not isinstance(size, Size):
        return bool(size >= 0)
    is_multiple = depth > 0 and size.function is operator.mul
    return not size.operands or (
        is_multiple and all(_is_product(n, depth - 1) for n in size.operands)
    )


def _size_quotient(a: Dim, b: Dim) -> Dim:
    """Rounds towards zero. What cancels leaves a size that is known to be the same as before."""
    if b < 0:
        return -_size_quotient(a, -b)
    if _is_product(a):
        return quotient((a,), (b,))[0]
    return larger(a, 0) // b - larger(-a, 0) // b


def _sizes_equal(a: Dim, b: Dim) -> bool | None:
    """None where only a batch can tell. Exporters compare sizes with -1."""
    return a == b if a is b or is_fixed([a, b]) or a < 0 or b < 0 else None


def _trunc_divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


_SAME_IN_NUMPY = """
    abs add ceil cos divide equal exp floor greater greater_equal less less_equal log logical_and
    logical_not logical_or maximum minimum multiply negative not_equal round sin sqrt subtract where
"""
_OF_EACH_VALUE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "pow": np.power,
    "trunc_divide": _trunc_divide,
}
_OF_EACH_SIZE: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"divide": operator.truediv, "trunc_divide": _size_quotient, "negative": operator.neg},
    **{"maximum": larger, "minimum": smaller, "equal": _sizes_equal},
    "where": lambda condition, a, b: None if isinstance(condition, Size) else a if condition else b,
}
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_to": np.broadcast_to,
    "concat": np.concatenate,
    "getitem": operator.getitem,
    "permute_dims": np.transpose,
    "reshape": np.reshape,
    "take": np.take,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("max", "mean", "min", "sum")
}


def _most_elements(name: str, arguments: Sequence[Any], arrays: list[Array]) -> int:
    """A bound on a result's size, known before any memory is taken."""
    if name in _OF_EACH_VALUE:
        return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
    if name == "broadcast_to":
        return math.prod(map(abs, arguments[1]))
    if name == "take":
        x, indices, axis = arguments
        return int(x.size // max(x.shape[axis], 1) * indices.size)
    return sum(x.size for x in arrays)


class Calculator:
    """Calls a function of ``functional`` by name or, on constants, works its result out at once."""

    def __init__(self, file_elements: int) -> None:
        self._budget = FOLDED_ELEMENTS
        self.allow(file_elements)

    def allow(self, file_elements: int) -> None:
        self._budget += 8 * file_elements

    def spend(self, elements: int) -> None:
        self._budget -= max(elements, 0)
        if self._budget < 0:
            raise ValueError("it computes constants far larger than its weights")

    def __call__(self, name: str, *arguments: Any, **keywords: Any) -> Value:
        leaves: list[Any] = []
        mapped(arguments, leaves.append)
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        if not any(isinstance(leaf, (Tensor, Size)) for leaf in leaves):
            self.spend(elements := _most_elements(name, arguments, arrays))
            if not any(map(is_symbolic, arrays)):
                if fold := _OF_EACH_VALUE.get(name) or _MOVES.get(name) or _REDUCTIONS.get(name):
                    return tidied(fold(*arguments, **keywords))
            elif elements <= MOST_FOLDED_SIZES and (result := _of_sizes(name, arguments)):
                return result[0]
        require(name in FUNCTIONS, "other than of constants")
        self.spend(sum(array.size for array in arrays))  # the graph keeps copies
        return FUNCTIONS[name](*mapped(arguments, _operand), **keywords)


def _of_sizes(name: str, arguments: Sequence[Any]) -> list[Array]:
    """The result, if it can stay an array of sizes."""
    if name in _MOVES and not (name == "take" and is_symbolic(arguments[1])):
        return [tidied(_MOVES[name](*arguments))]
    if name not in _OF_EACH_SIZE:
        return []
    result = np.asarray(np.frompyfunc(_OF_EACH_SIZE[name], len(arguments), 1)(*arguments))
    if any(type(n) is int and abs(n) >> 63 for n in result.flat):
        raise ValueError("a size is too large")
    return [] if any(n is None for n in result.flat) else [tidied(result)]


def _operand(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and leaf.ndim == 0:
        return leaf.item()
    return as_tensor(leaf) if is_symbolic(leaf) else leaf
