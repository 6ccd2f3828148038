"""The nodes that lead to some tensors, and rewriting them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from .node import Node, placed
from .tensor import Tensor

Substitutes = Mapping[Tensor, Tensor]

# Each pass walks the whole graph again, so the walks leave their inner loops to C.
_maker = attrgetter("node")


def _after_their_inputs(
    nodes: Iterable[Node], sources: Callable[[Node], Iterable[Node | None]]
) -> list[Node]:
    """Lists the nodes and all that they need, in the given order where that allows."""
    done: dict[Any, None] = {None: None}  # a tensor without a node waits for nothing
    pending: list[Any] = list(nodes)[::-1]
    is_done = done.__contains__
    while pending:
        if (node := pending.pop()) in done:
            continue
        if missing := [*filterfalse(is_done, sources(node))]:
            pending += (node, *reversed(missing))
        else:
            done[node] = None
    return list(done)[1:]


class Graph:
    """Holds what ``outputs`` need, back to ``inputs`` or to tensors that no node makes."""

    def __init__(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()) -> None:
        self.outputs, self.inputs = list(outputs), list(inputs)
        is_given = set(inputs).__contains__
        sources: dict[Node, list[Node | None]] = {}
        pending = [*map(_maker, filterfalse(is_given, outputs))]
        while pending:
            if (node := pending.pop()) is not None and node not in sources:
                sources[node] = [*map(_maker, filterfalse(is_given, node.inputs.values()))]
                pending += sources[node]
        in_order = sorted(sources, key=attrgetter("order"))
        self.nodes = _after_their_inputs(in_order, sources.__getitem__)

    @cached_property
    def readers(self) -> Mapping[Tensor, list[Node | None]]:
        """Maps a tensor to a node for each time that it is read, and None for being an output."""
        readers = defaultdict[Tensor, list[Node | None]](list)
        for node in self.nodes:
            for tensor in node.inputs.values():
                readers[tensor].append(node)
        for tensor in self.outputs:
            readers[tensor].append(None)
        return dict(readers)

    @cached_property
    def positions(self) -> Mapping[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    def is_read_once(self, tensor: Tensor) -> bool:
        return len(self.readers.get(tensor, ())) == 1

    def substituted(self, substitutes: Substitutes) -> "Graph":
        """Replaces tensors. The substitutes may themselves read tensors that are being replaced."""

        def final(tensor: Tensor) -> Tensor:
            while tensor in substitutes:
                tensor = substitutes[tensor]
            return tensor

        def sources(node: Node) -> Iterable[Node | None]:
            tensors = node.inputs.values()
            return map(_maker, tensors if replaced.isdisjoint(tensors) else map(final, tensors))

        def renewed(tensor: Tensor) -> Tensor:
            tensor = final(tensor)
            return copies[tensor.node][tensor.output_name] if tensor.node in copies else tensor

        copies: dict[Node, Node] = {}
        replaced = set(substitutes)
        last = [node for tensor in self.outputs if (node := final(tensor).node) is not None]
        for node in _after_their_inputs(last, sources):
            inputs = {
                name: renewed(tensor)
                for name, tensor in node.inputs.items()
                if tensor.node in copies or tensor in replaced
            }
            if inputs:
                copies[node] = node.changed(**inputs)
        return Graph([renewed(tensor) for tensor in self.outputs], self.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the nodes as a flat list, since pickle would recurse once for each.

        Each has one output.
        """
        numbers = {t: i for i, t in enumerate([*self.inputs, *(n.result for n in self.nodes)])}
        steps = [
            (n.op, {name: numbers[t] for name, t in n.inputs.items()}, n.types, n.scope)
            for n in self.nodes
        ]
        return _unpickled, (
            [t.type for t in self.inputs],
            steps,
            [numbers[t] for t in self.outputs],
        )


def _unpickled(types: Sequence[Any], steps: Sequence[Any], outputs: Sequence[int]) -> Graph:
    tensors = [Tensor.of(kind) for kind in types]
    for op, inputs, results, scope in steps:
        with placed(scope):
            tensors.append(Node(op, {k: tensors[i] for k, i in inputs.items()}, results).result)
    return Graph([tensors[i] for i in outputs], tensors[: len(types)])


# Given a node of the graph: what should replace its outputs or its neighbours', if anything.
Rule = Callable[[Node, Graph], Substitutes | None]


def outputs_of(old: Node, new: Node) -> dict[Tensor, Tensor]:
    return {old[name]: new[name] for name in old.types}


def rewritten(graph: Graph, rules: Mapping[type, Collection[Rule]]) -> Graph:
    """Applies the rules for each kind of operation, until none applies."""
    while True:
        substitutes: dict[Tensor, Tensor] = {}
        # What a rule has looked at is out of date once a neighbour is replaced.
        replaced: set[Node] = set()
        for node in graph.nodes:
            for rule in rules.get(type(node.op), ()):
                with placed(node.scope, node.order[0]):
                    found = rule(node, graph)
                if not found:
                    continue
                touched = {node, *(tensor.node for tensor in found)}
                if replaced.isdisjoint([*touched, *(t.node for t in node.inputs.values())]):
                    substitutes |= found
                    replaced |= touched
                break
        if not substitutes:
            return graph
        graph = graph.substituted(substitutes)
