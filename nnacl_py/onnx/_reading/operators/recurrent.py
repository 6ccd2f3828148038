"""LSTM and GRU. Files have the steps first, and our layers the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.tensor import Tensor
from ...._lowering.values import permuted, pinned, require
from ....layers._recurrent import REVERSE
from ..._gates import our_columns
from ..node import Node
from ..values import Value, as_tensor, constant, is_constant

USUAL_ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"]}
MOST_CALLS = 64  # of one layer, that are searched for a reader of its steps
ONLY_MOVE = ("broadcast_to", "getitem", "reshape", "permute_dims", "astype")


def _is_zeros(state: Value | None) -> bool:
    """Exporters spread a zero over the free batch, and cut each layer's part out of that."""
    while isinstance(state, Tensor):
        if state.node is None or getattr(state.node.op, "name", "") not in ONLY_MOVE:
            return False
        state = state.node.op.given(state.node.inputs)["x"]
    return state is None or not np.any(state)


def _check_is_usual(node: Node, directions: int, states: list[Value], peepholes: Value) -> None:
    usual = USUAL_ACTIVATIONS[node.operator] * directions
    given = [name.lower() for name in node.get("activations", usual)]
    require(given == usual, "with other activations")
    node.ignore("activation_alpha", "activation_beta")  # the usual ones take neither
    node.choice("clip", None)
    node.choice("input_forget", 0)
    require(
        node.operator == "LSTM" or node.get("linear_before_reset"), "with linear_before_reset=0"
    )
    require(all(map(_is_zeros, states)), "from an initial state other than zeros")
    require(peepholes is None or (is_constant(peepholes) and not peepholes.any()), "with peepholes")
    require(not node.is_read(2), "giving its last cell state")


def _parameters(operator: str, w: Array, r: Array, bias: Array | None) -> dict[str, Array]:
    columns = np.argsort(our_columns(operator, r.shape[-1]))
    width = len(columns)
    biases = (len(w), 2 * width) if bias is None else bias.shape
    if not (w.shape[:-1] == r.shape[:-1] == (len(w), width) and biases == (len(w), 2 * width)):
        raise ValueError(f"its weights of {w.shape}, {r.shape} and {biases} do not match")
    arrays = {"weight_ih": w, "weight_hh": r}
    arrays |= {} if bias is None else {"bias_ih": bias[:, :width], "bias_hh": bias[:, width:]}
    return {
        name + direction: array[index, columns].T
        for name, array in arrays.items()
        for index, direction in enumerate(("", REVERSE)[: len(w)])
    }


def _layer(node: Node, x: Tensor, arrays: dict[str, Array], units: int, directions: int) -> Any:
    """Nodes with the same weights share it, so it gives the steps if any of them needs those."""
    readers, names = node.context.survey.readers, [node.input_name(i) for i in (1, 2, 3)]
    calls = [node.proto, *filter(None, readers[names[0]][:MOST_CALLS])]
    gives_steps = any(call.output[0] and readers[call.output[0]] for call in calls)
    layer = getattr(layers, node.operator)(
        units,
        return_sequences=gives_steps,
        bidirectional=directions == 2,
        use_bias="bias_ih" in arrays,
        name=node.name(),
    )
    sources = dict(zip(("weight_ih", "weight_hh"), names))
    weights = {k: (sources.get(k.removesuffix(REVERSE), names[2]), a) for k, a in arrays.items()}
    node.lend(layer := node.equipped(layer, x, **weights), *names)
    return layer


def _final_states(steps: Tensor, mask: Tensor | None) -> Tensor:
    """Of ``(batch, length, directions, units)``, where real steps come first."""
    if mask is None:
        last = steps[:, -1, :1]
    else:
        is_last = mask & ~F.pad(mask[:, 1:], ((0, 0), (0, 1)))
        last = F.sum(F.where(is_last[:, :, None, None], steps[:, :, :1], 0), 1)
    return F.concat([last, steps[:, 0, 1:]], 1) if steps.shape[2] == 2 else last


def recurrent(
    node: Node,
    x: Tensor,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
) -> list[Tensor | None]:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    directions, steps_first = 1 + (direction == "bidirectional"), node.choice("layout", 0, 1) == 0
    _check_is_usual(node, directions, [hidden, memory], peepholes)
    w, r = constant(w), constant(r)
    if not (x.ndim == w.ndim == r.ndim == 3 and len(w) == directions):
        raise ValueError(f"its weights of {w.shape} do not suit a {direction} pass over {x.shape}")
    node.choice("hidden_size", r.shape[-1])
    node.do.spend(w.size + r.size)
    weights = _parameters(node.operator, w, r, None if bias is None else constant(bias))
    x, mask = pinned(permuted(x, (1, 0, 2)) if steps_first else x, w.shape[-1]), None
    node.works_along(x, *((0, 1, 2) if is_constant(lengths) else (1, 2)))
    node.steps_along(x, 1)
    if lengths is not None:
        mask = F.arange(F.size(x, 1)) < F.reshape(as_tensor(lengths), (F.size(x, 0), 1))
    layer = _layer(node, x, weights, r.shape[-1], directions)
    inputs = [t[:, ::-1] if direction == "reverse" else t for t in (x, mask) if t is not None]
    y = layer(*inputs)
    y = F.reshape(y, (*y.sizes[:-1], directions, layer.units))
    if not layer.return_sequences:
        return [None, permuted(y, (1, 0, 2)) if steps_first else y]
    steps, final = (y[:, ::-1], y[:, -1]) if direction == "reverse" else (y, _final_states(y, mask))
    if steps_first:
        return [permuted(steps, (1, 2, 0, 3)), permuted(final, (1, 0, 2))]
    return [steps, final]


OPERATORS: dict[str, Callable[..., Any]] = dict.fromkeys(("GRU", "LSTM"), recurrent)
