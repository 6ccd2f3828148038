"""Gives products the frozen weights in the kernel's own layout, where that pays.

Trained weights change in every step, so they are packed inside each call instead.
"""

from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.sizes import volume
from .._graph.tensor import Frozen, Tensor
from .._operations.packed import packed_length, packed_matrix
from .._operations.product import Product

# With more rows, packing inside the product costs under 5%. With very few, it reads plain weights
# in place.
PLAIN_ROWS, TRANSPOSED_ROWS = (8, 512), (1, 256)
# In integers, products with few rows still run in float32.
MOST_FLOAT_ROWS = 64
# Each packed form is a second copy, and memory is short where frozen weights are large.
MOST_PACKED_FLOATS = 16 << 20
# But bytes are small, and the dearest to quantise. Theirs may take this share of the weights' size.
SHARE_FOR_INT8 = 0.5


def _form_for(node: Node) -> str | None:
    """Returns the precision of the packed form that this product would gain from."""
    precision, rows = node.op.precision, volume(node["y"].sizes[:-1])
    fewest, most = TRANSPOSED_ROWS if node.op.b_axes == (1, 0) else PLAIN_ROWS
    if precision == "float32":
        return precision if fewest <= rows <= most else None
    if precision == "bfloat16":
        return None
    if rows > MOST_FLOAT_ROWS:
        return precision
    return "float32" if fewest <= rows else None


def with_packed_weights(graph: Graph) -> Graph:
    products = [
        (node, b.parameter)
        for node in graph.nodes
        if isinstance(node.op, Product) and isinstance(b := node["b"], Frozen) and b.ndim == 2
    ]
    in_bytes = {weight for node, weight in products if node.op.precision == "int8"}
    room = max(MOST_PACKED_FLOATS, SHARE_FOR_INT8 * sum(weight.array.size for weight in in_bytes))
    substitutes = dict[Tensor, Tensor]()
    for node, weight in products:
        transposed = node.op.b_axes == (1, 0)
        if (form := _form_for(node)) is None:
            continue
        if 0 < (length := packed_length(weight, transposed, form)) <= room:
            room -= length
            op = node.op.changed(packed=packed_matrix(weight, transposed, form))
            substitutes[node["y"]] = node.changed(op)["y"]
    return graph.substituted(substitutes) if substitutes else graph
