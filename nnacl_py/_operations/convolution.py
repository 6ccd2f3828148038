"""Convolution and its gradients. Each may apply a batch norm to x as it reads."""

from collections.abc import Collection
from typing import Any

from .. import _core
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import INT, Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping
from .pooling import MaxPoolGrad, Windows
from .summing import sum_to
from .window import Convolution


class _Pass(Op):
    conv: Convolution

    def arguments(self, node: Node) -> dict[str, Any]:
        return self.conv.arguments | {name: getattr(self, name) for name in self.setting_names[1:]}

    def flops(self, node: Node) -> Dim:
        return volume((2, *self.conv.output_shape, *self.conv.weight_shape[:3]))


class Convolve(_Pass, Clamping):
    """Convolves images. The moments, if a node reads them, are the output's, for a batch norm."""

    clamp: Clamp = NO_CLAMP
    norm_clamp: Clamp = NO_CLAMP
    kernel, reuses = "conv_forward", ("addend",)

    def types(self, node: Node) -> dict[str, Type]:
        sizes = self.conv.output_shape
        return {"y": Type(sizes), "moments": Type((_core.NORM_MOMENT_ROWS, 1, sizes[-1]))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        dy = self.before_clamp(node, dy)
        return {"addend": dy, "bias": sum_to(dy, dy.sizes[-1:]), **_gradients(node, dy)}


class ConvolveAndPool(_Pass, Clamping):
    """Convolves and pools in one trip.

    The pool takes the maximum of windows that tile the image, and halves one side or both.
    """

    windows: Windows
    clamp: Clamp = NO_CLAMP
    kernel = "conv_forward"

    @property
    def halving(self) -> dict[str, bool]:
        h, w = self.windows.axes
        return {"halves_h": h.kernel == 2, "halves_w": w.kernel == 2}

    def arguments(self, node: Node) -> dict[str, Any]:
        return {**self.conv.arguments, **self.halving, "clamp": self.clamp}

    def types(self, node: Node) -> dict[str, Type]:
        sizes = self.windows.output_shape
        return {"y": Type(sizes), "winners": Type(sizes, INT)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        dy = self.before_clamp(node, dy)
        unpooled = MaxPoolGrad(self.windows)(dy=dy, winners=node["winners"])
        return {"bias": sum_to(dy, dy.sizes[-1:]), **_gradients(node, unpooled)}


def _gradients(node: Node, dy: Tensor) -> Gradients:
    inputs = {"dy": dy, "x": node["x"], "weight": node["weight"]}
    back = Node(ConvolveBackward(node.op.conv), inputs)
    return {"weight": back["dweight"], "x": back["dx"]}


class _WeightsPass(_Pass):
    """Computes a convolution's gradient for its weights.

    With winners, dy is the gradient of a `ConvolveAndPool` that halves those sides.
    """

    norm_clamp: Clamp = NO_CLAMP
    halves_h: bool = False
    halves_w: bool = False


class ConvolveBackward(_WeightsPass):
    """Computes both gradients in one trip.

    It may also apply the next norm's gradient to dy as it reads.

    The norm's sums, if a node reads them, are for x's norm; dx then has that norm's clamp applied.
    """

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
    """Computes a convolution's gradient for its input.

    As a forward pass, this is a transposed convolution.
    """

    kernel, reuses = "conv_grad_input", ("addend",)

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.conv.input_shape)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {
            "addend": dy,
            "weight": ConvolveGradWeights(self.conv)(dy=node["dy"], x=dy),
            "dy": Convolve(self.conv)(x=dy, weight=node["weight"]),
        }


class ConvolveGradWeights(_WeightsPass):
    kernel = "conv_grad_weights"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dweight": Type(self.conv.weight_shape)}
