"""Computes only the positions that are read: a classifier's one, or those that count in a loss.

A slice such as ``x[:, 0]`` moves up through all that works token by token and serves it alone. So
does a loss's choice of rows. Only the labels settle their number, so they are packed as real tokens
are, by the pass that leaves out padding.
"""

from .._graph.graph import Graph
from .._graph.node import Node, placed
from .._graph.sizes import Dim, differ, volume
from .._graph.tensor import INT, Tensor, Type
from .._operations.activation import Activate
from .._operations.attention import Attend, Rotate
from .._operations.elementwise import ZERO, Select, select
from .._operations.gathering import LookUp
from .._operations.loss import CrossEntropy
from .._operations.product import Product
from .._operations.random import Drop, DropPacked
from .._operations.rows import LayerNormalize
from .._operations.shaping import (
    Fill,
    Range,
    Reshape,
    Slice,
    is_same_shape,
    reshape,
    sliced,
    whole_but,
)
from .padding import keeps_its_axes, masked_inputs, tokenwise_inputs

# Zeros stand in for padding, and for rows that do not count. These could make NaN of them.
PARTIAL_FUNCTIONS = ("divide", "power", "log", "sqrt")


def _takes_one_position(node: Node) -> bool:
    if not isinstance(node.op, Slice) or node["x"].ndim < 3:
        return False
    (rows, position, *_), (batch, length, *_) = node.op.ranges, node["x"].sizes
    taken = (rows.start, rows.step, rows.length, position.length)
    return is_same_shape(taken, (0, 1, batch, 1)) and not is_same_shape((length,), (1,))


def _ignores_positions(node: Node) -> bool:
    is_entropy = isinstance(node.op, CrossEntropy) and "labels" in node.inputs
    return is_entropy and node.op.ignores and node["labels"].ndim == 2


def _narrowed_inputs(node: Node, read: Node) -> list[str]:
    """Returns the inputs of which the node needs the same positions as ``read`` does of it."""
    op, is_loss = node.op, isinstance(read.op, CrossEntropy)
    tokens = read["labels" if is_loss else "x"].sizes[:2]
    if isinstance(op, Select) and is_loss:
        return [] if differ(node.result.sizes[:2], tokens) else ["a"]
    if isinstance(op, Select) and node.result is read["x"]:
        is_masking = masked_inputs(node).get("a") is not None and not node["b"].ndim
        return ["condition", "a"] if is_masking else []
    if isinstance(op, Attend):  # a lone query takes itself for the first, in masks and in dropout
        return ["q"] if not is_loss and is_same_shape((read.op.ranges[1].start,), (0,)) else []
    kind = getattr(op.function if isinstance(op, Activate) else op, "kind", None)
    is_partial = kind in PARTIAL_FUNCTIONS or (isinstance(op, LayerNormalize) and not op.eps)
    return [] if is_partial or isinstance(op, (Rotate, LookUp)) else tokenwise_inputs(node, tokens)


def _narrowed_nodes(graph: Graph) -> dict[Node, list[Node]]:
    """Maps each slice or loss to the nodes that serve it alone, from the last one back."""
    narrowed: dict[Node, list[Node]] = {}
    reads: dict[Tensor, list[Node | None]] = {tensor: [None] for tensor in graph.outputs}
    for node in reversed(graph.nodes):
        read, *others = reads.get(node.result, [None])
        names = []
        if _takes_one_position(node):
            read, names, narrowed[node] = node, ["x"], []
        elif _ignores_positions(node):
            read, names, narrowed[node] = node, ["prediction"], []
        elif read and all(o is read for o in others) and (names := _narrowed_inputs(node, read)):
            narrowed[read].append(node)
        for name, tensor in node.inputs.items():
            is_narrowed = name in names and keeps_its_axes(node, tensor)
            reads.setdefault(tensor, []).append(read if is_narrowed else None)
    return narrowed


def _one_position(read: Node, nodes: list[Node]) -> Tensor:
    """Returns what the slice gives, from copies of the nodes that each take one position."""
    position: Dim = read.op.ranges[1].start
    batch, length = tokens = read["x"].sizes[:2]
    masking = nodes[0] if isinstance(nodes[0].op, Select) else None
    narrow: dict[Tensor, Tensor] = {}

    def narrowed(x: Tensor, rank: int) -> Tensor:
        sizes = (*[1] * (rank - x.ndim), *x.sizes)
        if is_same_shape(sizes[1:2], (1,)):
            return x
        if x.ndim < rank:
            return sliced(reshape(x, sizes), whole_but(sizes, 1, Range(position, 1)))
        if x not in narrow:
            whole = x
            if masking and x is not masking["condition"] and not differ(sizes[:2], tokens):
                # The padding stays unread, so that the layers before can leave it out.
                real = reshape(masking["condition"], (*tokens, *[1] * (rank - 2)))
                whole = select(real, x, ZERO)
            narrow[x] = sliced(whole, whole_but(sizes, 1, Range(position, 1)))
        return narrow[x]

    for node in reversed(nodes):
        op, y = node.op, node.result
        with placed(node.scope, node.order[0]):
            inputs = node.inputs | {
                name: narrowed(
                    node[name], (node[name] if keeps_its_axes(node, node[name]) else y).ndim
                )
                for name in _narrowed_inputs(node, read)
            }
            sizes = (y.sizes[0], 1, *y.sizes[2:])
            if isinstance(op, Drop):
                places = Fill(Type((batch,), INT), position, length)()
                x = reshape(inputs["x"], (1, batch, volume(sizes[2:])))
                op, inputs = DropPacked(op.rate, op.site, length), {"x": x, "places": places}
            elif isinstance(op, Attend) and "bias" in inputs:
                inputs["bias"] = sliced(node["bias"], whole_but(node["bias"].sizes, 2, Range(0, 1)))
            elif isinstance(op, Reshape):
                op = Reshape(sizes)
            elif isinstance(op, Slice):
                op = Slice((op.ranges[0], Range(0, 1), *op.ranges[2:]))
            narrow[y] = reshape(op(**inputs), sizes)
    with placed(read.scope, read.order[0]):
        return sliced(narrow[read["x"]], (read.op.ranges[0], Range(0, 1), *read.op.ranges[2:]))


def only_positions_read(graph: Graph) -> Graph:
    substitutes = {
        read.result: _one_position(read, nodes)
        for read, nodes in _narrowed_nodes(graph).items()
        if isinstance(read.op, Slice) and any(isinstance(node.op, Product) for node in nodes)
    }
    return graph.substituted(substitutes) if substitutes else graph


def labels_served(graph: Graph) -> dict[Node, Tensor]:
    """Maps each loss that ignores some positions, and all that serves it alone, to its labels."""
    if not any(map(_ignores_positions, graph.nodes)):
        return {}
    return {
        node: read["labels"]
        for read, nodes in _narrowed_nodes(graph).items()
        if isinstance(read.op, CrossEntropy)
        for node in (read, *nodes)
    }
