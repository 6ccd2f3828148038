"""Arithmetic, comparisons and casts."""

import math
from collections.abc import Callable
from typing import Any

from ... import functional as F
from ..._graph.tensor import BOOL, FLOAT, INT, Tensor
from ..._lowering.values import expanded, require
from ..calls import Call, rule
from ..rms_norms import rms_norm_in
from ..tensors import is_filled_with, unexpanded

Function = Callable[..., Any]


def of_each_value(names: str, function: Function) -> None:
    """Adds a rule that never computes more often than its operands vary, and then broadcasts."""

    def apply(call: Call, *operands: Any) -> Any:
        y = function(*map(unexpanded, operands))
        return y if y is NotImplemented else expanded(y, call.sizes)

    rule(*names.split())(apply)


def as_type(x: Any, dtype: Any) -> Tensor:
    if not isinstance(x, Tensor):
        return F.asarray(x, dtype)
    return x if x.dtype == dtype else F.astype(x, dtype)


def scaled(x: Any, factor: Any) -> Any:
    return x if not isinstance(factor, Tensor) and factor == 1 else x * factor


def _are(dtype: Any, *operands: Any) -> bool:
    return all((x if isinstance(x, Tensor) else F.asarray(x)).dtype == dtype for x in operands)


def _sign(x: Tensor) -> Tensor:
    return F.astype(x > 0, INT) - F.astype(x < 0, INT)


def _truncated(x: Tensor) -> Tensor:
    return F.where(x < 0, F.ceil(x), F.floor(x))


def _integer_remainder(a: Any, b: Any) -> Tensor:
    """Has the sign of b, as in Python."""
    rest = a - F.trunc_divide(a, b) * b
    return F.where(F.not_equal(rest, 0) & F.not_equal(rest < 0, F.less(b, 0)), rest + b, rest)


def _remainder(a: Any, b: Any) -> Tensor:
    require(_are(INT, a, b), "of floats")
    return _integer_remainder(a, b)


def _fmod(a: Any, b: Any) -> Tensor:
    require(_are(INT, a, b), "of floats")
    return a - F.trunc_divide(a, b) * b


def _divided(a: Any, b: Any, rounding: str | None = None) -> Tensor:
    if rounding is None:
        return F.divide(a, b)
    if _are(INT, a, b):
        return F.trunc_divide(a if rounding == "trunc" else a - _integer_remainder(a, b), b)
    # PyTorch floors by way of an exact remainder, so that 1 // 0.1 is 9.
    is_exact = isinstance(b, (int, float)) and abs(math.frexp(b)[0]) == 0.5
    require(rounding == "trunc" or is_exact, "of floats")
    return (_truncated if rounding == "trunc" else F.floor)(F.stop_gradient(F.divide(a, b)))


def _power(base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, (int, float)) and exponent == -0.5:
        return 1 / F.sqrt(base)
    if isinstance(exponent, float):
        base = as_type(base, FLOAT)
    return F.pow(base, exponent)


def _log1p(x: Tensor) -> Tensor:
    """Adds back what rounding 1 + x has lost."""
    x = as_type(x, FLOAT)
    lost = F.where(abs(x) < 0.5, (x - ((1 + x) - 1)) / (1 + x), 0)
    return F.log(1 + x) + F.stop_gradient(lost)


def _expm1(x: Tensor) -> Tensor:
    """Near 0 it takes a series, since the subtraction would leave few digits."""
    small = F.clip(x := as_type(x, FLOAT), -0.25, 0.25)
    series: Any = 1
    for n in range(7, 1, -1):
        series = 1 + series * small / n
    return F.where(abs(x) < 0.25, small * series, F.exp(x) - 1)


def _logical(function: Function) -> Function:
    return lambda *operands: function(*(as_type(x, BOOL) for x in operands))


def _bitwise(function: Function) -> Function:
    def of_booleans(*operands: Any) -> Tensor:
        require(_are(BOOL, *operands), "of integers")
        return function(*operands)

    return of_booleans


def _both(a: Tensor, b: Any) -> Tensor:
    """Masks often start from one that is all true."""
    kept = [x for x in (a, b) if not is_filled_with(x, True)] or [a]
    return F.logical_and(a, b) if kept[1:] else as_type(kept[0], BOOL)


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return F.where(mask, as_type(value, x.dtype), x)


def _clamped(x: Tensor, low: Any, high: Any) -> Tensor:
    """Where the bounds cross, the upper one counts."""
    if isinstance(low, (int, float)) and isinstance(high, (int, float)) and low <= high:
        return F.clip(x, low, high)
    require(not any(isinstance(n, float) and math.isnan(n) for n in (low, high)), "to NaN")
    for side, bound in (("min", low), ("max", high)):
        x = x if bound is None else F.clip(x, **{side: bound})
        if isinstance(bound, Tensor) and bound.dtype == FLOAT:  # a bound of NaN gives NaN
            x = F.where(F.equal(bound, bound), x, math.nan)
    return x


_FUNCTIONS: dict[str, Function] = {
    "add": lambda a, b, alpha: F.add(a, scaled(b, alpha)),
    "sub subtract": lambda a, b, alpha: F.subtract(a, scaled(b, alpha)),
    "rsub": lambda a, b, alpha: F.subtract(b, scaled(a, alpha)),
    "mul multiply": lambda a, b: rms_norm_in(a, b) or F.multiply(a, b),
    "div divide true_divide div.Tensor_mode div.Scalar_mode": _divided,
    "floor_divide": lambda a, b: _divided(a, b, "floor"),
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _power,
    "square": F.square,
    "sqrt": F.sqrt,
    "rsqrt": lambda x: 1 / F.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "neg negative": F.negative,
    "abs absolute": F.abs,
    "sign sgn": _sign,
    "floor": F.floor,
    "ceil": F.ceil,
    "trunc fix": _truncated,
    "exp": F.exp,
    "exp2": lambda x: F.pow(2.0, x),
    "expm1": _expm1,
    "log": F.log,
    "log2": lambda x: F.log(x) / math.log(2),
    "log10": lambda x: F.log(x) / math.log(10),
    "log1p": _log1p,
    "erf": F.erf,
    "sin": F.sin,
    "cos": F.cos,
    "round": F.round,
    "maximum max.other": F.maximum,
    "minimum min.other": F.minimum,
    "clamp clip": _clamped,
    "clamp_min": lambda x, low: _clamped(x, low, None),
    "clamp_max": lambda x, high: _clamped(x, None, high),
    "eq": F.equal,
    "ne not_equal": F.not_equal,
    "lt less": F.less,
    "le less_equal": F.less_equal,
    "gt greater": F.greater,
    "ge greater_equal": F.greater_equal,
    "isnan": lambda x: F.not_equal(x, x),
    "isinf": lambda x: F.equal(abs(x), math.inf),
    "isposinf": lambda x: F.equal(x, math.inf),
    "isneginf": lambda x: F.equal(x, -math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_and": _logical(_both),
    "logical_or": _logical(F.logical_or),
    "logical_xor": _logical(F.not_equal),
    "logical_not": _logical(F.logical_not),
    "bitwise_and __and__": _bitwise(_both),
    "bitwise_or __or__": _bitwise(F.logical_or),
    "bitwise_xor __xor__": _bitwise(F.not_equal),
    "bitwise_not": lambda x: ~x if x.dtype == BOOL else -1 - x,
    "where.self where.Scalar where.ScalarSelf where.ScalarOther": F.where,
    "masked_fill": _masked_fill,
}
for _names, _function in _FUNCTIONS.items():
    of_each_value(_names, _function)


@rule("to.dtype", "to.device", "to.dtype_layout", "to.other", "_to_copy", "type_as")
def cast(call: Call, x: Tensor, *how: Any) -> Tensor:
    """The result's type says all that the arguments do."""
    return x if x.dtype == call.dtype else expanded(F.astype(unexpanded(x), call.dtype), x.sizes)


@rule("copy")
def copy(call: Call, x: Tensor, source: Tensor) -> Tensor:
    return expanded(as_type(source, call.dtype), call.sizes)


@rule("detach")
def detach(call: Call, x: Tensor) -> Tensor:
    return F.stop_gradient(x) if x.dtype == FLOAT else x
