"""Batch and group normalisation, in stages, so that convolutions can take some of them over.

Statistics are over each sample's rows and each group's channels. Batch normalisation is the case of
one sample, and one channel to a group.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from .. import _core
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim
from .._graph.tensor import Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping
from .shaping import Fill


class Grouping(NamedTuple):
    samples: Dim
    rows: Dim
    channels: int
    groups: int

    def table(self, rows: int) -> Type:
        return Type((rows, self.samples, self.channels))


class _Stage(Op):
    grouping: Grouping

    def arguments(self, node: Node) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._settings[1:]}
        return self.grouping._asdict() | settings


class Moments(_Stage):
    kernel = "norm_moments"

    def types(self, node: Node) -> dict[str, Type]:
        return {"moments": self.grouping.table(_core.NORM_MOMENT_ROWS)}


class Statistics(_Stage):
    """From moments, which also update the running statistics if there are any; or from those."""

    eps: float
    momentum: float = 0.0
    kernel, is_repeatable = "norm_statistics", False

    def types(self, node: Node) -> dict[str, Type]:
        return {"saved": self.grouping.table(_core.NORM_SAVED_ROWS)}


class Normalize(_Stage, Clamping):
    """Its gradient covers the statistics' part too, which is why it has the weight as an input."""

    clamp: Clamp = NO_CLAMP
    kernel, reuses = "normalize", ("x", "addend")

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["x"]._type}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        grouping, clamp, gradients = self.grouping, self.clamp, {}
        if "addend" in node.inputs:  # otherwise x tells where the clamp is, and y need not be read
            dy = gradients["addend"] = self.before_clamp(node, dy)
            clamp = NO_CLAMP
        inputs = {"x": node["x"], "saved": node["saved"], "bias": node["bias"], "dy": dy}
        if "moments" in node["saved"]._node.inputs:
            sums = GradSums(grouping, clamp)(**inputs)
            terms = Node(
                GradTerms(grouping),
                {"sums": sums, "saved": node["saved"], "weight": node["weight"]},
            )
            line = terms["line"]
            gradients |= {"weight": terms["dweight"], "bias": terms["dbias"]}
        else:
            line = Fill(grouping.table(_core.NORM_LINE_ROWS))()
        return gradients | {"x": NormalizeGrad(grouping, clamp)(**inputs, line=line)}

    def calls(self, node: Node) -> Any:
        (call,) = super().calls(node)
        del call.arguments["weight"]
        return [call]


class GradSums(_Stage):
    clamp: Clamp
    kernel = "norm_grad_sums"

    def types(self, node: Node) -> dict[str, Type]:
        return {"sums": self.grouping.table(_core.NORM_SUM_ROWS)}


class GradTerms(_Stage):
    """The line is what dx owes to x's part in its own statistics."""

    kernel = "norm_grad_terms"

    def types(self, node: Node) -> dict[str, Type]:
        weight, line = node["weight"]._type, self.grouping.table(_core.NORM_LINE_ROWS)
        return {"line": line, "dweight": weight, "dbias": weight}


class NormalizeGrad(_Stage):
    clamp: Clamp
    kernel, reuses = "normalize_grad", ("dy", "x")

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": node["x"]._type}


def normalize(statistics: Statistics, x: Tensor, measures: bool, **arrays: Tensor) -> Tensor:
    """``arrays`` are the weight, the bias and any running statistics."""
    grouping, bias = statistics.grouping, arrays.pop("bias")
    saved = statistics(moments=Moments(grouping)(x=x) if measures else None, **arrays)
    return Normalize(grouping)(x=x, saved=saved, weight=arrays["weight"], bias=bias)
