"""Finds the logits behind an output that a softmax or a sigmoid has made into probabilities."""

import functools
from typing import NamedTuple

from .._graph.composite import FOR_SHAPES, Composite
from .._graph.tensor import Tensor
from .._operations.activation import Activate
from .._operations.random import Drop
from .._operations.rows import Softmax
from .._operations.shaping import Concat, Permute, Reshape, Slice

MOVING = (Concat, Drop, Permute, Reshape, Slice)  # which may as well act on the logits
MOST_STEPS_BACK = 100


class Ending(NamedTuple):
    """Holds the function that an output ends in, and that output as it would be without it."""

    function: str  # "softmax", "log_softmax", "sigmoid" or "hsigmoid"
    logits: Tensor
    is_cut: bool = False  # whether the output has only some of the function's results


def ending_of(output: Tensor) -> Ending | None:
    """Looks back from a model's output, or from its compiled form, over what only moves values."""

    @functools.cache
    def look(y: Tensor, steps: int) -> Ending | None:
        if (node := y.node) is None or steps > MOST_STEPS_BACK:
            return None
        if isinstance(op := node.op, Composite):
            return look(op.expanded(FOR_SHAPES, node.inputs), steps + 1)
        if isinstance(op, Softmax):
            return Ending("log_softmax" if op.logarithm else "softmax", node["x"])
        if isinstance(op, Activate) and op.function.kind in ("sigmoid", "hsigmoid"):
            return Ending(op.function.kind, node["x"])
        if not isinstance(op, MOVING):
            return None
        parts = {name: part for name, x in node.inputs.items() if (part := look(x, steps + 1))}
        functions = {part.function for part in parts.values()}
        if len(parts) < len(node.inputs) or len(functions) > 1:
            return None
        logits = node.changed(**{name: part.logits for name, part in parts.items()}).result
        is_cut = isinstance(op, Slice) or any(part.is_cut for part in parts.values())
        return Ending(functions.pop(), logits, is_cut)

    try:
        return look(output, 0)
    finally:
        look.cache_clear()  # it refers to itself, and would keep the weights until a collection


def logits_of(output: Tensor) -> Tensor:
    return ending.logits if (ending := ending_of(output)) else output
