"""Rules that give a sum, an activation or a gate to its neighbour, to spare a trip to memory."""

from .._graph.graph import Graph, Rule, Substitutes, outputs_of
from .._graph.node import Node
from .._graph.sizes import differ, is_fixed
from .._graph.tensor import Tensor
from .._operations.activation import NO_CLAMP, Activate, Clamping
from .._operations.convolution import Convolve, ConvolveBackward, ConvolveGradInput
from .._operations.elementwise import Binary
from .._operations.gated import Gate
from .._operations.gathering import TakeGrad
from .._operations.normalization import Normalize, NormalizeAndActivate
from .._operations.pooling import MaxPool
from .._operations.product import Product
from .._operations.rows import LayerNormalizeGrad

TAKE_ADDEND = (
    Convolve,
    ConvolveBackward,
    ConvolveGradInput,
    LayerNormalizeGrad,
    Normalize,
    Product,
    TakeGrad,
)
# A product this shallow, such as an adapter's, is over before its result's memory has arrived.
SHALLOW_DEPTH = 32


def private_maker(tensor: Tensor, graph: Graph) -> Node | None:
    """Returns the node whose first output this is, if it has no other reader and no clamp yet."""
    node: Node | None = tensor.node
    if node is None or node.result is not tensor or not graph.is_read_once(tensor):
        return None
    return node if getattr(node.op, "clamp", NO_CLAMP) == NO_CLAMP else None


def _follows_side_results(tensor: Tensor, node: Node, graph: Graph) -> bool:
    """Tells whether the tensor needs a later output of the node, which then cannot read it."""
    pending, seen = list(node.outputs.values())[1:], set[Node]()
    last = graph.positions.get(tensor.node, -1)  # no later node can lead to the tensor
    while pending:
        if (result := pending.pop()) is tensor:
            return True
        for reader in graph.readers.get(result, ()):
            if reader is not None and reader not in seen and graph.positions[reader] <= last:
                seen.add(reader)
                pending += reader.outputs.values()
    return False


def _is_shallow(node: Node | None) -> bool:
    if node is None or not isinstance(node.op, Product) or node.op.a_axes is not None:
        return False
    return is_fixed(depth := node["a"].sizes[-1:]) and depth[0] <= SHALLOW_DEPTH


def _sum_under_adapter(node: Node, graph: Graph) -> Substitutes | None:
    """Gives a third term to the product to which a shallow one is added."""
    if node.op.kind != "add" or node.op.clamp != NO_CLAMP:
        return None
    for own, other in ((node["a"], node["b"]), (node["b"], node["a"])):
        adapter = private_maker(own, graph)
        if not (adapter and _is_shallow(adapter) and "addend" in adapter.inputs):
            continue
        base = private_maker(adapter["addend"], graph)
        is_free = base and isinstance(base.op, Product) and "addend" not in base.inputs
        if base and is_free and not differ(own.sizes, other.sizes):
            return {node["y"]: adapter.changed(addend=base.changed(addend=other).result).result}
    return None


def _sum_into_maker(node: Node, graph: Graph) -> Substitutes | None:
    if node.op.kind != "add":
        return None
    # The later one, by when the other exists; or a shallow one, which then writes to the cache.
    a, b = sorted(
        node.inputs.values(), key=lambda t: (_is_shallow(t.node), t.node.order) if t.node else ()
    )
    for own, other in ((b, a), (a, b)):
        maker = private_maker(own, graph)
        if maker is None or not isinstance(maker.op, TAKE_ADDEND):
            continue
        if _follows_side_results(other, maker, graph):
            continue
        is_bias = isinstance(maker.op, Product) and other.ndim == 1
        name = "bias" if is_bias else "addend"
        fits = not differ(other.sizes, own.sizes[-1:] if is_bias else own.sizes)
        clamps = node.op.clamp != NO_CLAMP
        if fits and name not in maker.inputs and (isinstance(maker.op, Clamping) or not clamps):
            op = maker.op.changed(clamp=node.op.clamp) if clamps else maker.op
            fused = maker.changed(op, **{name: other})
            return outputs_of(maker, fused) | {node["y"]: fused.result}
    return None


def _clamp_into_neighbour(node: Node, graph: Graph) -> Substitutes | None:
    if (clamp := node.op.function.clamp) is None:
        return None
    reader, *others = graph.readers[node["y"]]
    if reader and isinstance(reader.op, MaxPool) and reader.op.clamp == NO_CLAMP and not others:
        # A clamp commutes with a maximum, and is less work after it.
        return outputs_of(reader, reader.changed(reader.op.changed(clamp=clamp), x=node["x"]))
    maker = private_maker(node["x"], graph)
    if maker is None or not isinstance(maker.op, Clamping):
        return None
    fused = maker.changed(maker.op.changed(clamp=clamp))
    return outputs_of(maker, fused) | {node["y"]: fused.result}


def _activation_into_norm(node: Node, graph: Graph) -> Substitutes | None:
    function, maker = node.op.function, private_maker(node["x"], graph)
    if maker is None or type(maker.op) is not Normalize or "addend" in maker.inputs:
        return None
    if function.output_tells_gradient and function.kind != "leaky_relu":
        return None
    return {node["y"]: maker.changed(NormalizeAndActivate(maker.op.grouping, function)).result}


def _gate_into_product(node: Node, graph: Graph) -> Substitutes | None:
    a, b = node["a"], node["b"]
    if node.op.kind != "multiply" or node.op.clamp != NO_CLAMP:
        return None
    for opened, x in ((a, b), (b, a)):
        maker = private_maker(opened, graph)
        if maker is None or type(maker.op) is not Activate or differ(a.sizes, b.sizes):
            continue
        if not maker.op.function.output_tells_gradient:
            return {node["y"]: Gate(maker.op.function)(gate=maker["x"], x=x)}
    return None


SUMS: dict[type, list[Rule]] = {Binary: [_sum_into_maker]}
ALL: dict[type, list[Rule]] = {
    Binary: [_sum_into_maker, _sum_under_adapter, _gate_into_product],
    Activate: [_clamp_into_neighbour, _activation_into_norm],
}
