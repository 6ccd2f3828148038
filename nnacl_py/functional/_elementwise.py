"""Functions of each value. Operands broadcast, and may be numbers or arrays too."""

import math
from typing import Any

from .._base import checks
from .._graph.composite import current_site
from .._graph.tensor import BOOL, FLOAT, INT, Tensor, checked_dtype
from .._operations import elementwise, shaping
from .._operations.activation import Activate, Function, activate
from .._operations.elementwise import binary, compare, select
from .._operations.random import Normal
from ._operands import operands, tensor
from ._recording import recorded

MOST_MULTIPLIED_POWER = 4


@recorded
def add(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 + x2``."""
    return binary("add", *operands(INT, x1=x1, x2=x2))


@recorded
def subtract(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 - x2``."""
    return binary("subtract", *operands(INT, x1=x1, x2=x2))


@recorded
def multiply(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 * x2``."""
    return binary("multiply", *operands(BOOL, x1=x1, x2=x2))


@recorded
def divide(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 / x2``, as floats."""
    return binary("divide", *operands(FLOAT, x1=x1, x2=x2))


@recorded
def trunc_divide(x1: Any, x2: Any) -> Tensor:
    """Computes the quotient of integers, rounded towards zero as in C. It is 0 where ``x2`` is."""
    a, b = operands(INT, x1=x1, x2=x2)
    if a.dtype != INT:
        raise TypeError("x1 and x2 must hold integers")
    return binary("divide", a, b)


@recorded
def pow(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 ** x2``."""
    is_number = isinstance(x2, (int, float))
    base, exponent = operands(FLOAT if is_number and x2 < 0 else INT, x1=x1, x2=x2)
    if is_number and x2 in range(1, MOST_MULTIPLIED_POWER + 1):
        return base if x2 == 1 else binary("multiply", pow(base, int(x2) - 1), base)
    return sqrt(base) if is_number and x2 == 0.5 else binary("power", base, exponent)


@recorded
def maximum(x1: Any, x2: Any) -> Tensor:
    """Gives the larger of each two values. Equal ones share the gradient."""
    return binary("maximum", *operands(BOOL, x1=x1, x2=x2))


@recorded
def minimum(x1: Any, x2: Any) -> Tensor:
    """Gives the smaller of each two values. Equal ones share the gradient."""
    return binary("minimum", *operands(BOOL, x1=x1, x2=x2))


@recorded
def less(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 < x2``."""
    return compare("less", *operands(BOOL, x1=x1, x2=x2))


@recorded
def less_equal(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 <= x2``."""
    return compare("less_equal", *operands(BOOL, x1=x1, x2=x2))


@recorded
def greater(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 > x2``."""
    return compare("less", *operands(BOOL, x2=x2, x1=x1))


@recorded
def greater_equal(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 >= x2``."""
    return compare("less_equal", *operands(BOOL, x2=x2, x1=x1))


@recorded
def equal(x1: Any, x2: Any) -> Tensor:
    """Tells where the values are equal. ``==`` on two tensors does not say that."""
    return compare("equal", *operands(BOOL, x1=x1, x2=x2))


@recorded
def not_equal(x1: Any, x2: Any) -> Tensor:
    """Tells where the values differ."""
    return compare("not_equal", *operands(BOOL, x1=x1, x2=x2))


def _booleans(**values: Any) -> list[Tensor]:
    tensors = [tensor(value, name=name) for name, value in values.items()]
    for name, found in zip(values, tensors):
        if found.dtype != BOOL:
            raise TypeError(f"{name} must be bool, not {found.dtype}; compare it, as in {name} > 0")
    return tensors


@recorded
def logical_and(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 & x2``, of booleans."""
    return binary("minimum", *_booleans(x1=x1, x2=x2))


@recorded
def logical_or(x1: Any, x2: Any) -> Tensor:
    """Computes ``x1 | x2``, of booleans."""
    return binary("maximum", *_booleans(x1=x1, x2=x2))


@recorded
def logical_not(x: Any) -> Tensor:
    """Computes ``~x``, of booleans."""
    return equal(_booleans(x=x)[0], False)


@recorded
def where(condition: Any, x1: Any, x2: Any) -> Tensor:
    """Gives ``x1`` where the condition is true or not zero, else ``x2``."""
    mask = tensor(condition, name="condition")
    mask = elementwise.astype(mask, BOOL) if mask.dtype == FLOAT else mask
    return select(mask, *operands(BOOL, x1=x1, x2=x2))


@recorded
def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """Limits the values. As in PyTorch, one that equals a bound has its whole gradient."""
    given = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
    x, *bounds = operands(INT, x=x, **given)
    if x.dtype == FLOAT and all(isinstance(bound, (int, float)) for bound in given.values()):
        limits = {"min": -math.inf, "max": math.inf}
        limits |= {name: checks.real(name, bound) for name, bound in given.items()}
        return Activate(Function("clip", limits["max"], limits["min"]))(x=x)
    for name, bound in zip(given, bounds):
        x = select(compare("less", *((x, bound) if name == "min" else (bound, x))), bound, x)
    return x


@recorded
def astype(x: Any, dtype: Any) -> Tensor:
    """Converts to ``"float32"``, ``"int32"``, which rounds towards zero, or ``"bool"``."""
    return elementwise.astype(tensor(x), checked_dtype(dtype))


@recorded
def stop_gradient(x: Any) -> Tensor:
    """Gives the same values, as a constant to the backward pass."""
    x = tensor(x)
    return shaping.Reinterpret(x.dtype)(x=x)


@recorded
def random_normal_like(x: Any) -> Tensor:
    """Gives standard normal values of x's shape.

    They change with each training step, as dropout does.
    """
    site = current_site()
    assert site is not None
    return Normal(tensor(x).sizes, site)()


@recorded
def negative(x: Any) -> Tensor:
    """Computes ``-x``."""
    return multiply(tensor(x, INT), -1)


@recorded
def square(x: Any) -> Tensor:
    """Computes ``x * x``."""
    return pow(x, 2)


def _of_floats(kind: str, x: Any, alpha: float = 0.0) -> Tensor:
    return Activate(Function(kind, alpha))(x=tensor(x, FLOAT))


@recorded
def abs(x: Any) -> Tensor:
    """Computes the absolute value. Its gradient at 0 is 0."""
    x = tensor(x, INT)
    return _of_floats("abs", x) if x.dtype == FLOAT else maximum(x, negative(x))


@recorded
def floor(x: Any) -> Tensor:
    """Rounds down."""
    return _of_floats("floor", x) if tensor(x).dtype == FLOAT else tensor(x)


@recorded
def ceil(x: Any) -> Tensor:
    """Rounds up."""
    return _of_floats("ceil", x) if tensor(x).dtype == FLOAT else tensor(x)


@recorded
def round(x: Any) -> Tensor:
    """Rounds to the nearest integer, and halves to the even one."""
    return _of_floats("round", x) if tensor(x).dtype == FLOAT else tensor(x)


@recorded
def sin(x: Any) -> Tensor:
    """Gives the sine of radians."""
    return _of_floats("sin", x)


@recorded
def cos(x: Any) -> Tensor:
    """Gives the cosine of radians."""
    return _of_floats("cos", x)


@recorded
def exp(x: Any) -> Tensor:
    """Computes ``e ** x``."""
    return _of_floats("exp", x)


@recorded
def log(x: Any) -> Tensor:
    """Computes the natural logarithm."""
    return _of_floats("log", x)


@recorded
def sqrt(x: Any) -> Tensor:
    """Computes the square root."""
    return _of_floats("sqrt", x)


@recorded
def erf(x: Any) -> Tensor:
    """Computes the error function."""
    return _of_floats("erf", x)


@recorded
def leaky_relu(x: Any, alpha: float = 0.01) -> Tensor:
    """Gives ``x`` where x > 0, else ``alpha * x``."""
    return _of_floats("leaky_relu", x, checks.finite("alpha", alpha))


@recorded
def elu(x: Any, alpha: float = 1) -> Tensor:
    """Gives ``x`` where x > 0, else ``alpha * (exp(x) - 1)``."""
    return _of_floats("elu", x, checks.finite("alpha", alpha))


def _activation(name: str) -> Any:
    def function(x: Any) -> Tensor:
        return activate(tensor(x, FLOAT), name)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Computes what :func:`nnacl_py.ops.{name}` does."
    return recorded(function)


relu, relu6, sigmoid, tanh = map(_activation, ("relu", "relu6", "sigmoid", "tanh"))
hswish, hsigmoid, softplus = map(_activation, ("hswish", "hsigmoid", "softplus"))
gelu, gelu_tanh, silu = map(_activation, ("gelu", "gelu_tanh", "silu"))
