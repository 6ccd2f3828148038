"""clDNN's two gradient primitives, as thin descriptors over :mod:`nnacl_py.ops`."""

import enum
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import ops
from ._base import checks
from ._base.arrays import Array, check_float32, check_shape, compute_into, float_array, real_array
from ._base.checks import Shape
from ._operations.window import IntOrPair

__all__ = [
    "ActivationGrad",
    "ActivationGradFunc",
    "ConvolutionGradResult",
    "ConvolutionGradWeights",
]


class ActivationGradFunc(enum.IntEnum):
    none = 0
    relu = 1
    relu_negative_slope = 2


class ActivationGrad:
    """Computes ``input_grad * ((input > 0) + slope * (input <= 0))``.

    The slope is ``additional_params[0]`` for all channels or, where ``slope`` is given, one value
    of it per channel. ``slope`` is read at each call.
    """

    def __init__(
        self,
        func: ActivationGradFunc | int,
        additional_params: Sequence[float] = (0.0, 0.0),
        slope: Any = None,
    ) -> None:
        self.func = ActivationGradFunc(checks.integer("func", func, 0, 2))
        if not checks.is_sequence(additional_params) or len(additional_params) != 2:
            raise ValueError(f"additional_params must be two numbers, not {additional_params!r}")
        self.additional_params = tuple(
            checks.finite("additional_params", p) for p in additional_params
        )
        self.slope = None if slope is None else real_array("slope", slope)
        if self.slope is not None and sum(size > 1 for size in self.slope.shape) > 1:
            raise ValueError(
                f"slope may have one axis longer than 1, but has shape {self.slope.shape}"
            )

    def output_shape(self, input_grad_shape: Sequence[int]) -> Shape:
        return tuple(input_grad_shape)

    def __call__(self, input_grad: Any, input: Any, *, out: Array | None = None) -> Array:
        dy, x = float_array("input_grad", input_grad), float_array("input", input)
        check_shape("input_grad", dy, x.shape)
        alpha: Any = self.additional_params[0]
        if self.slope is not None:
            channels = x.shape[-1] if x.ndim else 1
            if self.slope.size < channels:
                raise ValueError(f"slope has {self.slope.size} values for {channels} channels")
            alpha = self.slope.reshape(-1)[:channels]
        if self.func == ActivationGradFunc.none:
            return compute_into(out, dy.shape, [dy], lambda result: np.copyto(result, dy))
        if self.func == ActivationGradFunc.relu:
            return ops.relu_grad(dy, x, out=out)
        return ops.leaky_relu_grad(dy, x, alpha, out=out)

    def to_string(self) -> str:
        """Returns a description in JSON."""
        info = {
            "activation_grad_func": int(self.func),
            "additional_params.a": self.additional_params[0],
            "additional_params.b": self.additional_params[1],
            "additional_params input": "" if self.slope is None else "slope",
        }
        return json.dumps({"activation_grad info": info}, indent=2)


class ConvolutionGradResult(NamedTuple):
    """Holds what a :class:`ConvolutionGradWeights` call gives; None for what was not asked for."""

    grad_weights: list[Array] | None
    grad_bias: list[Array] | None
    grad_input: Array | None


class ConvolutionGradWeights:
    """Computes a convolution's weight gradient g, with a fused update.

    A call updates in place ``v = lr * (g + weight_decay * w) + momentum * v`` and ``w -= v``.

    Parameters
    ----------
    weights, bias : lists of arrays, one for each group. The bias has no decay.
    input_offset : minus the top and left padding. The size of ``input_grad`` settles the rest.
    prev_weights_grad, prev_bias_grad : lists of arrays that hold v; without them, no momentum.
    output_grad_w : return the raw gradients, and update nothing.
    conv_grad : also return the input's gradient, from the weights before the update.
    """

    def __init__(
        self,
        weights: Sequence[Array],
        bias: Sequence[Array] | None = None,
        *,
        stride: IntOrPair = 1,
        input_offset: IntOrPair = 0,
        dilation: IntOrPair = 1,
        prev_weights_grad: Sequence[Array] | None = None,
        prev_bias_grad: Sequence[Array] | None = None,
        output_grad_w: bool = False,
        lr: float = 1e-5,
        momentum: float = 0.9,
        weight_decay: float = 5e-4,
        conv_grad: bool = False,
    ) -> None:
        self.weights, self.bias = weights, bias
        self.prev_weights_grad, self.prev_bias_grad = prev_weights_grad, prev_bias_grad
        self.stride = checks.pair("stride", stride)
        self.input_offset = checks.pair("input_offset", input_offset, -checks.MAX_SETTING)
        self.dilation = checks.pair("dilation", dilation)
        self.output_grad_w = checks.flag("output_grad_w", output_grad_w)
        self.conv_grad = checks.flag("conv_grad", conv_grad)
        self.lr = checks.finite("lr", lr, 0)
        self.momentum = checks.finite("momentum", momentum, 0)
        self.weight_decay = checks.finite("weight_decay", weight_decay, 0)
        self._checked_weight_shape()

    @property
    def split(self) -> int:
        """Gives the number of groups."""
        return len(self.weights)

    def _checked_weight_shape(self) -> Shape:
        if not isinstance(self.weights, (list, tuple)):
            raise TypeError("weights must be a list of arrays, one for each group")
        shape = real_array("weights[0]", self.weights[0]).shape if self.weights else ()
        if len(shape) != 4:
            raise ValueError("weights must hold arrays of shape (kh, kw, in_channels, filters)")
        if self.prev_bias_grad is not None and self.bias is None:
            raise ValueError("prev_bias_grad was given without bias")
        for name in ("weights", "prev_weights_grad", "bias", "prev_bias_grad"):
            if (arrays := getattr(self, name)) is None:
                continue
            if not isinstance(arrays, (list, tuple)):
                raise TypeError(f"{name} must be a list of arrays, one for each group")
            if len(arrays) != self.split:
                raise ValueError(f"{name} has {len(arrays)} arrays for {self.split} groups")
            for i, array in enumerate(arrays):
                label = f"{name}[{i}]"
                if not self.output_grad_w:
                    check_float32(label, array, writable=True)
                check_shape(label, real_array(label, array), shape[3:] if "bias" in name else shape)
        return shape

    def _window(
        self, axis: int, size: int, count: int, kernel: int
    ) -> tuple[slice, tuple[int, int]]:
        """Returns the part of one input axis that ``count`` windows read, and its padding."""
        start = self.input_offset[axis]
        end = start + (count - 1) * self.stride[axis] + (kernel - 1) * self.dilation[axis] + 1
        if start >= size or end <= 0:
            raise ValueError(f"input_offset {self.input_offset} leaves the whole input unread")
        return slice(max(start, 0), end), (max(-start, 0), max(end - size, 0))

    def __call__(self, input_grad: Any, input: Any) -> ConvolutionGradResult:
        kh, kw, channels, filters = self._checked_weight_shape()
        dy, x = float_array("input_grad", input_grad), float_array("input", input)
        for name, array, depth in (("input", x, channels), ("input_grad", dy, filters)):
            checks.image_shape(name, array.shape)
            check_shape(name, array, (len(x), *array.shape[1:3], depth * self.split))
        rows, row_pads = self._window(0, x.shape[1], dy.shape[1], kh)
        columns, column_pads = self._window(1, x.shape[2], dy.shape[2], kw)
        window: dict[str, Any] = {
            "stride": self.stride,
            "padding": (row_pads, column_pads),
            "dilation": self.dilation,
            "groups": self.split,
        }
        dw = np.split(
            ops.conv2d_grad_weights(dy, x[:, rows, columns], (kh, kw), **window), self.split, axis=3
        )
        db = None if self.bias is None else np.split(ops.bias_grad(dy), self.split)
        dx = np.zeros_like(x) if self.conv_grad else None
        if dx is not None:
            read = dx[:, rows, columns]
            ops.conv2d_grad_input(
                dy, np.concatenate(self.weights, axis=3), read.shape, **window, out=read
            )
        if self.output_grad_w:
            return ConvolutionGradResult([np.ascontiguousarray(g) for g in dw], db, dx)
        self._update(self.weights, dw, self.prev_weights_grad, self.weight_decay)
        self._update(self.bias or [], db or [], self.prev_bias_grad, 0.0)
        return ConvolutionGradResult(None, None, dx)

    def _update(
        self,
        values: Sequence[Array],
        grads: list[Array],
        previous: Sequence[Array] | None,
        decay: float,
    ) -> None:
        for i, (value, grad) in enumerate(zip(values, grads)):
            velocity = self.lr * (grad + decay * value)
            if previous is not None:
                velocity += self.momentum * previous[i]
                previous[i][...] = velocity
            value -= velocity

    def to_string(self) -> str:
        """Returns a description in JSON."""
        settings = (
            "split",
            "stride",
            "input_offset",
            "dilation",
            "output_grad_w",
            "conv_grad",
            "lr",
            "momentum",
            "weight_decay",
        )
        info = {name: getattr(self, name) for name in settings} | {"bias": self.bias is not None}
        return json.dumps({"convolution_grad_weights info": info}, indent=2)
