"""Frees the numbers in dynamo's graph from its tensors, so that they tie no stretch to another."""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ..symbols import SYMBOLIC

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def example(node: fx.Node) -> Any:
    """Returns the fake tensor, the symbolic number or the tuple of them that dynamo has noted."""
    return node.meta.get("example_value")


def symbols_of(value: Any) -> set[Any]:
    if isinstance(value, torch.Tensor):
        return symbols_of(value.shape)
    if isinstance(value, (tuple, list)):
        return set().union(*map(symbols_of, value))
    return value.node.expr.free_symbols if isinstance(value, SYMBOLIC) else set()


def _is_number(node: fx.Node) -> bool:
    """Tells whether a node does nothing but give a number or a shape."""
    if isinstance(example(node), (*SYMBOLIC, torch.Size)):
        return node.op != "placeholder" or bool(node.users)
    is_arithmetic = getattr(node.target, "__module__", None) == "_operator"
    is_pure = is_arithmetic or node.target in ("size", "stride", "numel", "dim")
    return is_pure and isinstance(example(node), (int, float))


def _replace(node: fx.Node, new: Any, users: list[fx.Node]) -> None:
    for user in users:
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda used: new if used is node else used
        )


class Formulas:
    """Rewrites each size as arithmetic on the graph's symbols, which are among its inputs."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self.symbols: dict[Any, fx.Node] = {}
        for node in graph.find_nodes(op="placeholder"):
            if isinstance(size := example(node), torch.SymInt) and size.node.expr.is_Symbol:
                self.symbols.setdefault(size.node.expr, node)
        self.nodes = set(self.symbols.values())  # which any graph may have a copy of
        for node in list(graph.nodes):
            value = example(node)
            if node in self.nodes or not _is_number(node):
                continue
            if self.knows(value):
                self._rewrite(node, value)
            elif isinstance(value, torch.SymFloat) and value.node.has_hint():
                self._settle_float(node, value)

    def knows(self, value: Any) -> bool:
        """Tells whether all its sizes follow from the inputs' sizes, and none from data."""
        return symbols_of(value) <= self.symbols.keys()

    def _formula(self, number: Any) -> Any:
        if not isinstance(number, SYMBOLIC):
            return number
        if not symbols_of(number):
            return guard_scalar(number)
        tracer = fx.proxy.GraphAppendingTracer(self._graph)
        proxies = {symbol: fx.Proxy(node, tracer) for symbol, node in self.symbols.items()}
        return sympy_interp(PythonReferenceAnalysis, proxies, number.node.expr).node

    def _rewrite(self, node: fx.Node, value: Any) -> None:
        place = min(node.users) if node.op == "placeholder" else node
        before = place.prev
        with self._graph.inserting_before(place):
            if isinstance(value, torch.Size):
                new = self._graph.call_function(torch.Size, ([*map(self._formula, value)],))
            else:
                new = self._formula(value)
        while (before := before.next) is not place:
            self.nodes.add(before)
        _replace(node, new, list(node.users))
        if node.op != "placeholder":
            self._graph.erase_node(node)

    def _settle_float(self, node: fx.Node, value: torch.SymFloat) -> None:
        """Handles a Python float that dynamo has seen change, such as a loss's weight.

        In arithmetic it becomes a tensor. Anywhere else, a new value compiles the graph again.
        """
        for user in list(node.users):
            result = example(user)
            if user.op == "output" or isinstance(result, torch.SymFloat):
                continue
            operands = [example(other) for other in user.all_input_nodes if other is not node]
            is_float = [getattr(x, "dtype", None) == torch.float32 for x in operands] == [True]
            if user.target in _ARITHMETIC and is_float:
                with self._graph.inserting_after(node):
                    new = self._graph.call_function(as_tensor, (node,))
                new.meta["example_value"] = result.new_empty(())
            else:
                new = guard_scalar(value)
            _replace(node, new, [user])


def as_tensor(number: float) -> torch.Tensor:
    return torch.scalar_tensor(number, dtype=torch.float32)
