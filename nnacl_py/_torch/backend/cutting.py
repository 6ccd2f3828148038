"""Cuts the stretches that we run out of dynamo's graph."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import fx

from . import internals
from .sides import MODE_CHANGES, is_bookkeeping, is_part, leaves
from .sizes import Formulas, example


class Run(NamedTuple):
    """Lists nodes that no work of PyTorch's comes between."""

    nodes: tuple[fx.Node, ...]
    tracks_gradients: bool


def runs(graph: fx.Graph, formulas: Formulas, left: Collection[fx.Node]) -> Iterator[Run]:
    nodes, tracks_gradients = list[fx.Node](), torch.is_grad_enabled()
    for node in graph.nodes:
        if is_part(node) or is_bookkeeping(node, formulas):
            continue
        if node.op != "output" and node not in left and node.target not in MODE_CHANGES:
            nodes += [node, *_parts(node)]
            continue
        if nodes:
            yield Run(tuple(nodes), tracks_gradients)
        nodes = []
        if node.target is internals.SET_GRAD_ENABLED:
            tracks_gradients = bool(node.args[0])


def _parts(node: fx.Node) -> list[fx.Node]:
    return [n for user in node.users if is_part(user) for n in (user, *_parts(user))]


def _storages(node: fx.Node) -> set[int]:
    tensors = [x for x in leaves(example(node)) if isinstance(x, torch.Tensor)]
    return {id(x.untyped_storage()) for x in tensors}


class Cut:
    """Holds a run as a graph of its own, which takes the symbols and then the tensors ``inputs``.

    Its ``outputs`` share memory with nothing. Where later nodes need a view, PyTorch takes it
    afterwards, so that it has the strides and shares the writes that it would in eager mode.
    """

    def __init__(self, run: Run, formulas: Formulas) -> None:
        self.run, self._members = run, set(run.nodes)
        self.outputs: list[fx.Node] = []
        self.views: set[fx.Node] = set()
        self.same: dict[fx.Node, fx.Node] = {}  # for a node that returns its operand itself
        self._provided: set[fx.Node] = set()
        for node in run.nodes:
            if not self._members.issuperset(node.users):
                self._provide(node)
        used = dict.fromkeys(n for node in run.nodes for n in node.all_input_nodes)
        self.symbols = list(formulas.symbols.values())
        self.inputs = [n for n in used if n not in self._members and n not in formulas.nodes]
        self.module, self.originals = self._module()

    def _provide(self, wanted: fx.Node) -> None:
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node not in self._members or node in self._provided:
                continue
            self._provided.add(node)
            operands = node.all_input_nodes
            if same := [n for n in operands if example(n) is example(node)]:
                self.same[node] = same[0]
                pending.append(same[0])
            elif _storages(node) & set().union(*map(_storages, self._origins(node))):
                self.views.add(node)
                pending += operands
            else:
                self.outputs.append(node)

    def _origins(self, node: fx.Node) -> list[fx.Node]:
        while is_part(node):
            node = node.all_input_nodes[0]
        return node.all_input_nodes

    def _module(self) -> tuple[fx.GraphModule, dict[fx.Node, fx.Node]]:
        graph = fx.Graph()
        copies = {n: graph.placeholder(n.name) for n in (*self.symbols, *self.inputs)}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:  # arithmetic on sizes
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for node in self.run.nodes:
            copy_of(node)
        graph.output(tuple(map(copy_of, self.outputs)))
        return fx.GraphModule({}, graph), {copy: node for node, copy in copies.items()}
