"""Signals of ``(batch, length, channels)``, which convolutions and pools take as one-row images."""

from collections.abc import Sequence
from typing import Any

from .._base import checks
from .._base.checks import Pair
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .shaping import reshape
from .window import Axis, Convolution, convolution, window_axes

SignalPadding = int | str | Sequence[int]


def check_signal(sizes: Sizes) -> None:
    if len(sizes) != 3:
        raise ValueError(f"the input must have 3 axes (batch, length, channels), not {len(sizes)}")


def checked_signal_padding(padding: Any, words: Sequence[str] = ("same",)) -> Pair | str:
    if not isinstance(padding, str):
        return checks.pair("padding", padding, 0)
    if padding not in (*words, "valid"):
        named = ", ".join(map(repr, (*words, "valid")))
        raise ValueError(f"padding must be {named} or numbers, not {padding!r}")
    return (0, 0) if padding == "valid" else padding


def signal_axes(
    sizes: Sizes, kernel: int, stride: int, dilation: int, padding: Pair | str
) -> list[Axis]:
    """Returns the axes of a signal as an image: its one row, and then the length."""
    check_signal(sizes)
    if padding == "causal":
        padding = ((kernel - 1) * dilation, 0)
    pads = padding if isinstance(padding, str) else ((0, 0), padding)
    return window_axes(image_sizes(sizes), (1, kernel), (1, stride), (1, dilation), pads)


def check_signal_fits(axis: Axis) -> None:
    if axis.count < 1:
        padded = axis.size + axis.before + axis.after
        raise ValueError(f"a window of {axis.reach} does not fit the padded length of {padded}")


def signal_convolution(sizes: Sizes, filters: int, axis: Axis, groups: int) -> Convolution:
    check_signal_fits(axis)
    pads = ((0, 0), (axis.before, axis.after))
    window = ((1, axis.kernel), (1, axis.stride), pads, (1, axis.dilation))
    return convolution(image_sizes(sizes), filters, *window, groups)


def image_sizes(sizes: Sizes) -> Sizes:
    return (sizes[0], 1, *sizes[1:])


def as_image(x: Tensor) -> Tensor:
    return reshape(x, image_sizes(x.sizes))


def as_signal(image: Tensor) -> Tensor:
    return reshape(image, (image.sizes[0], *image.sizes[2:]))
