"""LSTM and GRU. Each of PyTorch's stacked layers is one of ours."""

from collections.abc import Sequence
from typing import Any

from ... import functional as F
from ... import layers
from ..._graph.tensor import Tensor
from ..._lowering.values import permuted, pinned, require
from ...layers._recurrent import REVERSE
from ..calls import Call, Refused, rule
from ..tensors import is_filled_with

SWAP_STEPS = (1, 0, 2)


def _our_state(parts: Sequence[Tensor], depth: int, directions: int) -> Tensor:
    """Returns one layer's ``(batch, parts, directions * units)``."""
    own = F.stack([part[depth * directions : (depth + 1) * directions] for part in parts])
    _, _, rows, units = own.sizes
    return F.reshape(permuted(own, (2, 0, 1, 3)), (rows, len(parts), directions * units))


def _their_state(finals: Sequence[Tensor], part: int, units: int) -> Tensor:
    """Returns ``(layers * directions, batch, units)`` of the hidden state, or of the cell."""
    joined = F.concat([final[:, part] for final in finals], 1)
    return permuted(
        F.reshape(joined, (joined.sizes[0], joined.sizes[1] // units, units)), SWAP_STEPS
    )


@rule("lstm.input", "gru.input")
def recurrent(
    call: Call,
    x: Tensor,
    state: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Any]:
    kind, parts = (layers.LSTM, state) if call.name == "lstm" else (layers.GRU, [state])
    directions, stems = ("", REVERSE)[: 1 + bidirectional], ("weight", "bias")[: 1 + has_biases]
    keys = [f"{stem}_{side}{end}" for end in directions for stem in stems for side in ("ih", "hh")]
    require(len(weights) == count * len(keys), "with proj_size")
    units, finals = weights[1].shape[1], []
    has_state = any(call.is_read[1:]) or not all(is_filled_with(part, 0) for part in parts)
    x = x if batch_first else permuted(x, SWAP_STEPS)
    for depth in range(count):
        own = dict(zip(keys, weights[depth * len(keys) :]))
        x = layers.Dropout(dropout)(x) if depth and training and dropout else x
        x, length = pinned(x, own["weight_ih"].shape[1]), x.sizes[1]
        layer = kind(units, return_sequences=True, bidirectional=bidirectional, use_bias=has_biases)
        if has_state:
            y = call.apply(layer, x, _our_state(parts, depth, len(directions)), **own)
            x = F.reshape(y[:, :length], (y.sizes[0], length, y.sizes[2]))
            finals.append(F.reshape(y[:, length:], (y.sizes[0], len(parts), y.sizes[2])))
        else:
            x = call.apply(layer, x, **own)
    states = [_their_state(finals, i, units) if finals else Refused("") for i in range(len(parts))]
    return [x if batch_first else permuted(x, SWAP_STEPS), *states]
