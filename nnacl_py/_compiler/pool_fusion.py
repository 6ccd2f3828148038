"""Rules that give a max pool to the convolution before it, whose output is then never stored."""

from .._graph.graph import Graph, Rule, Substitutes, outputs_of
from .._graph.node import Node, placed
from .._graph.sizes import differ, volume
from .._operations.convolution import (
    Convolve,
    ConvolveAndPool,
    ConvolveBackward,
    ConvolveGradWeights,
)
from .._operations.pooling import MaxPool, MaxPoolGrad, Windows
from .._operations.window import Convolution
from .epilogues import private_maker

LARGE_OUTPUT_FLOATS = 1 << 18  # smaller tensors stay in the cache anyway


def _gains(conv: Convolution, windows: Windows) -> bool:
    window = tuple(axis.kernel for axis in windows.axes)
    if conv.groups > 1 or conv.kernel == (1, 1) or any(type(side) is not int for side in window):
        return False
    if window not in ((2, 2), (1, 2), (2, 1)):
        return False
    for axis, count in zip(windows.axes, windows.output_shape[1:]):
        if differ((axis.stride, axis.before, count), (axis.kernel, 0, axis.size // axis.kernel)):
            return False
    return volume(conv.output_shape) >= LARGE_OUTPUT_FLOATS


def _pool_while_writing(node: Node, graph: Graph) -> Substitutes | None:
    maker = private_maker(node["x"], graph)
    if maker is None or type(maker.op) is not Convolve or "addend" in maker.inputs:
        return None
    if not _gains(maker.op.conv, node.op.windows):
        return None
    op = ConvolveAndPool(maker.op.conv, node.op.windows, node.op.clamp)
    with placed(maker.scope, maker.order[0]):
        return outputs_of(node, Node(op, maker.inputs))


def _unpool_while_reading(node: Node, graph: Graph) -> Substitutes | None:
    reader, *others = graph.readers[node["dx"]]
    if others or not reader or not isinstance(reader.op, (ConvolveBackward, ConvolveGradWeights)):
        return None
    maker = node["winners"].node
    if maker is None or not isinstance(maker.op, ConvolveAndPool):
        return None
    op = reader.op.changed(**maker.op.halving)
    return outputs_of(reader, reader.changed(op, dy=node["dy"], winners=node["winners"]))


FORWARD: dict[type, list[Rule]] = {MaxPool: [_pool_while_writing]}
BACKWARD: dict[type, list[Rule]] = {MaxPoolGrad: [_unpool_while_reading]}
