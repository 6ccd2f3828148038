"""The dense layer and the convolutions."""

import math

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes, is_fixed
from .._graph.tensor import Tensor
from .._operations.activation import activate, checked_name
from .._operations.convolution import Convolve, ConvolveGradInput
from .._operations.elementwise import add
from .._operations.product import product
from .._operations.window import (
    Convolution,
    IntOrPair,
    Padding,
    checked_output_padding,
    checked_padding,
    convolution,
    transposed_convolution,
)
from ._activation import channels
from ._builtin import Arrays, BuiltinLayer, Declared


def weight_and_bias(shape: Sizes, outputs: int, use_bias: bool) -> dict[str, Declared]:
    fan_in = math.prod(shape[:-1]) if is_fixed(shape) else 0
    bias = {"bias": Declared((outputs,), fan_in=fan_in)}
    return {"weight": Declared(shape, fan_in=fan_in)} | (bias if use_bias else {})


class Dense(BuiltinLayer):
    """Computes ``x @ weight + bias`` on the last axis. The weight is ``(in, units)``."""

    def __init__(
        self,
        units: int,
        *,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.use_bias, self.activation = checks.flag("use_bias", use_bias), checked_name(activation)
        self.units = checks.integer("units", units)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return weight_and_bias((channels(shape), self.units), self.units, self.use_bias)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return activate(product(x, arrays["weight"], arrays.get("bias")), self.activation)


class WindowedLayer(BuiltinLayer):
    """Holds what the convolutions of images share."""

    def __init__(self, use_bias: bool, activation: str | None, name: str | None) -> None:
        super().__init__(name=name)
        self.use_bias, self.activation = checks.flag("use_bias", use_bias), checked_name(activation)

    def _set_window(
        self, kernel_size: IntOrPair, stride: IntOrPair, padding: Padding, dilation: IntOrPair
    ) -> None:
        self.kernel_size = checks.pair("kernel_size", kernel_size)
        self.stride = checks.pair("stride", stride)
        self.padding = checked_padding(padding)
        self.dilation = checks.pair("dilation", dilation)

    def _slide(self, shape: Sizes, filters: int, groups: int) -> Convolution:
        return convolution(
            shape, filters, self.kernel_size, self.stride, self.padding, self.dilation, groups
        )

    def _convolution(self, shape: Sizes) -> Convolution:
        raise NotImplementedError

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        conv = self._convolution(shape)
        return weight_and_bias(conv.weight_shape, conv.output_shape[-1], self.use_bias)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return activate(Convolve(self._convolution(x.sizes))(x=x, **arrays), self.activation)


class Conv2D(WindowedLayer):
    """Convolves NHWC images. The weight is ``(kh, kw, in / groups, filters)``.

    ``padding`` is an integer, ``(h, w)``, ``((top, bottom), (left, right))``, ``"valid"`` or
    ``"same"``, which gives ``ceil(input / stride)`` pixels.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrPair,
        *,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(use_bias, activation, name)
        self._set_window(kernel_size, stride, padding, dilation)
        self.filters = checks.integer("filters", filters)
        self.groups = checks.integer("groups", groups)
        if self.filters % self.groups:
            raise ValueError(f"groups ({groups}) must divide filters ({filters})")

    def _convolution(self, shape: Sizes) -> Convolution:
        return self._slide(shape, self.filters, self.groups)


class DepthwiseConv2D(WindowedLayer):
    """Convolves each channel by itself. The weight is ``(kh, kw, 1, in * depth_multiplier)``."""

    def __init__(
        self,
        kernel_size: IntOrPair,
        *,
        depth_multiplier: int = 1,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(use_bias, activation, name)
        self._set_window(kernel_size, stride, padding, dilation)
        self.depth_multiplier = checks.integer("depth_multiplier", depth_multiplier)

    def _convolution(self, shape: Sizes) -> Convolution:
        return self._slide(shape, shape[-1] * self.depth_multiplier, shape[-1])


class Conv2DTranspose(WindowedLayer):
    """Computes a convolution's input gradient. The weight is ``(kh, kw, filters, in)``.

    ``padding="same"`` gives ``input * stride`` pixels. Otherwise ``output_padding``, which must be
    below the stride, adds rows at the bottom and columns at the right.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrPair,
        *,
        output_padding: IntOrPair = 0,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(use_bias, activation, name)
        self._set_window(kernel_size, stride, padding, dilation)
        self.filters = checks.integer("filters", filters)
        self.output_padding = checked_output_padding(output_padding, self.stride, self.padding)

    def _convolution(self, shape: Sizes) -> Convolution:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return transposed_convolution(shape, self.filters, *window, self.output_padding)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return weight_and_bias(self._convolution(shape).weight_shape, self.filters, self.use_bias)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        y = ConvolveGradInput(self._convolution(x.sizes))(dy=x, weight=arrays["weight"])
        return activate(add(y, arrays["bias"]) if self.use_bias else y, self.activation)
