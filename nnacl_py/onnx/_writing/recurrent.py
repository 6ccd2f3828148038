"""LSTM and GRU. ONNX knows only lengths, so a mask's real steps are first moved to the front."""

from typing import Any, NamedTuple

import numpy as np

from ..._graph.sizes import Sizes
from ..._graph.tensor import BOOL, FLOAT, INT
from ..._operations.recurrent import STATE_PARTS
from ...layers._recurrent import WEIGHTS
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


class Recurrence(NamedTuple):
    cell: str
    units: int
    direction: str
    weights: dict[str, list[str]]  # by our names, for each direction; biases may be absent
    every_step: bool = True
    with_state: bool = False


def _weights(b: Builder, r: Recurrence) -> list[str]:
    """Runtimes fold these nodes, and the initializers keep their names and layouts."""
    order, first = our_columns(r.cell.upper(), r.units), b.sizes.vector([0])
    columns = b.constant(order, np.int64)

    def stacked(name: str) -> str:
        arrays = r.weights.get(name) or [b.constant(0 * order)]
        both = b.node("Concat", *[b.node("Unsqueeze", array, first) for array in arrays], axis=0)
        return b.node("Gather", both, columns, axis=-1)

    matrices = [b.node("Transpose", stacked(name), perm=[0, 2, 1]) for name in WEIGHTS[:2]]
    if not r.weights.keys() & WEIGHTS[2:]:
        return [*matrices, ""]
    return [*matrices, b.node("Concat", *map(stacked, WEIGHTS[2:]), axis=1)]


def _initial_parts(b: Builder, r: Recurrence, state: str) -> list[str]:
    """Gives each part of our state as ``(directions, batch, units)``."""
    directions = len(r.weights["weight_hh"])
    split = b.node("Reshape", state, b.sizes.vector([0, 0, directions, r.units]))
    turned = b.node("Transpose", split, perm=[1, 2, 0, 3])
    parts = range(STATE_PARTS[r.cell])
    return [b.node("Gather", turned, b.constant(part, np.int64)) for part in parts]


def write_recurrence(
    b: Builder, r: Recurrence, x: str, mask: Value | None, state: Value | None
) -> str:
    operator, packing = r.cell.upper(), _packing(b, mask) if mask else None
    initial = b.read(state, dtype=FLOAT) if state else ""
    optional = [
        packing.lengths if packing else "",
        *(_initial_parts(b, r, initial) if state else []),
    ]
    steps = b.node(
        operator,
        b.node("Transpose", _reordered(b, x, packing.steps) if packing else x, perm=[1, 0, 2]),
        *_weights(b, r),
        *(optional if any(optional) else []),
        hidden_size=r.units,
        direction=r.direction,
        **({"linear_before_reset": 1} if operator == "GRU" else {}),
    )
    finals = [f"{steps}_{part}" for part in ("hidden", "memory")]
    finals = finals[: STATE_PARTS[r.cell] if r.with_state else not r.every_step]
    b.nodes[-1].output.extend(finals)
    width = r.units * len(r.weights["weight_hh"])

    def joined(y: str, order: list[int], *leading: int) -> str:
        y = b.node("Transpose", y, perm=order)
        return b.node("Reshape", y, b.sizes.vector([0, *leading, width]))

    if not r.every_step:
        return joined(finals[0], [1, 0, 2])
    y = joined(steps, [2, 0, 1, 3], 0)
    y = _reordered(b, y, packing.places) if packing else y
    if not r.with_state:
        return y
    final = b.node("Concat", *[joined(part, [1, 0, 2], 1) for part in finals], axis=1)
    if packing and state:  # runtimes end a row without real steps in zeros
        lengths = b.node("Unsqueeze", packing.lengths, b.sizes.vector([1, 2]))
        final = b.node("Where", b.cast(lengths, BOOL), final, initial)
    return b.node("Concat", y, final, axis=1)


def write_recurrent(b: Builder, layer: Any, x: Value, sizes: Sizes, *others: Value) -> str:
    mask, state = (next((v for v in others if len(v.sizes) == rank), None) for rank in (2, 3))
    weights = {
        name: [b.weight(layer.params[name + direction]) for direction in layer.directions]
        for name in WEIGHTS
        if name in layer.params
    }
    direction = "bidirectional" if layer.bidirectional else "forward"
    shape = layer.return_sequences or state is not None, state is not None
    recurrence = Recurrence(layer.cell_kind, layer.units, direction, weights, *shape)
    return write_recurrence(b, recurrence, x.name, mask, state)
