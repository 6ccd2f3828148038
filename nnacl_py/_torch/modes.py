"""Joins a module's graph in training and its graph outside training into one.

Two calls that are alike become one call, with ``in_training`` wherever their inputs differ. That is
right for any pairing that keeps both orders, so the pairing only decides how small the graph is.
"""

import difflib
import hashlib
from typing import Any

import numpy as np

from .. import functional as F
from .. import layers
from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.sizes import Size, Substitution
from .._graph.tensor import Tensor
from ..functional._recording import FunctionCall
from ..layers._base import LayerCall, can_learn
from ..layers._builtin import BuiltinLayer


def _is_dropout(node: Node | None) -> bool:
    return bool(
        node and isinstance(node.op, LayerCall) and isinstance(node.op.layer, layers.Dropout)
    )


class _Signatures:
    """Numbers calls, so that two get one number if they do the same to inputs of the same types."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}
        self._of_sizes: dict[int, int] = {}

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _key(self, value: Any) -> Any:
        if isinstance(value, Size):
            if id(value) not in self._of_sizes:
                origin = (
                    (value.function, self._key(value.operands)) if value.function else id(value)
                )
                self._of_sizes[id(value)] = self._number(origin)
            return Size, self._of_sizes[id(value)]
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype.name, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, slice):
            return slice, self._key((value.start, value.stop, value.step))
        if isinstance(value, dict):
            return self._key(tuple(value.items()))
        if isinstance(value, tuple):
            return tuple(map(self._key, value))
        if isinstance(value, layers.TrainableFunction):
            if can_learn(value):
                return id(value)
            return type(value), self._key(
                value.get_config() if isinstance(value, BuiltinLayer) else value.name
            )
        return repr(value)

    def __call__(self, node: Node) -> int:
        settings = vars(node.op)
        if isinstance(node.op, FunctionCall) and node.op.name == "attention":
            settings = settings | {
                "settings": node.op.settings | {"dropout": 0}
            }  # in training only
        types = {name: x.type for name, x in node.inputs.items()}
        return self._number((type(node.op), self._key(settings), self._key(types)))


class _Copy:
    """Carries one graph's tensors and sizes over to the joined graph."""

    def __init__(self, graph: Graph) -> None:
        self.tensors, self.sizes = {x: x for x in graph.inputs}, Substitution()
        self._pending = graph.nodes[::-1]
        for x in graph.inputs:
            self.sizes.learn(x.sizes, x.sizes)

    def operands(self, node: Node) -> dict[str, Tensor]:
        return {name: self.tensors[x] for name, x in node.inputs.items()}

    def note(self, node: Node, result: Tensor) -> None:
        self.tensors[node.result] = result
        self.sizes.learn(node.result.sizes, result.sizes)

    def copy_up_to(self, paired: Node | None) -> None:
        """Copies the calls that only this graph has."""
        while self._pending and (node := self._pending.pop()) is not paired:
            self.note(node, node.op.with_sizes(self.sizes)(**self.operands(node)))


def merged(training: Graph, evaluating: Graph) -> list[Tensor]:
    """Returns outputs that are the first graph's in training, and else the second's."""
    chosen: dict[tuple[int, int], Tensor] = {}

    def either(a: Tensor, b: Tensor) -> Tensor:
        source = a
        while source is not b and _is_dropout(source.node):  # which knows the mode itself
            (source,) = source.node.inputs.values()
        if (key := (id(a), id(b))) not in chosen:
            chosen[key] = a if source is b else F.in_training(a, b)
        return chosen[key]

    first, second, signature = _Copy(training), _Copy(evaluating), _Signatures()
    calls = [node for node in training.nodes if not _is_dropout(node)]
    a, b = [[*map(signature, nodes)] for nodes in (calls, evaluating.nodes)]
    for i, j, count in difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
        for own, other in zip(calls[i : i + count], evaluating.nodes[j : j + count]):
            first.copy_up_to(own)
            second.copy_up_to(other)
            others = second.operands(other)
            operands = {name: either(x, others[name]) for name, x in first.operands(own).items()}
            first.note(own, result := own.op.with_sizes(first.sizes)(**operands))
            second.note(other, result)
    first.copy_up_to(None)
    second.copy_up_to(None)
    pairs = zip(training.outputs, evaluating.outputs, strict=True)
    return [either(first.tensors[x], second.tensors[y]) for x, y in pairs]
