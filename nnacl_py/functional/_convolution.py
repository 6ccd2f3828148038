"""Convolutions whose weights are tensors, so that a graph may compute them."""

from typing import Any

from .._base import checks
from .._base.checks import Pair
from .._graph.sizes import differ, is_fixed
from .._graph.tensor import FLOAT, Tensor
from .._operations import signals, window
from .._operations.convolution import Convolve, ConvolveGradInput
from .._operations.elementwise import add
from .._operations.shaping import reshape
from .._operations.window import Convolution, IntOrPair, Padding, Pads
from ._operands import shaped, tensor
from ._recording import recorded


def _operands(x: Any, weight: Any, layout: str) -> tuple[Tensor, Tensor]:
    x, weight = tensor(x, FLOAT), tensor(weight, FLOAT, "weight")
    if weight.ndim != len(layout.split(",")) or not is_fixed(weight.sizes) or 0 in weight.sizes:
        raise ValueError(f"weight must have a fixed shape {layout}, not {weight.sizes}")
    if not is_fixed(x.sizes[-1:]):
        raise ValueError(f"x must have a fixed number of channels, not the shape {x.sizes}")
    return x, weight


def _as_kernel(weight: Tensor, conv: Convolution) -> Tensor:
    if differ(weight.sizes, needed := conv.weight_shape[-weight.ndim :]):
        raise ValueError(f"for this x and groups, weight must be {needed}, not {weight.sizes}")
    return reshape(weight, conv.weight_shape)


def _convolved(images: Tensor, weight: Tensor, bias: Any, conv: Convolution) -> Tensor:
    weight, bias = _as_kernel(weight, conv), shaped("bias", bias, conv.output_shape[-1:])
    return Convolve(conv)(x=images, weight=weight, bias=bias)


def _window(
    weight: Tensor, stride: IntOrPair, padding: Padding, dilation: IntOrPair
) -> tuple[Pair, Pair, Pads | str, Pair]:
    steps, pads = checks.pair("stride", stride), window.checked_padding(padding)
    return (weight.sizes[0], weight.sizes[1]), steps, pads, checks.pair("dilation", dilation)


@recorded
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves NHWC images as ``Conv2D`` does. The weight is ``(kh, kw, in / groups, out)``."""
    x, weight = _operands(x, weight, "(kh, kw, in / groups, out)")
    sliding, groups = _window(weight, stride, padding, dilation), checks.integer("groups", groups)
    conv = window.convolution(x.sizes, weight.sizes[-1], *sliding, groups)
    return _convolved(x, weight, bias, conv)


@recorded
def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: signals.SignalPadding = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves signals as ``Conv1D`` does. The weight is ``(kernel, in / groups, out)``."""
    x, weight = _operands(x, weight, "(kernel, in / groups, out)")
    steps = checks.integer("stride", stride), checks.integer("dilation", dilation)
    pads = signals.checked_signal_padding(padding, ("same", "causal"))
    _, axis = signals.signal_axes(x.sizes, weight.sizes[0], *steps, pads)
    groups = checks.integer("groups", groups)
    conv = signals.signal_convolution(x.sizes, weight.sizes[-1], axis, groups)
    return signals.as_signal(_convolved(signals.as_image(x), weight, bias, conv))


@recorded
def conv2d_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    output_padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Works as ``Conv2DTranspose`` does. The weight is ``(kh, kw, out / groups, in)``."""
    x, weight = _operands(x, weight, "(kh, kw, out / groups, in)")
    sliding, groups = _window(weight, stride, padding, dilation), checks.integer("groups", groups)
    extra = window.checked_output_padding(output_padding, sliding[1], sliding[2])
    filters = weight.sizes[2] * groups
    conv = window.transposed_convolution(x.sizes, filters, *sliding, extra, groups)
    y = ConvolveGradInput(conv)(dy=x, weight=_as_kernel(weight, conv))
    return y if (bias := shaped("bias", bias, (filters,))) is None else add(y, bias)
