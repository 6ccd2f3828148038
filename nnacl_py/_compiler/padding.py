"""Leaves padding out of all that only attention's keys and masked results depend on.

A tensor's padding is unread if its readers mask it, or work token by token towards results whose
padding is unread. Such tensors are computed for the real tokens alone. Those that also serve
nothing but a loss that ignores some labels are computed for the real tokens that count.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from .._graph.graph import Graph
from .._graph.node import Node, Op, placed
from .._graph.sizes import Size, Sizes, differ, volume
from .._graph.tensor import BOOL, FLOAT, INT, Frozen, Parameter, Stored, Tensor
from .._operations.activation import Activate
from .._operations.attention import Attend, Rotate
from .._operations.elementwise import Binary, Compare, Convert, Select, compare
from .._operations.gathering import LookUp
from .._operations.loss import CrossEntropy
from .._operations.product import Product
from .._operations.random import Drop, DropPacked
from .._operations.rows import LayerNormalize
from .._operations.shaping import Concat, Range, Reshape, Slice, constant, is_same_shape
from .._operations.summing import broadcast_to
from .._operations.tokens import Tokens


class _Selection(NamedTuple):
    """Stands for the tokens that the mask lets through and whose labels count. None takes all."""

    mask: Tensor | None
    labels: Tensor | None = None


def _is_zero(x: Tensor) -> bool:
    is_constant = isinstance(x, Stored) and not isinstance(x, (Parameter, Frozen))
    return is_constant and x.ndim == 0 and not x.array.any()  # type: ignore[attr-defined]


def _mask_under(x: Tensor, sizes: Sizes, is_boolean: bool = True) -> Tensor | None:
    """Returns the mask of ``(batch, length)`` tokens that x is, in whatever shape and type."""
    if differ(x.sizes, (*sizes[:2], *[1] * (len(sizes) - 2))):
        return None
    mask = None
    while True:
        is_boolean |= x.dtype == BOOL
        if is_boolean and x.dtype != FLOAT and not differ(x.sizes, sizes[:2]):
            mask = x
        op = x.node and x.node.op
        if isinstance(op, Reshape) or (isinstance(op, Convert) and not is_boolean):
            x = x.node["x"]
        elif isinstance(op, Compare) and op.kind == "not_equal" and _is_zero(x.node["b"]):
            x = x.node["a"]
        else:
            return mask


def masked_inputs(node: Node) -> dict[str, Tensor | None]:
    """Returns the inputs whose padding the node itself masks, with the mask."""
    op, sizes = node.op, node.result.sizes
    if isinstance(op, Attend) and "mask" in node.inputs:
        return dict.fromkeys("kv", _mask_under(node["mask"], node["k"].sizes[:2]))
    if len(sizes) < 3 or node.result.dtype != FLOAT:
        return {}
    if isinstance(op, Select):
        return {"a": _mask_under(node["condition"], sizes)}
    if isinstance(op, Binary) and op.kind == "multiply":
        return {own: _mask_under(node[other], sizes, False) for own, other in ("ab", "ba")}
    return {}


def tokenwise_inputs(node: Node, tokens: Sizes) -> list[str]:
    """Returns the inputs that vary, if the node treats all ``(batch, length)`` tokens alike."""
    op, y = node.op, node.result
    if y.dtype != FLOAT or y.ndim < 3 or differ(y.sizes[:2], tokens):
        return []
    if isinstance(op, (Activate, Drop, LayerNormalize, Rotate)):
        return ["x"]
    if isinstance(op, Binary):
        return [name for name, x in node.inputs.items() if x.ndim > y.ndim - 2]
    if isinstance(op, Concat) and op.axis > 1:
        return list(node.inputs)
    if isinstance(op, Product) and node["b"].ndim == 2:
        return ["a"]
    if isinstance(op, LookUp) and node["indices"].ndim > 1:
        return ["indices"]
    if isinstance(op, (Reshape, Slice)) and not differ(node["x"].sizes[:2], tokens):
        is_reversed = isinstance(op, Slice) and any(r.step != 1 for r in op.ranges[:2])
        return [] if is_reversed else ["x"]
    return []


def _token_inputs(node: Node, mask: Tensor) -> list[str]:
    """Returns the inputs that differ between tokens.

    Attention also works token by token, among those that its mask lets through.
    """
    if not isinstance(node.op, Attend):
        return tokenwise_inputs(node, mask.sizes)
    is_own = masked_inputs(node).get("k") is mask and not differ(node["q"].sizes[:2], mask.sizes)
    return ["q", "k", "v"] if is_own else []


def keeps_its_axes(node: Node, operand: Tensor) -> bool:
    """Tells whether an operand's first two axes are the result's.

    Broadcasting from fewer axes would put an operand's first two elsewhere.
    """
    return not isinstance(node.op, (Binary, Select)) or operand.ndim == node.result.ndim


def _skipping_nodes(graph: Graph) -> dict[Node, Tensor]:
    """Returns the nodes that can skip padding, each with its mask."""
    skipping: dict[Node, Tensor] = {}
    ignored: dict[Tensor, list[Tensor | None]] = {}  # for each use: the mask that it ignores
    for tensor in graph.outputs:
        ignored[tensor] = [None]
    for node in reversed(graph.nodes):
        mask, *others = ignored.get(node.result, [None])
        is_unread = mask is not None and all(other is mask for other in others)
        masks = masked_inputs(node)
        if mask is not None and is_unread and (names := _token_inputs(node, mask)):
            skipping[node], masks = mask, dict.fromkeys(names, mask)
        for name, tensor in node.inputs.items():
            mask = masks.get(name) if keeps_its_axes(node, tensor) else None
            ignored.setdefault(tensor, []).append(mask)
    # Moving the tokens pays only for the sake of a product.
    useful = {mask for node, mask in skipping.items() if isinstance(node.op, Product)}
    return {node: mask for node, mask in skipping.items() if mask in useful and _can_pack(mask)}


def _can_pack(mask: Tensor) -> bool:
    return isinstance(places := volume(mask.sizes), Size) and places > 1


def _selections(graph: Graph, labels_of: Mapping[Node, Tensor]) -> dict[Node, _Selection]:
    """Returns the nodes that can skip some tokens, in the graph's order."""
    masks = _skipping_nodes(graph)
    chosen = {node: _Selection(mask) for node, mask in masks.items()}
    narrower = {
        node: _Selection(masks.get(node), labels)
        for node, labels in labels_of.items()
        if isinstance(node.op, CrossEntropy) or tokenwise_inputs(node, labels.sizes)
        if _can_pack(labels)
    }
    products = Counter(own for node, own in narrower.items() if isinstance(node.op, Product))
    for node, own in narrower.items():
        # A lone product before the loss is the head. If that is large, it skips rows by itself.
        if products[own] > (1 if own.mask is None else 0):
            chosen[node] = own
    return {node: chosen[node] for node in graph.nodes if node in chosen}


def _varying_inputs(node: Node, selection: _Selection) -> list[str]:
    if isinstance(node.op, CrossEntropy):
        return ["prediction", "labels"]
    if selection.mask is None:
        return tokenwise_inputs(node, node.result.sizes[:2])
    return _token_inputs(node, selection.mask)


def _for_packed(op: Op, tokens: Tokens) -> tuple[Op, dict[str, Tensor]]:
    """Returns the same operation on packed tokens, and the inputs that it then needs."""
    if isinstance(op, Attend):
        return op.changed(packed=True), {}
    if isinstance(op, Drop):
        return DropPacked(op.rate, op.site, tokens.sizes[1]), {"places": tokens.places}
    if isinstance(op, Rotate):
        return op, {"places": tokens.places}
    if isinstance(op, Reshape):
        return Reshape((1, tokens.count, *op.sizes[2:])), {}
    if isinstance(op, Slice):
        return Slice((Range(0, 1), Range(0, tokens.count), *op.ranges[2:])), {}
    return op, {}


def _unpacked(node: Node, made: Node, tokens: Tokens) -> dict[Tensor, Tensor]:
    """Returns what stands in for a node's outputs. A loss's totals are the same when packed."""
    totals = {node[name]: made[name] for name, kind in node.types.items() if not kind.sizes}
    return totals | ({node.result: tokens.unpack(made.result)} if node.result.ndim else {})


def _needless_maskings(graph: Graph, chosen: Mapping[Node, _Selection]) -> dict[Tensor, Tensor]:
    """Finds results that only put zeros where unpacking has put them already."""
    return {
        node.result: x
        for node in graph.nodes
        if isinstance(node.op, Select) and _is_zero(node["b"]) and (x := node["a"]).node in chosen
        if (mask := chosen[x.node].mask) is not None and mask is masked_inputs(node).get("a")
        if not differ(x.sizes, node.result.sizes)
    }


def without_padding(graph: Graph, labels_of: Mapping[Node, Tensor]) -> Graph:
    """``labels_of`` has the nodes of which only the rows with a label that counts are read."""
    packed: dict[tuple[Tensor, Tokens | None, int], Tensor] = {}  # by tensor, tokens and rank
    tokens_of: dict[_Selection, Tokens] = {}
    selections = _selections(graph, labels_of)
    substitutes = _needless_maskings(graph, selections)

    def packed_input(x: Tensor, tokens: Tokens, rank: int) -> Tensor:
        sizes = (*[1] * (rank - x.ndim), *x.sizes)
        if is_same_shape(sizes[:2], (1, 1)):
            return x
        if (key := (x, tokens, rank)) not in packed:
            if (wider := packed.get((x, tokens.among, rank))) is not None:
                packed[key] = tokens.pack_further(wider)
            else:
                packed[key] = tokens.pack(broadcast_to(x, (*tokens.sizes, *sizes[2:])))
        return packed[key]

    for node, selection in selections.items():
        y, (mask, labels) = node.result, selection
        with placed(node.scope, node.order[0]):
            real = _Selection(mask)
            if mask is not None and real not in tokens_of:
                tokens_of[real] = Tokens(mask)
            if labels is not None and selection not in tokens_of:
                counts = compare("less_equal", constant(0, INT), labels)
                tokens_of[selection] = Tokens(counts, tokens_of.get(real))
            tokens = tokens_of[selection]
            op, inputs = _for_packed(node.op, tokens)
            for name in _varying_inputs(node, selection):
                rank = y.ndim if isinstance(op, Binary) else node[name].ndim
                inputs[name] = packed_input(node[name], tokens, rank)
            made = Node(op, node.inputs | inputs)
            packed[y, tokens, y.ndim] = made.result
            substitutes |= _unpacked(node, made, tokens)
    return graph.substituted(substitutes) if substitutes else graph
