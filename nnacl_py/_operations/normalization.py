"""Batch and group normalisation, in stages, so that convolutions can take some of them over.

Statistics are over each sample's rows and each group's channels. Batch normalisation is the case of
one sample, and one channel to a group.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from .. import _core
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping, Function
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
        settings = {name: getattr(self, name) for name in self.setting_names[1:]}
        return self.grouping._asdict() | settings


class Moments(_Stage):
    kernel = "norm_moments"

    def types(self, node: Node) -> dict[str, Type]:
        return {"moments": self.grouping.table(_core.NORM_MOMENT_ROWS)}


class Statistics(_Stage):
    """Derives a norm's statistics from moments, or else from its running statistics.

    Moments also update the running statistics, if there are any.
    """

    eps: float
    momentum: float = 0.0
    kernel, is_repeatable = "norm_statistics", False

    def types(self, node: Node) -> dict[str, Type]:
        return {"saved": self.grouping.table(_core.NORM_SAVED_ROWS)}


class _Map(_Stage):
    """Applies a norm's statistics, weight and bias.

    Its gradient covers the statistics' part too, which is why it has the weight as an input.
    """

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["x"].type}

    def calls(self, node: Node) -> Any:
        (call,) = super().calls(node)
        del call.arguments["weight"]
        return [call]

    def _gradients(self, node: Node, dy: Tensor, sums: Tensor, clamp: Clamp) -> dict[str, Tensor]:
        grouping, saved = self.grouping, node["saved"]
        terms = Node(GradTerms(grouping), {"sums": sums, "saved": saved, "weight": node["weight"]})
        is_measured = "moments" in saved.node.inputs
        line = terms["line"] if is_measured else Fill(grouping.table(_core.NORM_LINE_ROWS))()
        dx = NormalizeGrad(grouping, clamp)(**_kept(node), dy=dy, line=line)
        return {"weight": terms["dweight"], "bias": terms["dbias"], "x": dx}


def _kept(node: Node) -> dict[str, Tensor]:
    return {name: node[name] for name in ("x", "saved", "bias")}


class Normalize(_Map, Clamping):
    clamp: Clamp = NO_CLAMP
    kernel, reuses = "normalize", ("x", "addend")

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        clamp, gradients = self.clamp, {}
        if "addend" in node.inputs:  # otherwise x tells where the clamp is, and y need not be read
            dy = gradients["addend"] = self.before_clamp(node, dy)
            clamp = NO_CLAMP
        sums = GradSums(self.grouping, clamp)(**_kept(node), dy=dy)
        return gradients | self._gradients(node, dy, sums, clamp)


class _Activating(_Stage):
    function: Function

    def arguments(self, node: Node) -> dict[str, Any]:
        return self.grouping._asdict() | self.function._asdict()


class NormalizeAndActivate(_Activating, _Map):
    """Normalises and activates in one trip.

    The gradient normalises x again, so the activation's input is never stored.
    """

    kernel, reuses = "norm_activation", ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        back = Node(NormActivationGrad(self.grouping, self.function), {**_kept(node), "dy": dy})
        return self._gradients(node, back["dnormalized"], back["sums"], NO_CLAMP)


class NormActivationGrad(_Activating):
    kernel, reuses = "norm_activation_grad", ("dy",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"dnormalized": node["x"].type, "sums": self.grouping.table(_core.NORM_SUM_ROWS)}


class GradSums(_Stage):
    clamp: Clamp
    kernel = "norm_grad_sums"

    def types(self, node: Node) -> dict[str, Type]:
        return {"sums": self.grouping.table(_core.NORM_SUM_ROWS)}


class GradTerms(_Stage):
    """Derives the terms of a norm's gradient.

    The line is what dx owes to x's part in its own statistics.
    """

    kernel = "norm_grad_terms"

    def types(self, node: Node) -> dict[str, Type]:
        weight, line = node["weight"].type, self.grouping.table(_core.NORM_LINE_ROWS)
        return {"line": line, "dweight": weight, "dbias": weight}


class NormalizeGrad(_Stage):
    clamp: Clamp
    kernel, reuses = "normalize_grad", ("dy", "x")

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": node["x"].type}


def normalize(statistics: Statistics, x: Tensor, measures: bool, **arrays: Tensor) -> Tensor:
    """Composes a norm. ``arrays`` are the weight, the bias and any running statistics."""
    grouping, bias = statistics.grouping, arrays.pop("bias")
    saved = statistics(moments=Moments(grouping)(x=x) if measures else None, **arrays)
    return Normalize(grouping)(x=x, saved=saved, weight=arrays["weight"], bias=bias)


def normalize_groups(groups: int, eps: float, x: Tensor, **arrays: Tensor) -> Tensor:
    samples, *pixels, width = x.sizes
    if width % groups:
        raise ValueError(f"groups ({groups}) must divide the input's channels ({width})")
    grouping = Grouping(samples, volume(pixels), width, groups)
    return normalize(Statistics(grouping, eps), x, True, **arrays)
