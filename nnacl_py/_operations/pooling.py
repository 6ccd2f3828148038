"""The maximum or the mean of each window."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, Sizes, larger, smaller, volume
from .._graph.tensor import INT, Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping
from .shaping import reshape
from .window import Axis, check_window_fits


def window_count(axis: Axis, ceil_mode: bool) -> Dim:
    if not ceil_mode:
        return axis.count
    # As in PyTorch, a window that overhangs counts only if it starts on the input.
    starts_on_input = axis._replace(after=axis.kernel - 1)
    overhanging = axis._replace(after=axis.after + axis.stride - 1)
    return larger(axis.count, smaller(overhanging.count, starts_on_input.count))


class Windows(NamedTuple):
    input_shape: Sizes
    output_shape: Sizes
    axes: Sequence[Axis]

    @classmethod
    def over(cls, sizes: Sizes, axes: Sequence[Axis], ceil_mode: bool) -> "Windows":
        counts = [window_count(axis, ceil_mode) for axis in axes]
        if any(count < 1 for count in counts):
            check_window_fits(axes)
        for axis, count in zip(axes, counts):
            if axis.before >= axis.kernel or (count - 1) * axis.stride >= axis.size + axis.before:
                raise ValueError("the padding is so wide that a window holds no input")
        return cls(sizes, (sizes[0], *counts, sizes[3]), axes)


class _Pool(Op):
    windows: Windows

    def arguments(self, node: Node) -> dict[str, Any]:
        sizes, results, (h, w) = self.windows
        return {
            **dict(zip(("batch", "in_h", "in_w", "channels"), sizes)),
            **{"out_h": results[1], "window_h": h.kernel, "stride_h": h.stride},
            **{"out_w": results[2], "window_w": w.kernel, "stride_w": w.stride},
            **{"pad_top": h.before, "pad_bottom": h.after},
            **{"pad_left": w.before, "pad_right": w.after},
            **{name: getattr(self, name) for name in self.setting_names[1:]},
        }


class MaxPool(_Pool, Clamping):
    """Takes each window's maximum. A window whose maximum is clamped has no winner."""

    clamp: Clamp = NO_CLAMP
    kernel = "max_pool"

    def types(self, node: Node) -> dict[str, Type]:
        sizes = self.windows.output_shape
        return {"y": Type(sizes), "winners": Type(sizes, INT)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": MaxPoolGrad(self.windows)(dy=dy, winners=node["winners"])}


class MaxPoolGrad(_Pool):
    kernel = "max_pool_grad"

    def types(self, node: Node) -> dict[str, Type]:
        return {"dx": Type(self.windows.input_shape)}


class AveragePool(_Pool):
    count_padding: bool
    kernel = "average_pool"

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.windows.output_shape)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": AveragePoolGrad(self.windows, self.count_padding)(dy=dy)}


class AveragePoolGrad(MaxPoolGrad):
    count_padding: bool
    kernel = "average_pool_grad"


def global_max(x: Tensor) -> Tensor:
    """Takes the maximum over all axes between the first and the last, which stay, with size 1."""
    rows, *inner, channels = x.sizes
    row = reshape(x, (rows, 1, length := volume(inner), channels))
    axes = (Axis(1, 1, 1, 1, 0, 0), Axis(length, length, length, 1, 0, 0))
    y = MaxPool(Windows(row.sizes, (rows, 1, 1, channels), axes))(x=row)
    return reshape(y, (rows, *[1] * len(inner), channels))
