"""Operations that only move values: views where they can be, and otherwise one strided copy."""

import itertools
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.node import Call, Gradients, Node, Op
from .._graph.sizes import Dim, Sizes, differ, is_fixed, volume
from .._graph.tensor import FLOAT, Constant, Tensor, Type


def strides_of(sizes: Sizes) -> Sizes:
    return tuple(volume(sizes[axis + 1 :]) for axis in range(len(sizes)))


def strided_copy(
    sizes: Sizes, x: Tensor, y: Tensor, source: Sizes | None = None, dest: Sizes | None = None
) -> Call:
    """Makes the call that copies x to y.

    ``source`` and ``dest`` are an offset and then strides, where not contiguous.
    """
    arguments = {"shape": sizes, "x": x, "y": y}
    for name, walk in (("x", source), ("y", dest)):
        offset, *strides = walk or (0, *strides_of(sizes))
        arguments |= {f"{name}_offset": offset, f"{name}_strides": tuple(strides)}
    return Call("copy", arguments)


class Reshape(Op):
    sizes: Sizes
    is_view = True

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes, node["x"].dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": reshape(dy, node["x"].sizes)}


def is_same_shape(a: Sizes, b: Sizes) -> bool:
    """Assumes nothing of free sizes."""
    pairs = zip(a, b)
    return len(a) == len(b) and all(m is n or (is_fixed((m, n)) and m == n) for m, n in pairs)


def reshape(x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    return x if is_same_shape(x.sizes, tuple(sizes)) else Reshape(tuple(sizes))(x=x)


class Reinterpret(Op):
    """Gives the same bits, with no gradient."""

    dtype: np.dtype[Any]
    is_view = True

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(node["x"].sizes, self.dtype)}


class Permute(Op):
    axes: tuple[int, ...]

    def types(self, node: Node) -> dict[str, Type]:
        x = node["x"]
        return {"y": Type(tuple(x.sizes[axis] for axis in self.axes), x.dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": permute(dy, [self.axes.index(axis) for axis in range(dy.ndim)])}

    def calls(self, node: Node) -> list[Call]:
        x, y, strides = node["x"], node["y"], strides_of(node["x"].sizes)
        return [strided_copy(y.sizes, x, y, (0, *[strides[axis] for axis in self.axes]))]


def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    sizes = x.sizes
    moved = [axis for axis in axes if not is_same_shape(sizes[axis : axis + 1], (1,))]
    if moved == sorted(moved):
        return reshape(x, [sizes[axis] for axis in axes])
    return Permute(tuple(axes))(x=x)


def swap_last_axes(x: Tensor) -> Tensor:
    return permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


class Range(NamedTuple):
    start: Dim
    length: Dim
    step: int = 1


def _walk(ranges: Sequence[Range], whole: Sizes) -> Sizes:
    strides = strides_of(whole)
    offset = sum(r.start * stride for r, stride in zip(ranges, strides) if r.start != 0)
    return (offset, *[r.step * stride for r, stride in zip(ranges, strides)])


class Slice(Op):
    ranges: tuple[Range, ...]

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(tuple(r.length for r in self.ranges), node["x"].dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": Embed(self.ranges, node["x"].sizes)(x=dy)}

    def calls(self, node: Node) -> list[Call]:
        x, y = node["x"], node["y"]
        return [strided_copy(y.sizes, x, y, _walk(self.ranges, x.sizes))]


class ContiguousSlice(Slice):
    is_view = is_part = True

    def view_offset(self, node: Node) -> Dim:
        return _walk(self.ranges, node["x"].sizes)[0]


def sliced(x: Tensor, ranges: Sequence[Range]) -> Tensor:
    cut = [
        axis
        for axis, (r, size) in enumerate(zip(ranges, x.sizes))
        if r.step != 1 or not is_same_shape((r.start, r.length), (0, size))
    ]
    if not cut:
        return x
    before = tuple(r.length for r in ranges[: cut[-1]])
    contiguous = ranges[cut[-1]].step == 1 and is_same_shape(before, (1,) * len(before))
    return (ContiguousSlice if contiguous else Slice)(tuple(ranges))(x=x)


def whole_but(sizes: Sizes, axis: int, part: Range) -> tuple[Range, ...]:
    return tuple(part if i == axis else Range(0, size) for i, size in enumerate(sizes))


class Fill(Op):
    """Gives ``start``, ``start + step`` and so on, in row-major order."""

    type: Type
    start: Dim = 0
    step: Dim = 0

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": self.type}

    def calls(self, node: Node) -> list[Call]:
        settings = {"start": self.start, "step": self.step, "integers": self.type.dtype != FLOAT}
        return [Call("fill", settings | {"length": volume(self.type.sizes), "y": node["y"]})]


def constant(value: Any, dtype: np.dtype[Any] = FLOAT) -> Tensor:
    """Makes a tensor of an array, a number or a free size."""
    if not is_fixed([value]):
        return Fill(Type((), dtype), value)()
    with np.errstate(over="ignore"):
        return Constant(np.asarray(value, Type((), dtype).stored_dtype, order="C"), dtype)


class Embed(Op):
    """Gives zeros, with x in the ranges."""

    ranges: tuple[Range, ...]
    sizes: Sizes

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes, node["x"].dtype)}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": sliced(dy, self.ranges)}

    def calls(self, node: Node) -> list[Call]:
        x, y = node["x"], node["y"]
        copy = strided_copy(x.sizes, x, y, dest=_walk(self.ranges, self.sizes))
        return [*Fill(y.type).calls(node), copy]


def pad(x: Tensor, widths: Sequence[tuple[Dim, Dim]]) -> Tensor:
    ranges = tuple(Range(before, size) for (before, _), size in zip(widths, x.sizes))
    return Embed(ranges, tuple(size + a + b for (a, b), size in zip(widths, x.sizes)))(x=x)


class Concat(Op):
    axis: int

    def types(self, node: Node) -> dict[str, Type]:
        parts, axis = list(node.inputs.values()), self.axis
        shapes = [part.sizes for part in parts]
        others = [(*sizes[:axis], *sizes[axis + 1 :], len(sizes)) for sizes in shapes]
        if any(differ(a, b) for a, b in itertools.pairwise(others)):
            place = "their last axis" if axis == len(shapes[0]) - 1 else f"axis {axis}"
            raise ValueError(f"the inputs may differ in {place} only, but are {shapes}")
        sizes = [next((n for n in row if is_fixed([n])), row[0]) for row in zip(*shapes)]
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return {"y": Type(tuple(sizes), parts[0].dtype)}

    def _ranges(self, node: Node) -> dict[str, tuple[Range, ...]]:
        lengths = [part.sizes[self.axis] for part in node.inputs.values()]
        starts = itertools.accumulate(lengths, operator.add, initial=0)
        return {
            name: whole_but(node["y"].sizes, self.axis, Range(start, length))
            for name, start, length in zip(node.inputs, starts, lengths)
        }

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {name: sliced(dy, ranges) for name, ranges in self._ranges(node).items()}

    def calls(self, node: Node) -> list[Call]:
        y = node["y"]
        return [
            strided_copy(node[name].sizes, node[name], y, dest=_walk(ranges, y.sizes))
            for name, ranges in self._ranges(node).items()
        ]


def numbered(tensors: Sequence[Tensor | None], stem: str = "x") -> dict[str, Tensor]:
    """Names tensors as the inputs of an operation that takes any number."""
    return {f"{stem}{i}": tensor for i, tensor in enumerate(tensors) if tensor is not None}


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return Concat(axis)(**numbered(parts)) if parts[1:] else parts[0]


class Store(Op):
    """Leaves x in a lasting array. The memory plan has it written there at once if it can."""

    array: np.ndarray[Any, Any]
    is_repeatable = False

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": node["x"].type}

    def calls(self, node: Node) -> list[Call]:
        return [strided_copy((self.array.size,), node["x"], node["y"])]
