"""The scan of an LSTM or a GRU over the steps of sequences."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, differ, volume
from .._graph.tensor import BOOL, Tensor, Type
from .elementwise import ZERO, add, astype, select
from .product import product
from .shaping import constant, reshape, swap_last_axes
from .summing import sum_to

GATES = {"lstm": 4, "gru": 3}
STATE_PARTS = {"lstm": 2, "gru": 1}  # the hidden state, and an LSTM's memory


def _as_rows(x: Tensor) -> Tensor:
    return reshape(x, (volume(x.sizes[:-1]), x.sizes[-1]))


class _Pass(Op):
    cell: str
    reverse: bool
    every_step: bool
    with_state: bool = False  # the final state's parts follow the steps

    def _gates(self, node: Node) -> Tensor:
        return node["projected" if "projected" in node.inputs else "gates"]

    def arguments(self, node: Node) -> dict[str, Any]:
        batch, length, _ = self._gates(node).sizes
        return vars(self) | {"batch": batch, "length": length, "units": node["weight"].sizes[0]}

    def flops(self, node: Node) -> Dim:
        return volume((2, *self._gates(node).sizes, node["weight"].sizes[0]))


class Scan(_Pass):
    """Runs a recurrent cell over all steps.

    ``projected`` is the input's product for all steps. ``bias`` and ``mask`` are optional, and so
    is the ``initial`` state, of ``(batch, parts, units)``.
    """

    kernel = "recurrent"

    def types(self, node: Node) -> dict[str, Type]:
        (batch, length, _), units = node["projected"].sizes, node["weight"].sizes[0]
        states = Type((batch, length, units))
        steps = length + STATE_PARTS[self.cell] * self.with_state
        y = Type((batch, steps, units) if self.every_step else (batch, units))
        return {"y": y, "gates": node["projected"].type, "inner": states, "previous": states}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        saved = {name: node[name] for name in ("weight", "gates", "inner", "previous")}
        back = Node(ScanGrad(**vars(self)), saved | {"dy": dy, "mask": node.inputs.get("mask")})
        terms = back["dprojected" if self.cell == "lstm" else "drecurrent"]
        return {
            "weight": product(swap_last_axes(_as_rows(node["previous"])), _as_rows(terms)),
            "bias": sum_to(terms, terms.sizes[-1:]),
            "projected": back["dprojected"],
            "initial": back["dinitial"],
        }


class ScanGrad(_Pass):
    kernel, reuses = "recurrent_grad", ("gates",)

    def types(self, node: Node) -> dict[str, Type]:
        batch, _, units = node["inner"].sizes
        initial = {"dinitial": Type((batch, STATE_PARTS[self.cell], units))}
        return dict.fromkeys(("dprojected", "drecurrent"), node["gates"].type) | initial


def masked_steps(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Gives x with zeros for its padding, and the mask as booleans."""
    if mask is None:
        return x, None
    if differ(mask.sizes, x.sizes[:2]):
        raise ValueError(
            f"mask must have the shape (batch, length), {x.sizes[:2]}, not {mask.sizes}"
        )
    mask = astype(mask, BOOL)
    # Padding may hold NaN, which would reach the input weights' gradient.
    return select(reshape(mask, (*x.sizes[:2], 1)), x, ZERO), mask


def scanned(
    scan: Scan, x: Tensor, weights: Sequence[Any], mask: Tensor | None, initial: Tensor | None
) -> Tensor:
    """Composes one direction. The weights are the input's, the state's, and their biases."""
    input_weight, state_weight, *biases = weights
    zeros = constant(np.zeros(state_weight.sizes[1], np.float32))
    input_bias, state_bias = (bias or zeros for bias in biases)
    # An LSTM only ever uses the sum of its biases, so one gradient serves both.
    outside, inside = (
        (add(input_bias, state_bias), None) if scan.cell == "lstm" else (input_bias, state_bias)
    )
    projected = product(x, input_weight, outside)
    return scan(projected=projected, weight=state_weight, bias=inside, mask=mask, initial=initial)
