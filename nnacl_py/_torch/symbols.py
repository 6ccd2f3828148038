"""PyTorch's symbolic sizes, which are SymPy expressions, as our free sizes."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._graph.sizes import Dim, Size, Sizes, larger, smaller, volume
from .._lowering.values import require

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _power(base: Dim, exponent: Dim) -> Dim:
    return volume([base] * exponent) if type(exponent) is int and exponent > 0 else base**exponent


def _distance(a: Dim, b: Dim) -> Dim:
    return larger(a - b, b - a)


def _sum(*terms: Dim) -> Dim:
    return sum(terms)


def _least(*terms: Dim) -> Dim:
    return functools.reduce(smaller, terms)


# By the names of SymPy's classes, and of those that PyTorch adds.
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    **{"Add": _sum, "Mul": lambda *factors: volume(factors), "Min": _least},
    "Max": lambda *terms: functools.reduce(larger, terms),
    "ToFloat": functools.partial(operator.mul, 1.0),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), _power),
    "OpaqueUnaryFn_sqrt": functools.partial(_power, exponent=0.5),
}
# Each gives 0 where the condition holds, and else more.
_SHORTFALLS: dict[str, Callable[..., Dim]] = {
    "Equality": _distance,
    "Unequality": lambda a, b: 1 - smaller(_distance(a, b), 1),
    "LessThan": lambda a, b: larger(a - b, 0),
    "StrictLessThan": lambda a, b: larger(a - b + 1, 0),
    "GreaterThan": lambda a, b: larger(b - a, 0),
    "StrictGreaterThan": lambda a, b: larger(b - a + 1, 0),
}
_ROUNDINGS = ("TruncToInt", "FloorToInt", "CeilToInt")


class Symbols:
    """Equal expressions give the very same size, which is how our shape rules know them equal."""

    def __init__(self) -> None:
        self._known: dict[Any, Dim] = {}
        self._inputs: list[torch.SymInt] = []  # their free sizes
        self.conditions: dict[str, Dim] = {}  # on the inputs, each with its shortfall

    def learn(self, theirs: Iterable[Any], ours: Iterable[Dim]) -> None:
        for number, size in zip(theirs, ours):
            if isinstance(number, SYMBOLIC) and not number.node.expr.is_number:
                self._known.setdefault(number.node.expr, size)

    def learn_input(self, theirs: Iterable[Any], ours: Iterable[Dim]) -> None:
        """Also notes what an input's sizes must be: another's, or such as ``2 * s + 1``."""
        for number, size in zip(theirs, ours):
            if not isinstance(number, SYMBOLIC) or (expression := number.node.expr).is_number:
                continue
            self._inputs.append(number)
            offset, multiple = expression.as_coeff_Add()
            factor, symbol = multiple.as_coeff_Mul()
            if symbol.is_Symbol and factor.is_Integer and offset.is_Integer:
                root: Dim = self._known.setdefault(symbol, (size - int(offset)) // int(factor))
                if (expected := root * int(factor) + int(offset)) is not size:
                    name = f"each axis that was traced as {expression} must be that"
                    self.conditions[name] = self.conditions.get(name, 0) + _distance(size, expected)
            self._known.setdefault(expression, size)

    def count_free(self) -> int:
        """Counts the inputs' free sizes. Tracing an operator may make PyTorch fix some."""
        return sum(not number.node.expr.is_number for number in self._inputs)

    def invented(self, numbers: Iterable[Any]) -> Sizes:
        """Returns these sizes, with a new free one for each expression that is not yet known."""
        numbers = list(numbers)
        self.learn(numbers, [Size() for _ in numbers])
        return self.sizes(numbers)

    def sizes(self, numbers: Iterable[Any]) -> Sizes:
        return tuple(map(self, numbers))

    def __call__(self, number: Any) -> Dim:
        return self._evaluated(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def _evaluated(self, expression: Any) -> Dim:
        kind = type(expression).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return bool(expression)
        if expression.is_number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._known:
            require(not expression.is_Symbol, "with a size that depends on values")
            require(kind in _ARITHMETIC or kind in _ROUNDINGS, f"with the size {expression}")
            self._known[expression] = (
                self._rounded(kind, *expression.args)
                if kind in _ROUNDINGS
                else _ARITHMETIC[kind](*map(self._evaluated, expression.args))
            )
        return self._known[expression]

    def _rounded(self, kind: str, expression: Any) -> Dim:
        """Our sizes never turn from floats into integers, so a quotient must stay exact."""
        above, below = self._fraction(expression)
        return -(-above // below) if kind == "CeilToInt" else above // below

    def _fraction(self, expression: Any) -> tuple[Dim, Dim]:
        kind, parts = type(expression).__name__, expression.args
        if expression.is_Float and (ratio := float(expression).as_integer_ratio())[1] <= 1024:
            return ratio
        if kind == "ToFloat":
            return self._fraction(parts[0])
        if kind == "IntTrueDiv":
            return self._evaluated(parts[0]), self._evaluated(parts[1])
        if kind == "Mul":
            above, below = zip(*map(self._fraction, parts))
            return volume(above), volume(below)
        require(expression.is_integer, f"with a size that is rounded from {expression}")
        return self._evaluated(expression), 1

    def shortfall(self, condition: Any) -> Dim:
        """Returns a size that is 0 just where a condition on the sizes holds."""
        kind = type(condition).__name__
        if kind in ("And", "Or"):
            return (_sum if kind == "And" else _least)(*map(self.shortfall, condition.args))
        require(kind in _SHORTFALLS, f"with the condition {condition}")
        return _SHORTFALLS[kind](*map(self._evaluated, condition.args))
