"""The geometry of a window that slides over images: padding and output sizes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _checks
from ._checks import Pair, Shape

Pads = tuple[Pair, Pair]
IntOrPair = int | Sequence[int]
Padding = int | str | Sequence[IntOrPair]


def checked_pads(padding: Any) -> Pads:
    axes = padding if _checks.is_sequence(padding) else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"padding must be an integer, (h, w) or ((top, bottom), (left, right)), not {padding!r}"
        )
    return _checks.pair("padding", axes[0], 0), _checks.pair("padding", axes[1], 0)


def checked_padding(padding: Any) -> Pads | str:
    if not isinstance(padding, str):
        return checked_pads(padding)
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
    return "same" if padding == "same" else checked_pads(0)


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move."""
        return self.size + self.before + self.after - self.reach

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.room // self.stride + 1


def window_axes(
    input_shape: Shape, kernel: Pair, stride: Pair, dilation: Pair, padding: Pads | str
) -> list[Axis]:
    _checks.image_shape("the input", input_shape)
    axes = []
    for i, size in enumerate(input_shape[1:3]):
        axis = Axis(size, kernel[i], stride[i], dilation[i], 0, 0)
        if isinstance(padding, str):
            total = max((size - 1) // axis.stride * axis.stride + axis.reach - size, 0)
            axes.append(axis._replace(before=total // 2, after=total - total // 2))
        else:
            axes.append(axis._replace(before=padding[i][0], after=padding[i][1]))
    return axes


def check_window_fits(axes: Sequence[Axis]) -> None:
    h, w = axes
    if h.room < 0 or w.room < 0:
        raise ValueError(
            f"a window of {h.reach}x{w.reach} does not fit the padded input of "
            f"{h.room + h.reach}x{w.room + w.reach}"
        )


class Convolution(NamedTuple):
    input_shape: Shape
    output_shape: Shape
    kernel: Pair
    stride: Pair
    dilation: Pair
    pads: Shape  # top, bottom, left, right
    groups: int

    @property
    def weight_shape(self) -> Shape:
        return (*self.kernel, self.input_shape[-1] // self.groups, self.output_shape[-1])

    @property
    def dims(self) -> Shape:
        """The fields of NnaclConv2d."""
        window = (*self.kernel, *self.stride, *self.dilation, *self.pads)
        return (*self.input_shape, self.output_shape[-1], *window, self.groups)


@functools.lru_cache(256)
def convolution(
    input_shape: Shape,
    filters: int,
    kernel: Pair,
    stride: Pair = (1, 1),
    padding: Pads | str = ((0, 0), (0, 0)),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Convolution:
    h, w = axes = window_axes(input_shape, kernel, stride, dilation, padding)
    check_window_fits(axes)
    channels = input_shape[3]
    if channels % groups or filters % groups:
        raise ValueError(
            f"groups ({groups}) must divide the input's channels ({channels}) "
            f"and the filters ({filters})"
        )
    pads = (h.before, h.after, w.before, w.after)
    shape = _checks.shape("the output", (input_shape[0], h.count, w.count, filters), batched=True)
    return Convolution(input_shape, shape, kernel, stride, dilation, pads, groups)
