"""The scan of an LSTM or a GRU over the steps of sequences."""

from collections.abc import Collection
from typing import Any

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .product import product
from .shaping import reshape, swap_last_axes
from .summing import sum_to


def _as_rows(x: Tensor) -> Tensor:
    return reshape(x, (volume(x.sizes[:-1]), x.sizes[-1]))


class _Pass(Op):
    cell: str
    reverse: bool
    every_step: bool

    def _gates(self, node: Node) -> Tensor:
        return node["projected" if "projected" in node.inputs else "gates"]

    def arguments(self, node: Node) -> dict[str, Any]:
        batch, length, _ = self._gates(node).sizes
        return vars(self) | {"batch": batch, "length": length, "units": node["weight"].sizes[0]}

    def flops(self, node: Node) -> Dim:
        return volume((2, *self._gates(node).sizes, node["weight"].sizes[0]))


class Scan(_Pass):
    """Runs a recurrent cell over all steps.

    ``projected`` is the input's product for all steps. ``bias`` and ``mask`` are optional.
    """

    kernel = "recurrent"

    def types(self, node: Node) -> dict[str, Type]:
        (batch, length, _), units = node["projected"].sizes, node["weight"].sizes[0]
        states = Type((batch, length, units))
        y = states if self.every_step else Type((batch, units))
        return {"y": y, "gates": node["projected"].type, "inner": states, "previous": states}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        saved = {name: node[name] for name in ("weight", "gates", "inner", "previous")}
        back = Node(ScanGrad(**vars(self)), saved | {"dy": dy, "mask": node.inputs.get("mask")})
        terms = back["dprojected" if self.cell == "lstm" else "drecurrent"]
        return {
            "weight": product(swap_last_axes(_as_rows(node["previous"])), _as_rows(terms)),
            "bias": sum_to(terms, terms.sizes[-1:]),
            "projected": back["dprojected"],
        }


class ScanGrad(_Pass):
    kernel, reuses = "recurrent_grad", ("gates",)

    def types(self, node: Node) -> dict[str, Type]:
        return dict.fromkeys(("dprojected", "drecurrent"), node["gates"].type)
