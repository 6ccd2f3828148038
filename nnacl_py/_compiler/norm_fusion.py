"""Rules that let convolutions do some of the work of the batch norms on either side."""

from collections.abc import Sequence

from .._graph.graph import Graph, Rule, Substitutes, outputs_of
from .._graph.node import Node
from .._graph.sizes import Question, holds, volume
from .._graph.tensor import Tensor
from .._operations.activation import NO_CLAMP
from .._operations.convolution import (
    Convolve,
    ConvolveBackward,
    ConvolveGradInput,
    ConvolveGradWeights,
)
from .._operations.normalization import GradSums, Moments, Normalize, NormalizeGrad
from .._operations.window import CONVOLUTION_ARGUMENTS, Convolution

LARGE_INPUT_FLOATS = 1 << 19  # smaller tensors stay in the cache anyway
MOST_FILTERS_TO_READ_ONCE = 256
# A joint backward pass gives each chunk of pixels a whole dw of its own.
FEWEST_JOINT_PIXELS = 1024
MOST_JOINT_WEIGHTS = 1 << 15
# Winograd's keeps all of dw, four times as large once transformed, in the cache.
MOST_JOINT_CHANNEL_PAIRS = 64 * 64
# A depthwise one multiplies its padding too, and takes a pass for every nine taps.
MOST_JOINT_TAPS = 25


_HAS_JOINT_BACKWARD = Question("conv_has_joint_backward", CONVOLUTION_ARGUMENTS)
_READS_NORM = Question("conv_reads_norm", CONVOLUTION_ARGUMENTS)


def _gains_by_joint_backward(conv: Convolution) -> bool:
    *kernel, ins, outs = conv.weight_shape
    if conv.groups > 1:
        gains = volume(kernel) <= MOST_JOINT_TAPS
    else:
        most = MOST_JOINT_WEIGHTS if kernel == [1, 1] else MOST_JOINT_CHANNEL_PAIRS
        gains = ins * outs <= most and volume(conv.input_shape[:3]) >= FEWEST_JOINT_PIXELS
    return gains and holds(_HAS_JOINT_BACKWARD, *conv.numbers)


def _gains_by_normalizing(conv: Convolution) -> bool:
    """Tells whether normalising while reading pays: the input must be read about once."""
    filters = conv.output_shape[-1]
    is_narrow = conv.kernel == (1, 1) and filters <= MOST_FILTERS_TO_READ_ONCE
    reads_once = is_narrow or 1 < conv.groups == conv.input_shape[-1]
    if reads_once and volume(conv.input_shape) >= LARGE_INPUT_FLOATS:
        return holds(_READS_NORM, *conv.numbers)
    return _gains_by_joint_backward(conv)


def _split_backward(node: Node, graph: Graph) -> Substitutes | None:
    conv, dy, dx, dweight = node.op.conv, node["dy"], node["dx"], node["dweight"]
    if dx in graph.readers and dweight in graph.readers and _gains_by_joint_backward(conv):
        return None
    return {
        dweight: ConvolveGradWeights(conv)(dy=dy, x=node["x"]),
        dx: ConvolveGradInput(conv)(dy=dy, weight=node["weight"]),
    }


def _is_batch_norm(node: Node) -> bool:
    samples, _, channels, groups = node.op.grouping
    return type(samples) is int and samples == 1 and channels == groups


def _moments_from_convolution(node: Node, graph: Graph) -> Substitutes | None:
    maker = node["x"].node
    if maker is None or not isinstance(maker.op, Convolve) or not _is_batch_norm(node):
        return None
    return {node["moments"]: maker["moments"]}


def _read_only_as(name: str, tensor: Tensor, graph: Graph, kinds: tuple[type, ...]) -> list[Node]:
    """Returns a tensor's readers, if all are of these kinds and have it as that input alone."""
    readers = graph.readers[tensor]
    able = [n for n in readers if n and isinstance(n.op, kinds) and n.inputs.get(name) is tensor]
    return able if len(set(able)) == len(readers) else []


def _normalize_while_reading(node: Node, graph: Graph) -> Substitutes | None:
    """Moves a norm into the convolution after it, so that its output is never stored."""
    kinds = (Convolve, ConvolveBackward, ConvolveGradWeights)
    readers = _read_only_as("x", node["y"], graph, kinds)
    forward = [reader for reader in readers if isinstance(reader.op, Convolve)]
    if "addend" in node.inputs or not _is_batch_norm(node) or len(forward) != 1:
        return None
    if any("norm_saved" in n.inputs for n in readers) or not _gains_by_normalizing(
        forward[0].op.conv
    ):
        return None
    inputs = {"x": node["x"], "norm_saved": node["saved"], "norm_bias": node["bias"]}
    substitutes: dict[Tensor, Tensor] = {}
    for reader in readers:
        fused = reader.changed(reader.op.changed(norm_clamp=node.op.clamp), **inputs)
        substitutes |= outputs_of(reader, fused)
    return substitutes


def _sums_from_convolution(node: Node, graph: Graph) -> Substitutes | None:
    maker = node["dy"].node
    if maker is None or maker.inputs.get("norm_saved") is not node["saved"]:
        return None
    readers = _read_only_as("dy", node["dy"], graph, (GradSums, NormalizeGrad))
    if not isinstance(maker.op, ConvolveBackward) or not _of_one_norm(readers):
        return None
    substitutes = {node["sums"]: maker["norm_sums"]}
    for reader in readers:
        if reader is not node:  # the convolution has applied the clamp's mask
            substitutes |= outputs_of(reader, reader.changed(reader.op.changed(clamp=NO_CLAMP)))
    return substitutes


def _of_one_norm(nodes: Sequence[Node]) -> bool:
    return len({node["saved"] for node in nodes}) == 1


def _differentiate_while_reading(node: Node, graph: Graph) -> Substitutes | None:
    """Moves a norm's gradient into the convolution before it, so that it is never stored."""
    readers = _read_only_as("dy", node["dx"], graph, (ConvolveBackward,))
    if len(readers) != 1 or "next_x" in readers[0].inputs or not _is_batch_norm(node):
        return None
    inputs = {f"next_{name}": node[name] for name in ("x", "saved", "bias", "line")}
    (reader,) = readers
    fused = reader.changed(reader.op.changed(next_clamp=node.op.clamp), dy=node["dy"], **inputs)
    return outputs_of(reader, fused)


SPLITS: dict[type, list[Rule]] = {ConvolveBackward: [_split_backward]}
# In this order: a norm's gradient moves only once its clamp is settled.
STAGES: list[dict[type, list[Rule]]] = [
    {Normalize: [_normalize_while_reading]},
    {Moments: [_moments_from_convolution], GradSums: [_sums_from_convolution]},
    {NormalizeGrad: [_differentiate_while_reading]},
]
