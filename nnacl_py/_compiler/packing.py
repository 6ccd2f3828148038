"""Gives products the frozen weights in the kernel's own layout, where that pays.

Trained weights change in every step, so they are packed inside each call instead.
"""

from .._graph.graph import Graph
from .._graph.sizes import volume
from .._graph.tensor import Frozen, Tensor
from .._operations.packed import packed_matrix
from .._operations.product import Product

# With more rows, packing inside the product costs under 5%. With very few, it reads plain weights
# in place.
PLAIN_ROWS, TRANSPOSED_ROWS = (8, 512), (1, 256)
# Only products in float32 read the packed form. In integers, those with few rows still are.
MOST_ROWS = {"bfloat16": 0, "int16": 64, "int8": 64}
# Each packed form is a second copy, and memory is short where frozen weights are large.
MOST_PACKED_FLOATS = 16 << 20


def with_packed_weights(graph: Graph) -> Graph:
    substitutes, room = dict[Tensor, Tensor](), MOST_PACKED_FLOATS
    for node in graph.nodes:
        if not (
            isinstance(node.op, Product) and isinstance(b := node["b"], Frozen) and b.ndim == 2
        ):
            continue
        transposed = node.op.b_axes == (1, 0)
        fewest, most = TRANSPOSED_ROWS if transposed else PLAIN_ROWS
        most = MOST_ROWS.get(node.op.precision, most)
        if b.array.size <= room and fewest <= volume(node["y"].sizes[:-1]) <= most:
            room -= b.array.size
            op = node.op.changed(packed=packed_matrix(b.parameter, transposed))
            substitutes[node["y"]] = node.changed(op)["y"]
    return graph.substituted(substitutes) if substitutes else graph
