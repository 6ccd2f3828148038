"""Convolutions, and the dense layer, which is a 1x1 convolution."""

import math

from .. import _checks
from .._activations import NO_CLAMP, Clamp
from .._checks import Shape
from .._engine import broadcast, conv_fusion
from .._engine.node import Call, DeferredNorm, Gradients, Lowered, Upstream
from .._engine.tape import Buffer, Slot, Tape
from .._window import Convolution, IntOrPair, Padding, checked_padding, convolution
from ._activation import ActivatedLayer, channel_matrix
from ._builtin import Declared


def _flops(conv: Convolution) -> int:
    return 2 * math.prod(conv.output_shape) * math.prod(conv.weight_shape[:3])


def _norm_arguments(norm: DeferredNorm | None) -> tuple[list[Buffer | None], Clamp]:
    return ([norm.saved, norm.bias], norm.clamp) if norm else ([None, None], NO_CLAMP)


class LinearLayer(ActivatedLayer):
    _takes_addend = True
    _adds_to_pending = True

    def __init__(self, use_bias: bool, activation: str | None, name: str | None) -> None:
        super().__init__(activation, name)
        self.use_bias = _checks.flag("use_bias", use_bias)

    def _convolution(self, shape: Shape) -> Convolution:
        raise NotImplementedError

    def _output_shape(self, *shapes: Shape) -> Shape:
        return self._convolution(shapes[0]).output_shape

    def _weight_shape(self, shape: Shape) -> Shape:
        return self._convolution(shape).weight_shape

    def _declare(self, shape: Shape) -> dict[str, Declared]:
        weight_shape = self._weight_shape(shape)
        fan_in = math.prod(weight_shape[:-1])
        bias = {"bias": Declared(self._output_shape(shape)[-1:], fan_in=fan_in)}
        return {"weight": Declared(weight_shape, fan_in=fan_in)} | (bias if self.use_bias else {})

    def _normalizes_as_it_reads(self, input_shape: Shape) -> bool:
        return conv_fusion.normalizes_input(self._convolution(input_shape))

    def _has_joint_backward(self, call: Call) -> bool:
        return call.learns and conv_fusion.has_joint_backward(self._convolution(call.shape))

    def _applies_norm_grad(self, call: Call) -> bool:
        plain = not self.use_bias and call.addend is None and call.clamp == NO_CLAMP
        return plain and self._has_joint_backward(call)

    def _record_joint_backward(self, tape: Tape, call: Call, up: Upstream) -> Slot:
        conv, dx, sums = self._convolution(call.shape), Slot(call.shape), None
        norm, norm_clamp = _norm_arguments(call.input_norm)
        if call.input_norm:
            sums = call.input_norm.sums = Slot((2, call.shape[-1]))
        *next_norm, next_clamp = up.dy_norm or (NO_CLAMP,)
        weight, dweight = self._value("weight"), self._grad("weight", True)
        tape.emit(
            "conv_backward",
            conv.dims,
            [up.dy, call.x, weight, up.pending, dx, *norm, sums, dweight, *next_norm],
            (*next_clamp, *norm_clamp),
            result=dx,
            overwrites=[up.pending],
            flops=2 * _flops(conv),
        )
        return dx

    def _record_bias_grad(self, tape: Tape, call: Call, dy: Buffer) -> None:
        if (dbias := self._grad("bias", call.learns)) is not None:
            tape.emit("sum", (1, *channel_matrix(call.output_shape)), [dy, dbias])

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        conv, weight = self._convolution(call.shape), self._value("weight")
        y = Slot(call.output_shape)
        norm, norm_clamp = _norm_arguments(call.input_norm)
        scalars = (*call.clamp, *norm_clamp)
        if call.measured:
            call.output_moments = Slot((3, call.output_shape[-1]))
        buffers = [call.x, weight, self._value("bias"), call.addend, y, *norm, call.output_moments]
        tape.emit(
            "conv_forward",
            conv.dims,
            buffers,
            scalars,
            result=y,
            overwrites=[call.addend],
            flops=_flops(conv),
        )

        def backward(up: Upstream) -> Gradients:
            self._record_bias_grad(tape, call, up.dy)
            if up.wanted[0] and self._has_joint_backward(call):
                return [self._record_joint_backward(tape, call, up)]
            if call.learns:
                buffers = [up.dy, call.x, self._grad("weight", True), None, None, *norm]
                tape.emit("conv_grad_weights", conv.dims, buffers, scalars, flops=_flops(conv))
            if not up.wanted[0]:
                return [None]
            inputs = [up.dy, weight, up.pending]
            return [
                tape.compute(
                    "conv_grad_input",
                    conv.dims,
                    inputs,
                    call.shape,
                    overwrites=[up.pending],
                    flops=_flops(conv),
                )
            ]

        return y, backward


class Dense(LinearLayer):
    """``x @ weight + bias`` on the last axis. The weight is ``(in, units)``."""

    def __init__(
        self,
        units: int,
        *,
        use_bias: bool = True,
        activation: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(use_bias, activation, name)
        self.units = _checks.integer("units", units)

    def _convolution(self, shape: Shape) -> Convolution:
        rows, channels = channel_matrix(shape)
        return convolution((rows, 1, 1, channels), self.units, (1, 1))

    def _output_shape(self, *shapes: Shape) -> Shape:
        channel_matrix(shapes[0])
        return (*shapes[0][:-1], self.units)

    def _weight_shape(self, shape: Shape) -> Shape:
        return (shape[-1], self.units)


class WindowedLayer(LinearLayer):
    def _set_window(
        self, kernel_size: IntOrPair, stride: IntOrPair, padding: Padding, dilation: IntOrPair
    ) -> None:
        self.kernel_size = _checks.pair("kernel_size", kernel_size)
        self.stride = _checks.pair("stride", stride)
        self.padding = checked_padding(padding)
        self.dilation = _checks.pair("dilation", dilation)

    def _slide(self, shape: Shape, filters: int, groups: int) -> Convolution:
        return convolution(
            shape, filters, self.kernel_size, self.stride, self.padding, self.dilation, groups
        )


class Conv2D(WindowedLayer):
    """A convolution of NHWC images. The weight is ``(kh, kw, in / groups, filters)``.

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
        self.filters = _checks.integer("filters", filters)
        self.groups = _checks.integer("groups", groups)
        if self.filters % self.groups:
            raise ValueError(f"groups ({groups}) must divide filters ({filters})")

    def _convolution(self, shape: Shape) -> Convolution:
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
        self.depth_multiplier = _checks.integer("depth_multiplier", depth_multiplier)

    def _convolution(self, shape: Shape) -> Convolution:
        return self._slide(shape, shape[-1] * self.depth_multiplier, shape[-1])


class Conv2DTranspose(WindowedLayer):
    """The input gradient of a convolution, as a layer. The weight is ``(kh, kw, filters, in)``.

    ``padding="same"`` gives ``input * stride`` pixels. Otherwise ``output_padding``, which must be
    below the stride, adds rows at the bottom and columns at the right.
    """

    _takes_addend = False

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
        self.filters = _checks.integer("filters", filters)
        self.output_padding = _checks.pair("output_padding", output_padding, 0)
        if any(extra >= step for extra, step in zip(self.output_padding, self.stride)):
            raise ValueError(
                f"output_padding {self.output_padding} must be below the stride {self.stride}"
            )
        if self.padding == "same" and any(self.output_padding):
            raise ValueError("output_padding must be 0 with padding='same', which fixes the size")
        self._takes_clamp = self.use_bias

    def _output_shape(self, *shapes: Shape) -> Shape:
        _checks.image_shape("the input", shapes[0])
        sizes = [size * step for size, step in zip(shapes[0][1:3], self.stride)]
        if not isinstance(self.padding, str):
            for i in range(2):
                reach = (self.kernel_size[i] - 1) * self.dilation[i] + 1
                sizes[i] += reach - self.stride[i] - sum(self.padding[i]) + self.output_padding[i]
        if min(sizes) < 1:
            raise ValueError("the padding leaves no output")
        return (shapes[0][0], *sizes, self.filters)

    def _normalizes_as_it_reads(self, input_shape: Shape) -> bool:
        return False

    def _has_joint_backward(self, call: Call) -> bool:
        return False

    def _convolution(self, shape: Shape) -> Convolution:
        """The convolution that runs from this layer's output to its input."""
        return self._slide(self._output_shape(shape), shape[-1], 1)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        conv, weight, shape = (
            self._convolution(call.shape),
            self._value("weight"),
            call.output_shape,
        )
        y: Buffer = tape.compute(
            "conv_grad_input", conv.dims, [call.x, weight, None], shape, flops=_flops(conv)
        )
        if (bias := self._value("bias")) is not None:
            y = broadcast.binary(
                tape, broadcast.ADD, (y, shape), (bias, bias.shape), shape, call.clamp
            )

        def backward(up: Upstream) -> Gradients:
            self._record_bias_grad(tape, call, up.dy)
            if call.learns:
                tape.emit(
                    "conv_grad_weights",
                    conv.dims,
                    [call.x, up.dy, self._grad("weight", True)],
                    flops=_flops(conv),
                )
            if not up.wanted[0]:
                return [None]
            inputs = [up.dy, weight, None, up.pending]
            return [
                tape.compute(
                    "conv_forward",
                    conv.dims,
                    inputs,
                    call.shape,
                    NO_CLAMP,
                    overwrites=[up.pending],
                    flops=_flops(conv),
                )
            ]

        return y, backward
