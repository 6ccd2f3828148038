"""Has products round their operands to a narrower number format."""

import functools

from .. import _core
from .._graph.graph import Graph, Substitutes, outputs_of, rewritten
from .._graph.node import Node
from .._graph.tensor import Tensor
from .._operations.convolution import Convolve
from .._operations.product import product
from .._operations.shaping import Range, reshape, sliced

PRECISIONS = ("float32", "bfloat16", "int16", "int8", "auto")
# A product does not fuse with batch norms. Integers repay that from this many weights for each
# channel that a convolution reads or writes.
LEAST_INTEGER_WIDTH = 96


def checked_precision(precision: object) -> str:
    """Checks a user's precision, and settles ``"auto"`` for this CPU."""
    if not (isinstance(precision, str) and precision in PRECISIONS):
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    return max("float32", "int16", key=_core.speed_of) if precision == "auto" else precision


def _as_product(least_width: int, node: Node, graph: Graph) -> Substitutes | None:
    sizes, x, weight = node.op.conv.arguments, node["x"], node["weight"]
    pads = [sizes[f"pad_{side}"] for side in ("top", "bottom", "left", "right")]
    if weight.sizes[:2] != (1, 1) or sizes["groups"] != 1 or any(pads):
        return None
    ins, outs = weight.sizes[2:]
    if ins * outs < least_width * (ins + outs):
        return None
    steps = (1, sizes["stride_h"], sizes["stride_w"], 1)
    lengths = (*node["y"].sizes[:3], x.sizes[3])
    pixels: Tensor = sliced(x, [Range(0, n, step) for n, step in zip(lengths, steps)])
    return {node["y"]: product(pixels, reshape(weight, weight.sizes[2:]), node.inputs.get("bias"))}


def with_pointwise_products(graph: Graph, precision: str) -> Graph:
    """Turns 1x1 convolutions into products, which alone have other number formats.

    It must run before sums and clamps are fused.
    """
    if precision == "float32":
        return graph
    least_width = 0 if precision == "bfloat16" else LEAST_INTEGER_WIDTH
    return rewritten(graph, {Convolve: [functools.partial(_as_product, least_width)]})


def in_precision(graph: Graph, precision: str) -> Graph:
    if precision == "float32":
        return graph
    substitutes = dict[Tensor, Tensor]()
    for node in graph.nodes:
        if "precision" in node.op.setting_names:
            substitutes |= outputs_of(node, node.changed(node.op.changed(precision=precision)))
    return graph.substituted(substitutes)
