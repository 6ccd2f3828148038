"""Float64 definitions that share nothing with the kernels."""

import math

import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def normal_cdf(x):
    return np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


# Each with its derivative, as functions of the input.
GATE_SLOPE = math.sqrt(8 / math.pi)


def tanh_gate(x):
    return sigmoid(GATE_SLOPE * (x + 0.044715 * x**3))


ACTIVATIONS = {
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: 1.0 * (x > 0) * (x < 6)),
    "leaky_relu": (lambda x: np.where(x > 0, x, 0.01 * x), lambda x: np.where(x > 0, 1, 0.01)),
    "sigmoid": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "hswish": (
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda x: np.where(x <= -3, 0, np.where(x >= 3, 1, (2 * x + 3) / 6)),
    ),
    "hsigmoid": (lambda x: np.clip(x + 3, 0, 6) / 6, lambda x: (abs(x) < 3) / 6),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: np.where(x > 0, 1, np.exp(x))),
    "gelu": (
        lambda x: x * normal_cdf(x),
        lambda x: normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    ),
    "gelu_tanh": (
        lambda x: x * tanh_gate(x),
        lambda x: tanh_gate(x) * (1 + x * tanh_gate(-x) * GATE_SLOPE * (1 + 3 * 0.044715 * x * x)),
    ),
    "silu": (lambda x: x * sigmoid(x), lambda x: sigmoid(x) * (1 + x * sigmoid(-x))),
    "softplus": (lambda x: np.logaddexp(0, x), sigmoid),
}


def convolution(x, w, dy, stride, padding, dilation, groups):
    """Returns y, dx and dw, one tap and one group at a time."""
    x, w, dy = (np.asarray(a, np.float64) for a in (x, w, dy))
    padded = np.pad(x, ((0, 0), *padding, (0, 0)))
    y, d_padded, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(w)
    ins, outs = w.shape[2], w.shape[3] // groups
    for r, s, g in np.ndindex(*w.shape[:2], groups):
        rows = slice(
            r * dilation[0], r * dilation[0] + (dy.shape[1] - 1) * stride[0] + 1, stride[0]
        )
        columns = slice(
            s * dilation[1], s * dilation[1] + (dy.shape[2] - 1) * stride[1] + 1, stride[1]
        )
        window = (slice(None), rows, columns, slice(g * ins, (g + 1) * ins))
        filters = slice(g * outs, (g + 1) * outs)
        x_rows, dy_rows = padded[window].reshape(-1, ins), dy[..., filters].reshape(-1, outs)
        y[..., filters] += (x_rows @ w[r, s, :, filters]).reshape(*dy.shape[:3], outs)
        d_padded[window] += (dy_rows @ w[r, s, :, filters].T).reshape(*dy.shape[:3], ins)
        dw[r, s, :, filters] = x_rows.T @ dy_rows
    (top, _), (left, _) = padding
    return y, d_padded[:, top : top + x.shape[1], left : left + x.shape[2]], dw


def finite_differences(function, array, step):
    """The gradient of ``function()`` with respect to ``array``, which is changed and put back."""
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + step
        above = function()
        array[index] = value - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = value
    return gradient
