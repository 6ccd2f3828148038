"""Rules that cancel permutations of axes, or leave them to a product's strides."""

from collections.abc import Sequence

from .._graph.graph import Graph, Rule, Substitutes
from .._graph.node import Node
from .._graph.sizes import is_fixed
from .._graph.tensor import Tensor
from .._operations.activation import NO_CLAMP
from .._operations.product import Product
from .._operations.shaping import Permute, permute

MOST_NARROW_COLUMNS, FEWEST_WIDE_ROWS = 8, 128


def _maker(tensor: Tensor, kind: type) -> Node | None:
    return tensor.node if tensor.node and isinstance(tensor.node.op, kind) else None


def _then(first: Sequence[int], second: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(first if second is None else (first[axis] for axis in second))


def merge_permutations(node: Node, graph: Graph) -> Substitutes | None:
    if (earlier := _maker(node["x"], Permute)) is None:
        return None
    return {node["y"]: permute(earlier["x"], _then(earlier.op.axes, node.op.axes))}


def _swapped(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    return _then(axes or range(rank), [*range(rank - 2), rank - 1, rank - 2])


def _exchange_operands(node: Node, graph: Graph) -> Substitutes | None:
    """The transpose of ``a @ b`` is that of b times that of a."""
    product = _maker(node["x"], Product)
    if product is None or node.op.axes != _swapped(None, node["x"].ndim):
        return None
    if len(product.inputs) > 2 or product.op.clamp != NO_CLAMP or not graph.is_read_once(node["x"]):
        return None
    a, b = product["a"], product["b"]
    op = Product(_swapped(product.op.b_axes, b.ndim), _swapped(product.op.a_axes, a.ndim))
    return {node["y"]: op(a=b, b=a)}


def _read_in_place(node: Node, graph: Graph) -> Substitutes | None:
    op, inputs = node.op, {}
    for name in ("a", "b"):
        if (earlier := _maker(node[name], Permute)) is not None:
            axes = _then(earlier.op.axes, getattr(op, f"{name}_axes"))
            if len(axes) - 1 in axes[-2:]:  # the kernel needs rows or columns to be contiguous
                op, inputs[name] = op.changed(**{f"{name}_axes": axes}), earlier["x"]
    return {node["y"]: node.changed(op, **inputs)["y"]} if inputs else None


RULES: dict[type, list[Rule]] = {
    Permute: [merge_permutations, _exchange_operands],
    Product: [_read_in_place],
}


def _narrow_side_first(node: Node, graph: Graph) -> Substitutes | None:
    """Computes a narrow weight's gradient as its transpose.

    A weight's gradient of few columns would fill half a vector, and read x across its rows.
    """
    sizes = node["y"].sizes
    if node.op.a_axes != (1, 0) or len(node.inputs) > 2 or not is_fixed(sizes) or sizes[2:]:
        return None
    if node.op.clamp != NO_CLAMP or sizes[1] > MOST_NARROW_COLUMNS or sizes[0] < FEWEST_WIDE_ROWS:
        return None
    flipped = Product(None if node.op.b_axes == (1, 0) else (1, 0), None)
    return {node["y"]: permute(flipped(a=node["b"], b=node["a"]), (1, 0))}


# By themselves, since the other rules would undo them.
NARROW_GRADIENTS: dict[type, list[Rule]] = {Product: [_narrow_side_first]}
