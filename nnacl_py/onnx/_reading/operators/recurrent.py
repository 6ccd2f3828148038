"""LSTM and GRU. Files have the steps first, and our layers the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import functional as F
from .... import layers
from ...._base.arrays import Array
from ...._graph.tensor import Tensor
from ...._lowering.values import permuted, pinned, require
from ....layers._recurrent import REVERSE, WEIGHTS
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


def _check_is_usual(node: Node, directions: int, peepholes: Value) -> None:
    usual = USUAL_ACTIVATIONS[node.operator] * directions
    given = [name.lower() for name in node.get("activations", usual)]
    require(given == usual, "with other activations")
    node.ignore("activation_alpha", "activation_beta")  # the usual ones take neither
    node.choice("clip", None)
    node.choice("input_forget", 0)
    require(
        node.operator == "LSTM" or node.get("linear_before_reset"), "with linear_before_reset=0"
    )
    require(peepholes is None or (is_constant(peepholes) and not peepholes.any()), "with peepholes")


def _parameters(operator: str, w: Value, r: Value, bias: Value | None) -> dict[str, Value]:
    columns = np.argsort(our_columns(operator, r.shape[-1]))
    width = len(columns)
    count = w.shape[0]
    biases = (count, 2 * width) if bias is None else bias.shape
    if not (w.shape[:-1] == r.shape[:-1] == (count, width) and biases == (count, 2 * width)):
        raise ValueError(f"its weights of {w.shape}, {r.shape} and {biases} do not match")
    arrays = {"weight_ih": w, "weight_hh": r}
    arrays |= {} if bias is None else {"bias_ih": bias[:, :width], "bias_hh": bias[:, width:]}
    return {
        name + direction: array[index][columns].T
        for name, array in arrays.items()
        for index, direction in enumerate(("", REVERSE)[:count])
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


def _in_the_batch(x: Tensor, state: Value | None, sizes: Sequence[int], steps_first: bool) -> Any:
    """Gives a part of the initial state as ``(batch, directions, units)``."""
    if _is_zeros(state):
        return F.broadcast_to(0.0, (F.size(x, 0), *sizes))
    state = as_tensor(state)
    return F.broadcast_to(
        permuted(state, (1, 0, 2)) if steps_first else state, (F.size(x, 0), *sizes)
    )


def _by_functions(
    node: Node, x: Tensor, mask: Any, weights: dict[str, Value], states: list[Tensor]
) -> list[Tensor]:
    """Gives the steps and the final state's parts, each with the directions side by side."""
    results = []
    for index, direction in enumerate(("", REVERSE)[: states[0].shape[1]]):
        own, first = (
            [weights.get(name + direction) for name in WEIGHTS],
            [s[:, index] for s in states],
        )
        settings = {"mask": mask, "reverse": bool(direction)}
        if node.operator == "LSTM":
            steps, final = F.lstm(x, *own, state=first, **settings)
            results.append([steps, *final])
        else:
            results.append([*F.gru(x, *own, state=first[0], **settings)])
    return [F.concat(parts, -1) for parts in zip(*results)]


def _by_layer(node: Node, layer: Any, x: Tensor, mask: Any, states: list[Tensor]) -> list[Any]:
    """Gives the same, but no steps if the layer has none."""
    first = [F.reshape(s, (None, s.shape[1] * s.shape[2])) for s in states]
    y, final = layer.with_state(x, first if node.operator == "LSTM" else first[0], mask)
    return [y if layer.return_sequences else None, *(final if node.operator == "LSTM" else [final])]


def recurrent(node: Node, x: Tensor, w: Value, r: Value, *optional: Value) -> list[Tensor | None]:
    padded: list[Any] = [*optional, *[None] * (5 - len(optional))]
    bias, lengths, _, _, peepholes = padded
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    directions, steps_first = 1 + (direction == "bidirectional"), node.choice("layout", 0, 1) == 0
    _check_is_usual(node, directions, peepholes)
    given = [w, r, bias]
    is_computed = any(isinstance(array, Tensor) for array in given) or any(
        trained.is_computed for trained in map(node.trained, (1, 2, 3)) if trained
    )
    if is_computed:
        given = [None if a is None else as_tensor(node.weight(i)) for i, a in enumerate(given, 1)]
        require(all(a is None or None not in a.shape for a in given), "with weights of a free size")
    else:
        node.do.spend(constant(w).size + constant(r).size)
    if not (x.ndim == w.ndim == r.ndim == 3 and w.shape[0] == directions):
        raise ValueError(f"its weights of {w.shape} do not suit a {direction} pass over {x.shape}")
    sizes = directions, node.choice("hidden_size", r.shape[-1])
    weights = _parameters(node.operator, *given)
    x, mask = pinned(permuted(x, (1, 0, 2)) if steps_first else x, w.shape[-1]), None
    node.works_along(x, *((0, 1, 2) if is_constant(lengths) else (1, 2)))
    node.steps_along(x, 1)
    if lengths is not None:
        mask = F.arange(F.size(x, 1)) < F.reshape(as_tensor(lengths), (F.size(x, 0), 1))
    if direction == "reverse":
        x, mask = x[:, ::-1], None if mask is None else mask[:, ::-1]
    initial = [node.operand(index) for index in (5, 6)[: 1 + (node.operator == "LSTM")]]
    is_plain = all(map(_is_zeros, initial)) and not (is_computed or node.is_read(2))
    states = [] if is_plain else [_in_the_batch(x, s, sizes, steps_first) for s in initial]
    layer: Any = None if is_computed else _layer(node, x, weights, sizes[1], directions)
    results: list[Any]
    if is_computed:
        results = _by_functions(node, x, mask, weights, states)
    elif not is_plain:
        results = _by_layer(node, layer, x, mask, states)
    else:
        results = [layer(x, mask)] if layer.return_sequences else [None, layer(x, mask)]
    steps, *finals = (y and F.reshape(y, (*y.sizes[:-1], *sizes)) for y in results)
    finals = finals or [steps[:, -1] if direction == "reverse" else _final_states(steps, mask)]
    steps = steps and (steps[:, ::-1] if direction == "reverse" else steps)
    if not steps_first:
        return [steps, *finals]
    return [steps and permuted(steps, (1, 2, 0, 3)), *(permuted(y, (1, 0, 2)) for y in finals)]


OPERATORS: dict[str, Callable[..., Any]] = dict.fromkeys(("GRU", "LSTM"), recurrent)
