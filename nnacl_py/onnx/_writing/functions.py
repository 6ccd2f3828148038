"""The functions that ONNX has operators of its own for. Others are written as their operations."""

from collections.abc import Callable
from typing import Any

from ..._graph.sizes import Sizes
from ..._graph.tensor import FLOAT
from ...layers._recurrent import WEIGHTS
from .builder import Builder, Value
from .layers import normalized_groups
from .recurrent import Recurrence, write_recurrence

# Gives a function's operand by name, or None if it is left out.
Operands = Callable[[str], Any]


def _group_norm(b: Builder, given: dict[str, Any], operand: Operands, sizes: Sizes) -> Value:
    x = Value(b.read(operand("x"), True, FLOAT), sizes, FLOAT, True)
    y = b.read(x._replace(name=normalized_groups(b, x, given["groups"], float(given["eps"]))))
    for operator, name in (("Mul", "weight"), ("Add", "bias")):
        if value := operand(name):
            y = b.node(operator, y, b.read(value, dtype=FLOAT))
    return Value(y, sizes)


def _scan(b: Builder, given: dict[str, Any], operand: Operands, sizes: Sizes) -> Value:
    weights = {name: [b.read(w, dtype=FLOAT)] for name in WEIGHTS if (w := operand(name))}
    direction = "reverse" if given["reverse"] else "forward"
    recurrence = Recurrence(given["cell"], sizes[-1], direction, weights, with_state=True)
    x = b.read(operand("x"), dtype=FLOAT)
    return Value(write_recurrence(b, recurrence, x, operand("mask"), operand("state")), sizes)


FUNCTION_WRITERS = {"group_norm": _group_norm, "recurrent_scan": _scan}
