"""Convolution and its gradients. Each may apply a batch norm to x as it reads."""

from collections.abc import Collection
from typing import Any

from .. import _core
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping
from .summing import sum_to
from .window import Convolution


class _Pass(Op):
    conv: Convolution

    def arguments(self, node: Node) -> dict[str, Any]:
        return self.conv.arguments | {name: getattr(self, name) for name in self._settings[1:]}

    def flops(self, node: Node) -> Dim:
        return volume((2, *self.conv.output_shape, *self.conv.weight_shape[:3]))


class Convolve(_Pass, Clamping):
    """The moments, if a node reads them, are the output's, for a batch norm."""

    clamp: Clamp = NO_CLAMP
    norm_clamp: Clamp = NO_CLAMP
    kernel, reuses = "conv_forward", ("addend",)

    def types(self, node: Node) -> dict[str, Type]:
        sizes = self.conv.output_shape
        return {"y": Type(sizes), "moments": Type((_core.NORM_MOMENT_ROWS, 1, sizes[-1]))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        dy = self.before_clamp(node, dy)
        dbias = sum_to(dy, dy._sizes[-1:])
        back = Node(
            ConvolveBackward(self.conv), {"dy": dy, "x": node["x"], "weight": node["weight"]}
        )
        return {"addend": dy, "bias": dbias, "weight": back["dweight"], "x": back["dx"]}


class ConvolveBackward(_Pass):
    """Both gradients in one trip. It may also apply the next norm's gradient to dy as it reads.

    The norm's sums, if a node reads them, are for x's norm; dx then has that norm's clamp applied.
    """

    norm_clamp: Clamp = NO_CLAMP
    next_clamp: Clamp = NO_CLAMP
    kernel, reuses = "conv_backward", ("addend",)

    def types(self, node: Node) -> dict[str, Type]:
        sizes = self.conv.input_shape
        return {
            "dx": Type(sizes),
            "dweight": Type(self.conv.weight_shape),
            "norm_sums": Type((_core.NORM_SUM_ROWS, 1, sizes[-1])),
        }

    def flops(self, node: Node) -> Dim:
        return 2 * super().flops(node)


class ConvolveGradInput(_Pass):
    """As a forward pass, this is a transposed convolution."""

    kernel, reuses = "conv_grad_input", ("addend",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.conv.input_shape)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {
            "addend": dy,
            "weight": ConvolveGradWeights(self.conv)(dy=node["dy"], x=dy),
            "dy": Convolve(self.conv)(x=dy, weight=node["weight"]),
        }


class ConvolveGradWeights(_Pass):
    norm_clamp: Clamp = NO_CLAMP
    kernel = "conv_grad_weights"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dweight": Type(self.conv.weight_shape)}
