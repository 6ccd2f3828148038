"""One call, one kernel.

Inputs may be any real array-like. ``out=`` takes any writable float32 array of the right shape,
even one that overlaps an input. Images are NHWC, and convolution weights
``(kh, kw, in_channels / groups, out_channels)``.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from . import _core
from ._base import checks
from ._base.arrays import Array, check_float32, check_shape, compute_into, float_array
from ._base.checks import Pair, Shape
from ._operations.window import Convolution, IntOrPair, Padding, checked_padding, convolution

__all__ = [
    "bias_grad",
    "conv2d",
    "conv2d_grad_input",
    "conv2d_grad_weights",
    "elu",
    "elu_grad",
    "gelu",
    "gelu_grad",
    "gelu_tanh",
    "gelu_tanh_grad",
    "hsigmoid",
    "hsigmoid_grad",
    "hswish",
    "hswish_grad",
    "leaky_relu",
    "leaky_relu_grad",
    "relu",
    "relu6",
    "relu6_grad",
    "relu_grad",
    "sigmoid",
    "sigmoid_grad",
    "silu",
    "silu_grad",
    "softmax",
    "softplus",
    "softplus_grad",
    "tanh",
    "tanh_grad",
]


# The kernel's numbers for the activations, which the fast path takes.
_KINDS = _core.choices("activation", "kind")
_CLAMP, _LEAKY_RELU, _ELU, _SIGMOID, _TANH = map(
    _KINDS.index, ("clamp", "leaky_relu", "elu", "sigmoid", "tanh")
)
_HSWISH, _HSIGMOID, _GELU, _GELU_TANH, _SILU, _SOFTPLUS = map(
    _KINDS.index, ("hswish", "hsigmoid", "gelu", "gelu_tanh", "silu", "softplus")
)


def _run(
    operation: str,
    settings: dict[str, Any],
    result: str,
    shape: Shape,
    out: Array | None,
    **inputs: Array | None,
) -> Array:
    def compute(array: Array) -> None:
        program = _core.Program()
        program.add(operation, **settings, **inputs, **{result: array})
        program.run()

    return compute_into(out, shape, inputs.values(), compute)


def _has_slopes(kind: int, alpha: Any) -> bool:
    return kind == _LEAKY_RELU and not isinstance(alpha, (float, int))


def _function(kind: int, alpha: Any, x: Array) -> dict[str, Any]:
    alpha = alpha if kind == _CLAMP else checks.finite("alpha", alpha)
    return {"kind": _KINDS[kind], "length": x.size, "alpha": alpha, "beta": 0.0}


@_core.fast_activation
def _forward(kind: int, alpha: Any, x: Any, out: Array | None) -> Array:
    x = float_array("x", x)
    if _has_slopes(kind, alpha):
        return _sloped(x, x, alpha, out)
    return _run("activation", _function(kind, alpha, x), "y", x.shape, out, x=x)


@_core.fast_activation
def _gradient(kind: int, alpha: Any, dy: Any, x: Any, out: Array | None) -> Array:
    x = float_array("y" if kind in (_SIGMOID, _TANH) else "x", x)
    dy = float_array("dy", dy)
    check_shape("dy", dy, x.shape)
    if _has_slopes(kind, alpha):
        return _sloped(dy, x, alpha, out)
    return _run("activation_grad", _function(kind, alpha, x), "dx", x.shape, out, dy=dy, x=x)


def _sloped(values: Array, x: Array, alpha: Any, out: Array | None) -> Array:
    slopes = float_array("alpha", alpha)
    channels = x.shape[-1] if x.ndim and slopes.ndim else 1
    if slopes.size != channels or slopes.size not in (1, *slopes.shape[-1:]):
        raise ValueError(
            f"alpha must be a number or one slope for each of the {channels} channels, "
            f"not of shape {slopes.shape}"
        )
    sizes = {"rows": x.size // max(channels, 1), "channels": channels}
    return _run("sloped", sizes, "y", x.shape, out, values=values, x=x, slopes=slopes)


def leaky_relu(x: Any, alpha: Any, *, out: Array | None = None) -> Array:
    """Gives ``x`` where x > 0, else ``alpha * x``.

    ``alpha`` is a number or one slope per channel.
    """
    return _forward(_LEAKY_RELU, alpha, x, out)


def leaky_relu_grad(dy: Any, x: Any, alpha: Any, *, out: Array | None = None) -> Array:
    """Gives ``dy`` where x > 0, else ``alpha * dy``."""
    return _gradient(_LEAKY_RELU, alpha, dy, x, out)


def elu(x: Any, alpha: float = 1, *, out: Array | None = None) -> Array:
    """Gives ``x`` where x > 0, else ``alpha * (exp(x) - 1)``."""
    return _forward(_ELU, alpha, x, out)


def elu_grad(dy: Any, x: Any, alpha: float = 1, *, out: Array | None = None) -> Array:
    """Gives ``dy`` where x > 0, else ``dy * alpha * exp(x)``."""
    return _gradient(_ELU, alpha, dy, x, out)


def relu(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``max(x, 0)``."""
    return _forward(_CLAMP, math.inf, x, out)


def relu_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Gives ``dy`` where x > 0, else 0."""
    return _gradient(_CLAMP, math.inf, dy, x, out)


def relu6(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``min(max(x, 0), 6)``."""
    return _forward(_CLAMP, 6.0, x, out)


def relu6_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Gives ``dy`` where 0 < x < 6, else 0."""
    return _gradient(_CLAMP, 6.0, dy, x, out)


def sigmoid(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``1 / (1 + exp(-x))``."""
    return _forward(_SIGMOID, 0.0, x, out)


def sigmoid_grad(dy: Any, y: Any, *, out: Array | None = None) -> Array:
    """Computes ``dy * y * (1 - y)``, from the forward pass's output."""
    return _gradient(_SIGMOID, 0.0, dy, y, out)


def tanh(x: Any, *, out: Array | None = None) -> Array:
    """Computes the hyperbolic tangent."""
    return _forward(_TANH, 0.0, x, out)


def tanh_grad(dy: Any, y: Any, *, out: Array | None = None) -> Array:
    """Computes ``dy * (1 - y**2)``, from the forward pass's output."""
    return _gradient(_TANH, 0.0, dy, y, out)


def hswish(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``x * relu6(x + 3) / 6``."""
    return _forward(_HSWISH, 0.0, x, out)


def hswish_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Gives 0 for x <= -3, ``dy`` for x >= 3, else ``dy * (2 * x + 3) / 6``."""
    return _gradient(_HSWISH, 0.0, dy, x, out)


def hsigmoid(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``relu6(x + 3) / 6``."""
    return _forward(_HSIGMOID, 0.0, x, out)


def hsigmoid_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Gives ``dy / 6`` where -3 < x < 3, else 0."""
    return _gradient(_HSIGMOID, 0.0, dy, x, out)


def gelu(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``x * (1 + erf(x / sqrt(2))) / 2``."""
    return _forward(_GELU, 0.0, x, out)


def gelu_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Computes the gradient of :func:`gelu`."""
    return _gradient(_GELU, 0.0, dy, x, out)


def gelu_tanh(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2``."""
    return _forward(_GELU_TANH, 0.0, x, out)


def gelu_tanh_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Computes the gradient of :func:`gelu_tanh`."""
    return _gradient(_GELU_TANH, 0.0, dy, x, out)


def silu(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``x * sigmoid(x)``."""
    return _forward(_SILU, 0.0, x, out)


def silu_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Computes the gradient of :func:`silu`."""
    return _gradient(_SILU, 0.0, dy, x, out)


def softplus(x: Any, *, out: Array | None = None) -> Array:
    """Computes ``log(1 + exp(x))``."""
    return _forward(_SOFTPLUS, 0.0, x, out)


def softplus_grad(dy: Any, x: Any, *, out: Array | None = None) -> Array:
    """Computes ``dy * sigmoid(x)``."""
    return _gradient(_SOFTPLUS, 0.0, dy, x, out)


def _images(name: str, value: Any) -> Array:
    array = float_array(name, value)
    checks.image_shape(name, array.shape)
    if 0 in array.shape[1:]:
        raise ValueError(f"only the batch axis of {name} may be empty, but it is {array.shape}")
    return array


def _weights(w: Any) -> Array:
    w = float_array("w", w)
    if w.ndim != 4 or w.size == 0:
        raise ValueError(
            f"w must have shape (kh, kw, in_channels / groups, filters), not {w.shape}"
        )
    return w


@functools.lru_cache(256)
def _checked_convolution(*arguments: Any) -> Convolution:
    conv = convolution(*arguments)
    checks.shape("the output", conv.output_shape, batched=True)
    return conv


def _convolution(
    shape: Shape, filters: int, kernel: Pair, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Convolution:
    return _checked_convolution(
        shape,
        filters,
        kernel,
        checks.pair("stride", stride),
        checked_padding(padding),
        checks.pair("dilation", dilation),
        checks.integer("groups", groups),
    )


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    out: Array | None = None,
) -> Array:
    """Convolve images with filters, as neural networks do: without flipping them.

    ``padding`` is an integer, ``(h, w)``, ``((top, bottom), (left, right))``, ``"valid"`` or
    ``"same"``, which gives ``ceil(input / stride)`` pixels.
    """
    x, w = _images("x", x), _weights(w)
    conv = _convolution(x.shape, w.shape[3], w.shape[:2], stride, padding, dilation, groups)
    check_shape("w", w, conv.weight_shape)
    if bias is not None:
        bias = float_array("bias", bias)
        check_shape("bias", bias, w.shape[3:])
    return _run(
        "conv_forward", conv.arguments, "y", conv.output_shape, out, x=x, weight=w, bias=bias
    )


def conv2d_grad_input(
    dy: Any,
    w: Any,
    input_shape: Sequence[int],
    *,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of :func:`conv2d` with respect to ``x``, which had ``input_shape``."""
    dy, w = _images("dy", dy), _weights(w)
    shape = checks.shape("input_shape", input_shape, batched=True)
    checks.image_shape("input_shape", shape)
    conv = _convolution(shape, w.shape[3], w.shape[:2], stride, padding, dilation, groups)
    check_shape("w", w, conv.weight_shape)
    check_shape("dy", dy, conv.output_shape)
    return _run("conv_grad_input", conv.arguments, "dx", shape, out, dy=dy, weight=w)


def conv2d_grad_weights(
    dy: Any,
    x: Any,
    kernel_size: IntOrPair,
    *,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    out: Array | None = None,
) -> Array:
    """Computes the gradient of :func:`conv2d` with respect to ``w``, summed over the batch."""
    dy, x = _images("dy", dy), _images("x", x)
    kernel = checks.pair("kernel_size", kernel_size)
    conv = _convolution(x.shape, dy.shape[3], kernel, stride, padding, dilation, groups)
    check_shape("dy", dy, conv.output_shape)
    return _run("conv_grad_weights", conv.arguments, "dweight", conv.weight_shape, out, dy=dy, x=x)


def softmax(x: Any, axis: int = -1, *, out: Array | None = None) -> Array:
    """Computes ``exp(x)`` over its sum along an axis."""
    x = float_array("x", x)
    axis = checks.integer("axis", axis, -x.ndim, x.ndim - 1)
    rows = float_array("x", x.swapaxes(axis, -1))
    sizes = {"rows": math.prod(rows.shape[:-1]), "columns": rows.shape[-1], "logarithm": False}
    if out is not None:
        check_float32("out", out, writable=True)
        check_shape("out", out, x.shape)
    moved = None if out is None else out.swapaxes(axis, -1)
    y = _run("softmax", sizes, "y", rows.shape, moved, x=rows)
    return float_array("y", y.swapaxes(axis, -1)) if out is None else out


def bias_grad(dy: Any, *, out: Array | None = None) -> Array:
    """Computes the sum of ``dy`` over all axes but the last."""
    dy = float_array("dy", dy)
    if dy.ndim == 0:
        raise ValueError("dy must have at least one axis")
    sizes: dict[str, Any] = {
        "samples": 1,
        "rows": math.prod(dy.shape[:-1]),
        "columns": dy.shape[-1],
    }
    return _run("reduce", sizes | {"kind": "sum", "integers": False}, "y", dy.shape[-1:], out, x=dy)
