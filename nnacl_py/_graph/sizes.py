"""Sizes that each batch settles, and arithmetic on them.

While a graph is built, such a size has no value, and every comparison with it is false: ``a != b``
says that the two are known to differ. While a graph is compiled, it has the value of the batch at
hand, and a :class:`Trace` records the arithmetic and what each comparison gave. The result then
serves any batch for which the comparisons give the same, once the driver has redone the arithmetic.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _core
from .._base.checks import MAX_ELEMENTS

Dim = Any  # an int or a Size
Sizes = tuple[Dim, ...]
Function = Callable[..., Any]

MOST_SPLITS = 64  # of products into their factors, for one shape


def _arithmetic(function: Function, neutral: int | None = None, swapped: bool = False) -> Function:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, (Size, int, float)):
            return NotImplemented
        if type(other) is int and other == neutral:
            return self
        return derive(function, other, self) if swapped else derive(function, self, other)

    return method


def _comparison(function: Function, with_itself: bool) -> Function:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, (Size, int, float)):
            return NotImplemented
        return with_itself if other is self else holds(function, self, other)

    return method


class Size:
    """Stands for the size of a free axis, or a number that follows from such sizes."""

    __slots__ = ("function", "index", "is_whole", "operands", "trace")

    def __init__(self, function: Function | None = None, operands: Sizes = ()) -> None:
        self.function, self.operands = function, operands
        self.is_whole = function not in (operator.truediv, math.pow) and all(
            getattr(n, "is_whole", not isinstance(n, float)) for n in operands
        )
        self.trace: Trace | None = None
        self.index = 0  # among the trace's values

    __add__ = __radd__ = _arithmetic(operator.add, 0)
    __mul__ = __rmul__ = _arithmetic(operator.mul, 1)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0), _arithmetic(operator.sub, swapped=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swapped=True)
    __floordiv__ = _arithmetic(operator.floordiv, 1)
    __rfloordiv__ = _arithmetic(operator.floordiv, swapped=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swapped=True)
    __pow__ = _arithmetic(math.pow)

    __eq__, __ne__ = _comparison(operator.eq, True), _comparison(operator.ne, False)
    __le__, __lt__ = _comparison(operator.le, True), _comparison(operator.lt, False)
    __ge__, __gt__ = _comparison(operator.ge, True), _comparison(operator.gt, False)
    __hash__ = object.__hash__

    def __neg__(self) -> "Size":
        return 0 - self

    def __bool__(self) -> bool:
        return self != 0

    def __repr__(self) -> str:
        return repr(self.trace and self.trace.values[self.index])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return "BATCH" if self is BATCH else (Size, (self.function, self.operands))


BATCH = Size()  # all inputs have the same rows


class Count:
    """Makes a :func:`counted` size. Each has its own, as two with the same bound may differ."""

    def __call__(self, most: int) -> int:
        return most


class Question:
    """Asks whether a C operation accepts some sizes.

    ``names`` are all its arguments, in their order.
    """

    def __init__(self, operation: str, names: Sequence[str]) -> None:
        self.operation, self.names = operation, names

    def __call__(self, *sizes: int) -> bool:
        return _core.accepts(self.operation, **dict(zip(self.names, sizes)))


def _applied(function: Function, operands: Sequence[Any]) -> Any:
    try:
        value = function(*operands)
    except ArithmeticError as error:
        raise ValueError(f"a size cannot be worked out from {tuple(operands)}: {error}") from None
    if type(value) is int and abs(value) > MAX_ELEMENTS**2:
        raise ValueError("a size is too large")
    return value


class Trace:
    """Records what one compilation has worked out from the free sizes, and has assumed of them."""

    def __init__(self, free: Sequence[int] = ()) -> None:
        self.values: list[Any] = []
        # By a value's index: its function, its operands' indices, and whether it is assumed.
        self.steps: dict[int, tuple[Function, tuple[int, ...], bool]] = {}
        self.free_count = len(free)
        self._derived: dict[tuple[Any, ...], Size] = {}
        self._numbers: dict[tuple[type, Any], int] = {}
        self.free = [self._new(Size(), value) for value in free]

    def _new(self, size: Size, value: Any) -> Size:
        size.trace, size.index = self, len(self.values)
        self.values.append(value)
        return size

    def index(self, number: Dim) -> int:
        """Returns its place among the values."""
        if isinstance(number, Size):
            return number.index
        if (key := (type(number), number)) not in self._numbers:
            self._numbers[key] = len(self.values)
            self.values.append(number)
        return self._numbers[key]

    def value(self, number: Dim) -> Any:
        """Returns a number's value for the batch that is being compiled."""
        return self.values[number.index] if isinstance(number, Size) else number

    def derive(self, function: Function, operands: Sizes, assumed: bool = False) -> Size:
        indices = tuple(map(self.index, operands))
        if (key := (function, indices, assumed)) not in self._derived:
            value = _applied(function, [self.values[i] for i in indices])
            size = self._derived[key] = self._new(Size(function, operands), value)
            self.steps[size.index] = key
        return self._derived[key]

    def finish(self) -> None:
        """Lets go of the sizes, which refer back to this."""
        self._derived.clear()
        self.free = []


def _traced(operands: Sizes) -> Trace | None:
    for number in operands:
        if isinstance(number, Size):
            return number.trace
    return None


def is_fixed(sizes: Iterable[Dim]) -> bool:
    return Size not in map(type, sizes)


def follows_batch(values: Iterable[Any]) -> bool:
    """Tells whether any of these is a size that depends on the number of rows."""
    seen, pending = set[Size](), list(values)
    while pending:
        if isinstance(size := pending.pop(), Size) and size not in seen:
            seen.add(size)
            pending += size.operands
    return BATCH in seen


def derive(function: Function, *operands: Dim) -> Dim:
    """Computes ``function(*operands)``, now or when the batch is known."""
    if trace := _traced(operands):
        return trace.derive(function, operands)
    return _applied(function, operands) if is_fixed(operands) else Size(function, operands)


def counted(most: Size) -> Size:
    """Makes a size that only the data will settle.

    Until then, and in all comparisons, it is ``most``.
    """
    return derive(Count(), most)


def holds(condition: Function, *operands: Dim) -> bool:
    """Tells whether ``condition(*operands)`` is known to be true."""
    if trace := _traced(operands):
        return bool(trace.values[trace.derive(condition, operands, assumed=True).index])
    return is_fixed(operands) and bool(condition(*operands))


def smaller(a: Dim, b: Dim) -> Dim:
    return a if a is b else derive(min, a, b)


def larger(a: Dim, b: Dim) -> Dim:
    for size, other in ((a, b), (b, a)):
        is_maximum = isinstance(size, Size) and size.function is max
        if size is other or (is_maximum and any(n is other for n in size.operands)):
            return size
    return derive(max, a, b)


def differ(a: Sizes, b: Sizes) -> bool:
    """Tells whether two shapes are known to differ.

    A tuple's own ``!=`` only knows that they may.
    """
    return len(a) != len(b) or any(map(operator.ne, a, b))


def volume(sizes: Iterable[Dim]) -> Dim:
    """Multiplies the fixed sizes first, which leaves little to redo for each batch."""
    fixed, free = 1, 1
    for size in sizes:
        if isinstance(size, Size):
            free *= size
        else:
            fixed *= size
    return free * fixed


def _factors(sizes: Iterable[Dim]) -> tuple[int, Counter[Size]]:
    fixed, free, unsplit, splits = 1, Counter[Size](), list(sizes), 0
    while unsplit:
        if not isinstance(size := unsplit.pop(), Size):
            fixed = _applied(operator.mul, (fixed, size))
        elif size.function is operator.mul and splits < MOST_SPLITS:
            unsplit += size.operands
            splits += 1
        else:
            free[size] += 1
    return fixed, free


def quotient(whole: Sizes, part: Sizes) -> tuple[Dim, Dim]:
    """Computes ``divmod`` of two shapes' volumes, with the free sizes that they share cancelled."""
    (above, free_above), (below, free_below) = _factors(whole), _factors(part)
    common = math.gcd(above, below) or 1
    numerator = volume([above // common, *(free_above - free_below).elements()])
    denominator = volume([below // common, *(free_below - free_above).elements()])
    if denominator == 0:
        return 0, numerator
    return numerator // denominator, 0 if denominator == 1 else numerator % denominator


class Substitution:
    """Carries a graph's sizes over to the same graph on other inputs."""

    def __init__(self) -> None:
        self._known: dict[Size, Dim] = {}

    def learn(self, old: Sizes, new: Sizes) -> None:
        for size, replacement in zip(old, new):
            if isinstance(size, Size):
                self._known.setdefault(size, replacement)

    def __call__(self, wanted: Dim) -> Dim:
        if not isinstance(wanted, Size):
            return wanted
        known, pending = self._known, [wanted]
        while pending:
            if (size := pending[-1]) in known:
                pending.pop()
            elif size.function is None:
                raise ValueError("a size comes from a tensor that does not follow from the inputs")
            elif missing := [n for n in size.operands if isinstance(n, Size) and n not in known]:
                pending += missing
            else:
                known[size] = derive(size.function, *map(self, size.operands))
        return known[wanted]
