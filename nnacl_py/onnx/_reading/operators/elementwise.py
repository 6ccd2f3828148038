"""Functions of each value, comparisons and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .... import functional as F
from ...._graph.tensor import FLOAT, INT, Tensor
from ...._lowering.values import require
from ..integers import input_type
from ..node import Node
from ..tensors import DTYPES, type_name
from ..values import Value, as_tensor, dtype_of, is_constant, is_symbolic, tidied
from .arithmetic import activation_of

FUNCTIONS = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Sqrt")},
    **{"Cos": "cos", "Round": "round", "Sin": "sin"},
    **{"Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal"},
    **{"Less": "less", "LessOrEqual": "less_equal", "Neg": "negative"},
    **{"And": "logical_and", "Not": "logical_not", "Or": "logical_or", "Xor": "not_equal"},
}
OF_SEVERAL = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}
SOFTPLUS_IS_LINEAR = 20  # from here on, to float32's precision


def converted(x: Value, dtype: np.dtype[Any]) -> Value:
    if dtype_of(x) == dtype:
        return x
    if is_constant(x):
        return x.astype(np.int64 if dtype == INT else dtype)
    return tidied(x * 1.0) if is_symbolic(x) and dtype == FLOAT else F.astype(as_tensor(x), dtype)


def _cast(node: Node, x: Value, kind: np.dtype[Any], held_as: np.dtype[Any]) -> Value:
    """Tensors of all floats are float32, and those of all integers int32."""
    node.ignore("saturate", "round_mode")  # which are for floats of 8 bits
    if not is_constant(x):
        return converted(x, held_as)
    node.do.spend(x.size)
    return tidied(x.astype(kind))


def cast(node: Node, x: Value) -> Value:
    require((to := node.get("to")) in DTYPES, f"to {type_name(to)}")
    return _cast(node, x, onnx.helper.tensor_dtype_to_np_dtype(to), DTYPES[to])


def cast_like(node: Node, x: Value, like: Value) -> Value:
    held_as = dtype_of(like)
    return _cast(node, x, input_type(node, 1) if held_as == INT else held_as, held_as)


def several(node: Node, *inputs: Value) -> Value:
    y = functools.reduce(functools.partial(node.do, OF_SEVERAL[node.operator]), node.operands())
    return node.do("divide", y, len(inputs)) if node.operator == "Mean" else y


def power(node: Node, x: Value, exponent: Value) -> Value:
    return converted(node.do("pow", *node.operands()), dtype_of(x))


def modulo(node: Node, a: Value, b: Value) -> Value:
    do, truncates = node.do, node.choice("fmod", 0, 1)
    if is_constant(a) and is_constant(b):
        do.spend(np.broadcast(a, b).size)
        return tidied(np.fmod(a, b) if truncates else np.mod(a, b))
    require(dtype_of(a) == INT, "of floats")
    if not (isinstance(a, Tensor) or isinstance(b, Tensor) or truncates):
        return tidied(a % b)
    rest = do("subtract", a, do("multiply", do("trunc_divide", a, b), b))
    if truncates:
        return rest
    signs_differ = do("less", do("multiply", sign(node, rest), sign(node, b)), 0)
    return do("where", signs_differ, do("add", rest, b), rest)


def sign(node: Node, x: Value) -> Value:
    do = node.do
    return do(
        "where", do("greater", x, 0), 1, do("where", do("less", x, 0), -1, do("multiply", x, 0))
    )


def is_infinite(node: Node, x: Value) -> Value:
    ends = {math.inf: node.get("detect_positive", 1), -math.inf: node.get("detect_negative", 1)}
    tests = [node.do("equal", x, end if wanted else math.nan) for end, wanted in ends.items()]
    return node.do("logical_or", *tests)


def where(node: Node, condition: Value, a: Value, b: Value) -> Value:
    maker = condition.node if isinstance(condition, Tensor) else None
    if maker and getattr(maker.op, "name", "") == "greater" and activation_of(b, a) == "softplus":
        x, threshold = maker.op.given(maker.inputs).values()
        is_high = (
            isinstance(threshold, float | np.ndarray) and np.min(threshold) >= SOFTPLUS_IS_LINEAR
        )
        if x is a and is_high:  # PyTorch's softplus
            return b
    return node.do("where", *node.operands())


def _of_tensor(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda node, x: function(as_tensor(x))


def _asinh(x: Tensor) -> Tensor:
    side = F.where(x < 0, -1.0, 1.0)
    return side * F.log(x * side + F.sqrt(x * x + 1))


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        FUNCTIONS, lambda node, *_: node.do(FUNCTIONS[node.operator], *node.operands())
    ),
    **dict.fromkeys(OF_SEVERAL, several),
    "Acosh": _of_tensor(lambda x: F.log(x + F.sqrt((x - 1) * (x + 1)))),
    "Asinh": _of_tensor(_asinh),
    "Atanh": _of_tensor(lambda x: F.log((1 + x) / (1 - x)) / 2),
    "Cast": cast,
    "CastLike": cast_like,
    "Cosh": _of_tensor(lambda x: (F.exp(x) + F.exp(-x)) / 2),
    "Identity": lambda node, x: x,
    "IsInf": is_infinite,
    "IsNaN": lambda node, x: node.do("not_equal", x, x),
    "Mod": modulo,
    "Pow": power,
    "Reciprocal": lambda node, x: node.do("divide", 1, x),
    "Sign": sign,
    "Sinh": _of_tensor(lambda x: F.tanh(x) * (F.exp(x) + F.exp(-x)) / 2),
    "Where": where,
}
