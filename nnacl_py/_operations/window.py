"""The geometry of a window that slides over images: padding and output sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _core
from .._base import checks
from .._base.checks import Pair
from .._graph.sizes import Dim, Sizes, derive, larger

Pads = tuple[Pair, Pair]
IntOrPair = int | Sequence[int]
Padding = int | str | Sequence[IntOrPair]


def checked_pads(padding: Any) -> Pads:
    axes = padding if checks.is_sequence(padding) else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"padding must be an integer, (h, w) or ((top, bottom), (left, right)), not {padding!r}"
        )
    return checks.pair("padding", axes[0], 0), checks.pair("padding", axes[1], 0)


def checked_padding(padding: Any) -> Pads | str:
    if not isinstance(padding, str):
        return checked_pads(padding)
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
    return "same" if padding == "same" else checked_pads(0)


class Axis(NamedTuple):
    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:  # type: ignore[override]
        """Gives the number of windows that fit."""
        return derive(_core.window_count, *self[:4], self.before + self.after)


def window_axes(
    input_shape: Sizes, kernel: Pair, stride: Pair, dilation: Pair, padding: Pads | str
) -> list[Axis]:
    checks.image_shape("the input", input_shape)
    axes = []
    for i, size in enumerate(input_shape[1:3]):
        axis = Axis(size, kernel[i], stride[i], dilation[i], 0, 0)
        if isinstance(padding, str):
            last_step = 0 if axis.stride == 1 else (size - 1) % axis.stride
            total = larger(axis.reach - 1 - last_step, 0)
            axes.append(axis._replace(before=total // 2, after=total - total // 2))
        else:
            axes.append(axis._replace(before=padding[i][0], after=padding[i][1]))
    return axes


def check_window_fits(axes: Sequence[Axis]) -> None:
    h, w = axes
    if h.count < 1 or w.count < 1:
        raise ValueError(
            f"a window of {h.reach}x{w.reach} does not fit the padded input of "
            f"{h.size + h.before + h.after}x{w.size + w.before + w.after}"
        )


CONVOLUTION_ARGUMENTS = (
    *("batch", "in_h", "in_w", "in_c", "out_c", "kernel_h", "kernel_w"),
    *("stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "groups"),
)


class Convolution(NamedTuple):
    input_shape: Sizes
    output_shape: Sizes
    kernel: Pair
    stride: Pair
    dilation: Pair
    pads: Sizes  # top, bottom, left, right
    groups: int

    @property
    def weight_shape(self) -> Sizes:
        return (*self.kernel, self.input_shape[-1] // self.groups, self.output_shape[-1])

    @property
    def numbers(self) -> Sizes:
        window = (*self.kernel, *self.stride, *self.dilation, *self.pads)
        return (*self.input_shape, self.output_shape[-1], *window, self.groups)

    @property
    def arguments(self) -> dict[str, Dim]:
        return dict(zip(CONVOLUTION_ARGUMENTS, self.numbers))


def convolution(
    input_shape: Sizes,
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
    shape = (input_shape[0], h.count, w.count, filters)
    return Convolution(input_shape, shape, kernel, stride, dilation, pads, groups)


def checked_output_padding(output_padding: Any, stride: Pair, padding: Pads | str) -> Pair:
    extra = checks.pair("output_padding", output_padding, 0)
    if any(more >= step for more, step in zip(extra, stride)):
        raise ValueError(f"output_padding {extra} must be below the stride {stride}")
    if padding == "same" and any(extra):
        raise ValueError("output_padding must be 0 with padding='same', which fixes the size")
    return extra


def transposed_convolution(
    input_shape: Sizes,
    filters: int,
    kernel: Pair,
    stride: Pair,
    padding: Pads | str,
    dilation: Pair,
    output_padding: Pair,
    groups: int = 1,
) -> Convolution:
    """Returns the convolution that runs from a transposed one's output to its input."""
    checks.image_shape("the input", input_shape)
    sizes = [size * step for size, step in zip(input_shape[1:3], stride)]
    if not isinstance(padding, str):
        for i in range(2):
            reach = (kernel[i] - 1) * dilation[i] + 1
            sizes[i] += reach - stride[i] - sum(padding[i]) + output_padding[i]
    if any(size < 1 for size in sizes):
        raise ValueError("the padding leaves no output")
    output_shape = (input_shape[0], *sizes, filters)
    return convolution(output_shape, input_shape[-1], kernel, stride, padding, dilation, groups)
