"""LSTM and GRU. ONNX knows only lengths, so a mask's real steps are first moved to the front."""

from typing import Any, NamedTuple

import numpy as np

from ..._graph.sizes import Sizes
from ..._graph.tensor import BOOL, INT
from .._gates import our_columns
from .builder import Builder, Value


class _Packing(NamedTuple):
    lengths: str
    places: str  # of each step, once the real ones come first
    steps: str  # at each place


def _packing(b: Builder, mask: Value) -> _Packing:
    is_real, one = b.read(mask, dtype=BOOL), b.constant(1, np.int64)
    counted = b.cast(is_real, np.int64)
    lengths = b.node("ReduceSum", counted, b.sizes.vector([1]))
    so_far = b.node("CumSum", counted, one)
    steps = b.node("Range", b.constant(0, np.int64), b.sizes.scalar(mask.sizes[1], np.int64), one)
    steps = b.node("Add", steps, b.node("Sub", counted, counted))  # a row for each of the mask's
    behind = b.node("Add", lengths, b.node("Sub", steps, so_far))
    places = b.node("Where", is_real, b.node("Sub", so_far, one), behind)
    inverse = b.node("ScatterElements", steps, places, steps, axis=1)
    return _Packing(b.cast(b.node("Squeeze", lengths, b.sizes.vector([1])), INT), places, inverse)


def _reordered(b: Builder, x: str, order: str) -> str:
    return b.node("GatherND", x, b.node("Unsqueeze", order, b.sizes.vector([2])), batch_dims=1)


def _weights(b: Builder, layer: Any, operator: str) -> list[str]:
    """Runtimes fold these nodes, and the initializers keep their names and layouts."""
    columns, first = b.constant(our_columns(operator, layer.units), np.int64), b.sizes.vector([0])

    def stacked(name: str) -> str:
        arrays = [b.weight(layer.params[name + direction]) for direction in layer._directions]
        both = b.node("Concat", *[b.node("Unsqueeze", array, first) for array in arrays], axis=0)
        return b.node("Gather", both, columns, axis=-1)

    matrices = [b.node("Transpose", stacked(f"weight_{s}"), perm=[0, 2, 1]) for s in ("ih", "hh")]
    if not layer.use_bias:
        return [*matrices, ""]
    return [*matrices, b.node("Concat", stacked("bias_ih"), stacked("bias_hh"), axis=1)]


def write_recurrent(b: Builder, layer: Any, x: Value, sizes: Sizes, *masks: Value) -> str:
    operator, packing = layer._cell.upper(), _packing(b, *masks) if masks else None
    steps = _reordered(b, x.name, packing.steps) if packing else x.name
    y = b.node(
        operator,
        b.node("Transpose", steps, perm=[1, 0, 2]),
        *_weights(b, layer, operator),
        *([packing.lengths] if packing else []),
        hidden_size=layer.units,
        direction="bidirectional" if layer.bidirectional else "forward",
        **({"linear_before_reset": 1} if operator == "GRU" else {}),
    )
    if not layer.return_sequences:
        b.nodes[-1].output.insert(0, f"{y}_steps")  # the final state is the second result
    y = b.node("Transpose", y, perm=[2, 0, 1, 3] if layer.return_sequences else [1, 0, 2])
    y = b.node("Reshape", y, b.sizes.vector([*[0] * (len(sizes) - 1), sizes[-1]]))
    return _reordered(b, y, packing.places) if packing and layer.return_sequences else y
