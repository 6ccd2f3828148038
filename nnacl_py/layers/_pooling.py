"""Pooling and means."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .._operations import signals
from .._operations.elementwise import mean, without_axes
from .._operations.pooling import AveragePool, MaxPool, Windows, global_max, window_count
from .._operations.window import IntOrPair, Padding, checked_padding, window_axes
from ._builtin import Arrays, BuiltinLayer


class Pool2D(BuiltinLayer):
    def __init__(
        self,
        size: IntOrPair,
        *,
        stride: IntOrPair | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.size = checks.pair("size", size)
        self.stride = self.size if stride is None else checks.pair("stride", stride)
        self.padding = checked_padding(padding)
        self.ceil_mode = checks.flag("ceil_mode", ceil_mode)
        if math.prod(self.size) >= checks.MAX_SETTING:
            raise ValueError(f"size {self.size} is too large")

    def _windows(self, sizes: Sizes) -> Windows:
        axes = window_axes(sizes, self.size, self.stride, (1, 1), self.padding)
        return Windows.over(sizes, axes, self.ceil_mode)


class MaxPool2D(Pool2D):
    """Takes the maximum of each window. Of equal values, the first takes the whole gradient.

    Parameters
    ----------
    size, stride : int or (h, w)
        Of the window. The stride is the size unless it is given.
    padding : int, (h, w), ((top, bottom), (left, right)), "valid" or "same"
        Every window must hold some input.
    ceil_mode : bool
        Keeps a last window that overhangs the input.

    Examples
    --------
    >>> MaxPool2D(2)(Input((28, 28, 8))).shape
    (None, 14, 14, 8)
    """

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return MaxPool(self._windows(inputs[0].sizes))(x=inputs[0])


class AvgPool2D(Pool2D):
    """Takes the mean of each window. Unlike in PyTorch, padding does not count unless asked for.

    Parameters
    ----------
    size, stride : int or (h, w)
        Of the window. The stride is the size unless it is given.
    padding : int, (h, w), ((top, bottom), (left, right)), "valid" or "same"
        Every window must hold some input.
    ceil_mode : bool
        Keeps a last window that overhangs the input.
    count_include_pad : bool
        Counts the padding as zeros.

    Examples
    --------
    >>> AvgPool2D(3, stride=2, padding=1)(Input((28, 28, 8))).shape
    (None, 14, 14, 8)
    """

    def __init__(
        self,
        size: IntOrPair,
        *,
        stride: IntOrPair | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(size, stride=stride, padding=padding, ceil_mode=ceil_mode, name=name)
        self.count_include_pad = checks.flag("count_include_pad", count_include_pad)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return AveragePool(self._windows(inputs[0].sizes), self.count_include_pad)(x=inputs[0])


class Pool1D(BuiltinLayer):
    def __init__(
        self,
        size: int,
        *,
        stride: int | None = None,
        padding: signals.SignalPadding = 0,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.size = checks.integer("size", size, 1, checks.MAX_SETTING - 1)
        self.stride = self.size if stride is None else checks.integer("stride", stride)
        self.padding = signals.checked_signal_padding(padding)
        self.ceil_mode = checks.flag("ceil_mode", ceil_mode)

    def _windows(self, sizes: Sizes) -> Windows:
        axes = signals.signal_axes(sizes, self.size, self.stride, 1, self.padding)
        if window_count(axes[1], self.ceil_mode) < 1:
            signals.check_signal_fits(axes[1])
        return Windows.over(signals.image_sizes(sizes), axes, self.ceil_mode)


class MaxPool1D(Pool1D):
    """Takes the maximum of each window along ``(length, channels)``.

    The first of equal values wins.

    Parameters
    ----------
    size, stride : int
        Of the window. The stride is the size unless it is given.
    padding : int, (before, after), "valid" or "same"
        Every window must hold some input.
    ceil_mode : bool
        Keeps a last window that overhangs the input.

    Examples
    --------
    >>> MaxPool1D(4)(Input((100, 8))).shape
    (None, 25, 8)
    """

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        pool = MaxPool(self._windows(inputs[0].sizes))
        return signals.as_signal(pool(x=signals.as_image(inputs[0])))


class AvgPool1D(Pool1D):
    """Takes the mean of each window along ``(length, channels)``. Padding counts only if asked for.

    Parameters
    ----------
    size, stride : int
        Of the window. The stride is the size unless it is given.
    padding : int, (before, after), "valid" or "same"
        Every window must hold some input.
    ceil_mode : bool
        Keeps a last window that overhangs the input.
    count_include_pad : bool
        Counts the padding as zeros.

    Examples
    --------
    >>> AvgPool1D(3, stride=2, padding=1)(Input((100, 8))).shape
    (None, 50, 8)
    """

    def __init__(
        self,
        size: int,
        *,
        stride: int | None = None,
        padding: signals.SignalPadding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(size, stride=stride, padding=padding, ceil_mode=ceil_mode, name=name)
        self.count_include_pad = checks.flag("count_include_pad", count_include_pad)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        pool = AveragePool(self._windows(inputs[0].sizes), self.count_include_pad)
        return signals.as_signal(pool(x=signals.as_image(inputs[0])))


class Reduction(BuiltinLayer):
    keepdims: bool

    def reduced_axes(self, shape: Sizes) -> set[int]:
        raise NotImplementedError

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        axes = self.reduced_axes(inputs[0].sizes)
        if len(axes) == inputs[0].ndim and not self.keepdims:
            raise ValueError("the mean over all axes needs keepdims=True")
        kept = self._reduced(inputs[0], sorted(axes))
        return kept if self.keepdims else without_axes(kept, axes)

    def _reduced(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return mean(x, axes)


class Mean(Reduction):
    """Takes the mean over one axis or several.

    Parameters
    ----------
    axis : int or sequence of int
        The batch is axis 0, and a model must keep it.
    keepdims : bool
        Keeps those axes, with size 1.

    Examples
    --------
    >>> Mean(1)(Input((20, 8))).shape
    (None, 8)
    """

    def __init__(
        self, axis: int | Sequence[int], *, keepdims: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        axes = tuple(axis) if checks.is_sequence(axis) else (axis,)  # type: ignore[arg-type]
        self.axis = tuple(
            checks.integer("axis", a, -checks.MAX_RANK, checks.MAX_RANK - 1) for a in axes
        )
        self.keepdims = checks.flag("keepdims", keepdims)
        if not self.axis:
            raise ValueError("axis must name at least one axis")

    def reduced_axes(self, shape: Sizes) -> set[int]:
        axes = {axis % len(shape) for axis in self.axis if -len(shape) <= axis < len(shape)}
        if len(axes) != len(self.axis):
            raise ValueError(f"axis must name different axes of an input that has {len(shape)}")
        return axes


class GlobalPool(Reduction):
    _of_images: ClassVar[bool]

    def __init__(self, *, keepdims: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.keepdims = checks.flag("keepdims", keepdims)

    def reduced_axes(self, shape: Sizes) -> set[int]:
        if self._of_images:
            checks.image_shape("the input", shape)
        else:
            signals.check_signal(shape)
        return set(range(1, len(shape) - 1))


class GlobalMaxPool(GlobalPool):
    def _reduced(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return global_max(x)


class GlobalAvgPool2D(GlobalPool):
    """Takes the mean of each channel over the whole image.

    Parameters
    ----------
    keepdims : bool
        Keeps the height and the width, with size 1.

    Examples
    --------
    >>> GlobalAvgPool2D()(Input((7, 7, 64))).shape
    (None, 64)
    """

    _of_images = True


class GlobalAvgPool1D(GlobalPool):
    """Takes the mean of each channel of ``(length, channels)``.

    Parameters
    ----------
    keepdims : bool
        Keeps the length, with size 1.

    Examples
    --------
    >>> GlobalAvgPool1D()(Input((None, 64))).shape
    (None, 64)
    """

    _of_images = False


class GlobalMaxPool2D(GlobalMaxPool):
    """Takes the maximum of each channel over the whole image. The first of equal values wins.

    Parameters
    ----------
    keepdims : bool
        Keeps the height and the width, with size 1.

    Examples
    --------
    >>> GlobalMaxPool2D()(Input((7, 7, 64))).shape
    (None, 64)
    """

    _of_images = True


class GlobalMaxPool1D(GlobalMaxPool):
    """Takes the maximum of each channel of ``(length, channels)``. The first of equal values wins.

    Parameters
    ----------
    keepdims : bool
        Keeps the length, with size 1.

    Examples
    --------
    >>> GlobalMaxPool1D()(Input((None, 64))).shape
    (None, 64)
    """

    _of_images = False
