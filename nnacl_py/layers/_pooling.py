"""Pooling and means."""

import math
from collections.abc import Sequence

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes
from .._graph.tensor import Tensor
from .._operations.elementwise import mean, without_axes
from .._operations.pooling import AveragePool, MaxPool, Windows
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

    def _windows(self, x: Tensor) -> Windows:
        axes = window_axes(x._sizes, self.size, self.stride, (1, 1), self.padding)
        return Windows.over(x._sizes, axes, self.ceil_mode)


class MaxPool2D(Pool2D):
    """The maximum of each window. Of equal values, the first takes the whole gradient."""

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return MaxPool(self._windows(inputs[0]))(x=inputs[0])


class AvgPool2D(Pool2D):
    """The mean of each window. Unlike in PyTorch, padding does not count unless asked for."""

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
        return AveragePool(self._windows(inputs[0]), self.count_include_pad)(x=inputs[0])


class Reduction(BuiltinLayer):
    keepdims: bool

    def _reduced_axes(self, shape: Sizes) -> set[int]:
        raise NotImplementedError

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        axes = self._reduced_axes(inputs[0]._sizes)
        if len(axes) == inputs[0].ndim and not self.keepdims:
            raise ValueError("the mean over all axes needs keepdims=True")
        kept = mean(inputs[0], sorted(axes))
        return kept if self.keepdims else without_axes(kept, axes)


class Mean(Reduction):
    """The mean over one axis or several. The batch is axis 0."""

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

    def _reduced_axes(self, shape: Sizes) -> set[int]:
        axes = {axis % len(shape) for axis in self.axis if -len(shape) <= axis < len(shape)}
        if len(axes) != len(self.axis):
            raise ValueError(f"axis must name different axes of an input that has {len(shape)}")
        return axes


class GlobalAvgPool2D(Reduction):
    """The mean of each channel over the whole image."""

    def __init__(self, *, keepdims: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.keepdims = checks.flag("keepdims", keepdims)

    def _reduced_axes(self, shape: Sizes) -> set[int]:
        checks.image_shape("the input", shape)
        return {1, 2}
