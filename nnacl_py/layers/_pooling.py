"""Pooling and means."""

import math
from collections.abc import Sequence

from .. import _checks
from .._checks import Shape
from .._engine import broadcast
from .._engine.node import Call, Gradients, Lowered, Upstream
from .._engine.tape import Slot, Tape
from .._window import Axis, IntOrPair, Padding, check_window_fits, checked_padding, window_axes
from ._builtin import BuiltinLayer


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
        self.size = _checks.pair("size", size)
        self.stride = self.size if stride is None else _checks.pair("stride", stride)
        self.padding = checked_padding(padding)
        self.ceil_mode = _checks.flag("ceil_mode", ceil_mode)
        if math.prod(self.size) >= _checks.MAX_SETTING:
            raise ValueError(f"size {self.size} is too large")

    def _axes(self, shape: Shape) -> list[tuple[Axis, int]]:
        """Each axis with its number of windows."""
        axes = window_axes(shape, self.size, self.stride, (1, 1), self.padding)
        counts = [axis.count for axis in axes]
        for i, axis in enumerate(axes):
            # As in PyTorch, a window that overhangs counts only if it starts on the input.
            overhangs = self.ceil_mode and axis.room % axis.stride != 0
            counts[i] += overhangs and axis.count * axis.stride < axis.size + axis.before
        if min(counts) < 1:
            check_window_fits(axes)
        for axis, count in zip(axes, counts):
            if axis.before >= axis.kernel or (count - 1) * axis.stride >= axis.size + axis.before:
                raise ValueError("the padding is so wide that a window holds no input")
        return list(zip(axes, counts))

    def _output_shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], *(count for _, count in self._axes(shapes[0])), shapes[0][3])

    def _dims(self, shape: Shape, count_padding: bool) -> Shape:
        axes = [
            (a.size, count, a.kernel, a.stride, a.before, a.after) for a, count in self._axes(shape)
        ]
        return (shape[0], shape[3], *axes[0], *axes[1], count_padding)


class MaxPool2D(Pool2D):
    """The maximum of each window. Of equal values, the first takes the whole gradient."""

    _takes_clamp = True
    _commutes_with_clamp = True

    def _masks_its_clamp(self, call: Call) -> bool:
        return True

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        dims, y = self._dims(call.shape, False), Slot(call.output_shape)
        winners = Slot(call.output_shape) if call.recording else None
        tape.emit("max_pool", dims, [call.x, y, winners], call.clamp)

        def backward(up: Upstream) -> Gradients:
            dx = Slot(call.shape)
            tape.emit("max_pool_grad", dims, [up.dy, dx, winners])
            return [dx]

        return y, backward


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
        self.count_include_pad = _checks.flag("count_include_pad", count_include_pad)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        dims = self._dims(call.shape, self.count_include_pad)
        y = tape.compute("average_pool", dims, [call.x], call.output_shape)
        return y, lambda up: [tape.compute("average_pool_grad", dims, [up.dy], call.shape)]


class Reduction(BuiltinLayer):
    keepdims: bool

    def _reduced_axes(self, shape: Shape) -> set[int]:
        raise NotImplementedError

    def _kept_shape(self, shape: Shape) -> Shape:
        axes = self._reduced_axes(shape)
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))

    def _output_shape(self, *shapes: Shape) -> Shape:
        if self.keepdims:
            return self._kept_shape(shapes[0])
        axes = self._reduced_axes(shapes[0])
        if len(axes) == len(shapes[0]):
            raise ValueError("the mean over all axes needs keepdims=True")
        return tuple(size for axis, size in enumerate(shapes[0]) if axis not in axes)

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        kept = self._kept_shape(call.shape)
        share = 1 / max(math.prod(call.shape[axis] for axis in self._reduced_axes(call.shape)), 1)
        y = broadcast.scale(
            tape, (broadcast.sum_to(tape, call.x, call.shape, kept), kept), share, kept
        )
        return y, lambda up: [broadcast.scale(tape, (up.dy, kept), share, call.shape)]


class Mean(Reduction):
    """The mean over one axis or several. The batch is axis 0."""

    def __init__(
        self, axis: int | Sequence[int], *, keepdims: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        axes = tuple(axis) if _checks.is_sequence(axis) else (axis,)  # type: ignore[arg-type]
        self.axis = tuple(
            _checks.integer("axis", a, -_checks.MAX_RANK, _checks.MAX_RANK - 1) for a in axes
        )
        self.keepdims = _checks.flag("keepdims", keepdims)
        if not self.axis:
            raise ValueError("axis must name at least one axis")

    def _reduced_axes(self, shape: Shape) -> set[int]:
        axes = {axis % len(shape) for axis in self.axis if -len(shape) <= axis < len(shape)}
        if len(axes) != len(self.axis):
            raise ValueError(f"axis must name different axes of an input that has {len(shape)}")
        return axes


class GlobalAvgPool2D(Reduction):
    """The mean of each channel over the whole image."""

    def __init__(self, *, keepdims: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.keepdims = _checks.flag("keepdims", keepdims)

    def _reduced_axes(self, shape: Shape) -> set[int]:
        _checks.image_shape("the input", shape)
        return {1, 2}
