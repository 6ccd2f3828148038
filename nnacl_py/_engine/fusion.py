"""Passes that merge a node into its neighbour, to spare trips through memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._activations import NO_CLAMP
from .._checks import Shape
from .node import Node

# Given a producer and the only reader of its output: the node that does the work of both, if any.
Rule = Callable[[Node, Node, dict[int, Shape]], Node | None]


def _residual_add(producer: Node, add: Node, shapes: dict[int, Shape]) -> Node | None:
    if not (add.layer._is_sum and producer.layer._takes_addend and producer.addend is None):
        return None
    if len(add.inputs) != 2 or shapes[add.inputs[0]] != shapes[add.inputs[1]]:
        return None
    (other,) = (tensor for tensor in add.inputs if tensor != producer.output)
    return replace(producer, addend=other, output=add.output)


def _clamp_into_max_pool(activation: Node, pool: Node, shapes: dict[int, Shape]) -> Node | None:
    """A clamp commutes with a maximum, and is less work after it."""
    clamp = activation.layer._as_clamp()
    if clamp is None or not pool.layer._commutes_with_clamp:
        return None
    return replace(pool, inputs=activation.inputs, clamp=clamp)


def _clamp_into_producer(producer: Node, activation: Node, shapes: dict[int, Shape]) -> Node | None:
    clamp = activation.layer._as_clamp()
    if clamp is None or not producer.layer._takes_clamp or producer.clamp != NO_CLAMP:
        return None
    return replace(producer, clamp=clamp, output=activation.output)


RULES: tuple[Rule, ...] = (_residual_add, _clamp_into_max_pool, _clamp_into_producer)


def _apply(rule: Rule, nodes: Sequence[Node], shapes: dict[int, Shape]) -> list[Node]:
    readers = Counter(tensor for node in nodes for tensor in node.reads)
    done: dict[int, Node] = {}
    for node in nodes:
        for tensor in node.inputs:
            if (
                tensor in done
                and readers[tensor] == 1
                and (both := rule(done[tensor], node, shapes))
            ):
                del done[tensor]
                node = both  # in the reader's place, where all that it needs exists
                break
        done[node.output] = node
    return list(done.values())


def _defer_norms(nodes: Sequence[Node], shapes: dict[int, Shape]) -> list[Node]:
    """A batch norm's output is never stored if its one reader can normalise as it reads."""
    readers = Counter(tensor for node in nodes for tensor in node.reads)
    able = {
        node.inputs[0]
        for node in nodes
        if node.layer._normalizes_as_it_reads(shapes[node.inputs[0]])
    }

    def defers(node: Node) -> bool:
        has_reader = readers[node.output] == 1 and node.output in able
        return node.layer._is_batch_norm and node.addend is None and has_reader

    return [replace(node, deferred=True) if defers(node) else node for node in nodes]


def split_activations(nodes: Sequence[Node], shapes: dict[int, Shape]) -> list[Node]:
    """Give each ``activation=`` a node of its own, and note the new tensor's shape."""
    split = []
    for node in nodes:
        if (activation := node.layer._activation_layer()) is None:
            split.append(node)
            continue
        between = -node.output
        shapes[between] = shapes[node.output]
        split += (
            replace(node, output=between),
            Node(node.name, activation, (between,), node.output, False),
        )
    return split


def fuse(nodes: Sequence[Node], shapes: dict[int, Shape]) -> list[Node]:
    fused = split_activations(nodes, shapes)
    for rule in RULES:
        fused = _apply(rule, fused, shapes)
    return _defer_norms(fused, shapes)
