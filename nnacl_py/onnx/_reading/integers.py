"""Models hold all integers as int32. A value that the file's own type would treat otherwise is an
error when the model runs, as only the data can tell whether there is one."""

from typing import Any

import numpy as np
import onnx

from ... import functional as F
from ..._graph.tensor import FLOAT, INT, Tensor
from ..._lowering.checks import RangeCheck, has_wrapped, is_beyond_int32
from ..._lowering.values import require
from ..._lowering.weights import LayerToCall
from .node import Node
from .values import Value, as_tensor, dtype_of, is_constant

INT64 = np.dtype(np.int64)
CASTS = ("Cast", "CastLike")
_TYPE_FROM_INPUT = {"CastLike": 1, "OneHot": 2, "Where": 1}  # the others have the first's
_GIVING_INT64 = ("ArgMax", "ArgMin", "Shape", "Size")
_GIVING_NOISE = ("Bernoulli", "RandomNormalLike", "RandomUniformLike")
_GIVING_ANY_TYPE = ("Cast", "Constant", "ConstantOfShape", *_GIVING_NOISE)
_OVERFLOWING = {
    *("Abs", "Add", "CumSum", "Mul", "Neg", "Pow", "PRelu", "Shrink", "Sub"),
    *("ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
}


def input_type(node: Node, index: int) -> np.dtype[Any]:
    """The type that an input of integers has in the file."""
    x = node.inputs[index]
    default = x.dtype if is_constant(x) else INT64
    return node.context.integer_types.get(node.input_name(index), default)


def _result_type(node: Node) -> np.dtype[Any]:
    if node.operator == "Cast":
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(node.get("to")))
    if node.operator in _GIVING_INT64:
        return INT64
    if node.operator in _GIVING_ANY_TYPE:
        value = node.get("value") if node.operator == "ConstantOfShape" else None
        return INT64 if value is None else value.dtype
    return input_type(node, _TYPE_FROM_INPUT.get(node.operator, 0))


def _wildness(node: Node, y: Tensor, kind: np.dtype[Any], evaluate: Any) -> list[Tensor]:
    """Tests for the places where ``y`` is not what the file's type gives."""
    x, limits, tests = node.inputs[0], np.iinfo(kind), []
    if node.operator not in CASTS:
        rough = Node(node.context, node.proto)
        rough.inputs[0] = F.astype(as_tensor(x), FLOAT)
        tests.append(has_wrapped(y, evaluate(rough)[0]))
    elif dtype_of(x) == FLOAT:
        tests.append(is_beyond_int32(as_tensor(x)))
    tests += [y < limits.min] if limits.min > -(2**31) else []
    return tests + ([y > limits.max] if limits.max < 2**31 - 1 else [])


def checked(node: Node, results: list[Value], evaluate: Any) -> list[Value]:
    """The node's results, with their types noted. ``evaluate`` gives those of another Node."""
    y, source = results[0], _TYPE_FROM_INPUT.get(node.operator, 0)
    if y is None or dtype_of(y) != INT:
        takes_integers = node.operator not in _GIVING_ANY_TYPE and (
            dtype_of(node.inputs[source]) == INT
        )
        if takes_integers and y is not None:
            require(dtype_of(y) != FLOAT, f"of {input_type(node, source)}")
        return results
    if is_constant(y):
        return results
    kind = _result_type(node)
    node.context.integer_types |= dict.fromkeys(
        node.outputs[: 1 if node.operator == "TopK" else None], kind
    )
    may_overflow = node.operator in _OVERFLOWING or (
        node.operator in CASTS and dtype_of(node.inputs[0]).kind != "b"
    )
    may_overflow |= node.operator.startswith("Scatter") and node.get("reduction") == "add"
    if not (isinstance(y, Tensor) and may_overflow and kind != INT):
        return results
    if not (tests := _wildness(node, y, kind, evaluate)):
        return results
    for test in tests[1:]:
        tests[0] |= test
    room = "32 bits" if kind == INT64 else "its range"
    name = node.context.unique(f"{kind} {node.operator} must stay within {room}")
    return [LayerToCall(RangeCheck(name=name))(x=y, is_wild=tests[0])]
