"""Rules by which the gradients of a tensor's slices are laid side by side, not padded and added."""

from .._graph.graph import Graph, Rule, Substitutes
from .._graph.node import Node
from .._graph.sizes import is_fixed
from .._graph.tensor import Tensor
from .._operations.activation import NO_CLAMP
from .._operations.elementwise import Binary
from .._operations.shaping import Concat, Embed, Range, concat, is_same_shape, whole_but


def _parts(x: Tensor, axis: int, graph: Graph) -> list[Tensor]:
    node = x._node
    is_joined = node and isinstance(node.op, Concat) and node.op.axis == axis
    return list(node.inputs.values()) if is_joined and graph.is_read_once(x) else [x]


def _band(tensor: Tensor, graph: Graph) -> tuple[int, Range] | None:
    """Where the tensor is zeros but for a fixed stretch of one axis: that axis and stretch."""
    node = tensor._node
    if node is None or not isinstance(node.op, Embed) or not graph.is_read_once(tensor):
        return None
    parts = enumerate(zip(node.op.ranges, tensor._sizes))
    cut = [(axis, r) for axis, (r, size) in parts if not is_same_shape(r, Range(0, size))]
    return cut[0] if len(cut) == 1 and is_fixed(cut[0][1]) and cut[0][1].step == 1 else None


def _join_neighbours(node: Node, graph: Graph) -> Substitutes | None:
    sizes, tensors = node["y"]._sizes, list(node.inputs.values())
    if node.op.kind != "add" or node.op.clamp != NO_CLAMP:
        return None
    bands = [
        (band, t) for t in tensors if is_same_shape(t._sizes, sizes) and (band := _band(t, graph))
    ]
    if len(bands) < 2:
        return None
    ((axis, first), a), ((other_axis, second), b) = sorted(bands, key=lambda pair: pair[0])
    if axis != other_axis or first.start + first.length != second.start:
        return None
    joined = concat([part for t in (a, b) for part in _parts(t._node["x"], axis, graph)], axis)
    both = Range(first.start, first.length + second.length)
    if is_same_shape(both, Range(0, sizes[axis])):
        return {node["y"]: joined}
    return {node["y"]: Embed(whole_but(sizes, axis, both), sizes)(x=joined)}


RULES: dict[type, list[Rule]] = {Binary: [_join_neighbours]}
