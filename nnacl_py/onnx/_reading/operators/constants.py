"""Operators that make values of settings and sizes alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import functional as F
from ...._graph.sizes import Dim, is_fixed, volume
from ...._graph.tensor import INT
from ...._lowering.values import require
from ..node import Node
from ..values import Value, dtype_of, numbers, tidied


def counting(node: Node, size: Dim) -> Value:
    """The integers below ``size``."""
    if not is_fixed([size]):
        return F.arange(size)
    node.do.spend(size)
    return np.arange(size)


def literal(node: Node) -> Value:
    kinds = ("value", "value_float", "value_floats", "value_int", "value_ints")
    given = [value for value in map(node.get, kinds) if value is not None]
    require(given, f"with the attribute {', '.join(sorted(node.unread)):.80}")
    (value,) = given
    node.do.allow(np.size(value))
    return tidied(value)


def filled(node: Node, shape: Value) -> Value:
    value = node.get("value", np.zeros((), np.float32)).reshape(())
    return node.do("broadcast_to", value, numbers(shape, "a shape"))


def sequence(node: Node, *settings: Value) -> Value:
    node.ignore("stash_type")  # all floats are float32
    (start,), (stop,), (step,) = (numbers(setting, "ends") for setting in settings)
    if is_fixed((start, stop, step)):
        steps = counting(node, math.ceil((stop - start) / step))
        return tidied(steps * step + start)
    require(is_fixed([step]) and dtype_of(settings[0]) == INT, "of floats up to a free size")
    return F.arange(start, stop, step)


def shape(node: Node, x: Value) -> Value:
    return tidied(np.array(node.sizes(x)[node.get("start", 0) : node.get("end")], object))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Constant": literal,
    "ConstantOfShape": filled,
    "Range": sequence,
    "Shape": shape,
    "Size": lambda node, x: tidied(volume(node.sizes(x))),
}
