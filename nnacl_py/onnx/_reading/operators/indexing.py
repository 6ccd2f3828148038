"""Operators that pick, cut and pad."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import functional as F
from ...._graph.sizes import Dim, differ, is_fixed, volume
from ...._graph.tensor import BOOL, Tensor
from ...._lowering.padding import padded
from ...._lowering.values import along, are_same, axis_in, call_behind, part, require
from ..node import Node
from ..values import Value, as_tensor, constant, dtype_of, is_constant, numbers, sizes_of
from .constants import counting

NO_END = 2**31 - 1  # exporters write this, or more, for a slice that runs to the end


def _end(end: Dim, step: int, is_stop: bool) -> Dim | None:
    """None where it has no effect, so that a free size stays known as itself."""
    if is_stop:
        return None if (end >= NO_END if step > 0 else end <= -NO_END) else end
    return None if step > 0 and end == 0 else end


def sliced(
    node: Node,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    first, last = numbers(starts, "starts"), numbers(ends, "ends")
    key = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(
        node.listed("axes", axes) or range(len(first)),
        first,
        last,
        node.listed("steps", steps) or [1] * len(first),
        strict=True,
    ):
        size = node.sizes(x)[axis := axis_in(axis, x.ndim)]
        if step < 0 and start < -size:  # unlike in Python, that still takes the first
            start = 0
        stop = None if step > 0 and stop >= size else _end(stop, step, True)
        key[axis] = slice(_end(start, step, False), stop, step)
    return node.do("getitem", x, tuple(key))


def split(node: Node, x: Value, lengths: Value | None = None) -> list[Value]:
    axis, count = node.axis(x, 0), len(node.outputs)
    node.choice("num_outputs", count)
    size = node.sizes(x)[axis]
    each = -(-size // count)
    given = node.listed("split", lengths) or [*[each] * (count - 1), size - each * (count - 1)]
    ends = itertools.pairwise(itertools.accumulate(given, initial=0))
    return [node.do("getitem", x, part(axis, start, stop)) for start, stop in ends]


def gather(node: Node, x: Value, indices: Value) -> Value:
    node.works_along(x, axis := node.axis(x, 0))
    if isinstance(x, Tensor) and not isinstance(indices, Tensor) and indices.ndim == 0:
        index, sizes = indices.item(), x.sizes
        if is_fixed([index]) and not (index >= sizes[axis] or index < -sizes[axis]):
            one = node.do("getitem", x, part(axis, index, index + 1 or None))
            return node.do("reshape", one, (*sizes[:axis], *sizes[axis + 1 :]))
    return node.do("take", x, indices, axis)


def _flattened(node: Node, x: Value, places: list[Value]) -> tuple[Value, Value]:
    """Gives rows and indices into them for ``x[*places]``, whose indices broadcast together."""
    do, sizes, flat = node.do, sizes_of(x), np.zeros((), np.int64)
    for place, size in zip(places, sizes):
        # By way of a lookup, which counts negative indices from the end and refuses wild ones.
        flat = do("add", do("multiply", flat, size), do("take", counting(node, size), place, 0))
    return do("reshape", x, (volume(sizes[: len(places)]), *sizes[len(places) :])), flat


def _grid(node: Node, sizes: tuple[Dim, ...], axis: int) -> Value:
    return node.do("reshape", counting(node, sizes[axis]), along(axis, len(sizes), sizes[axis]))


def _other_axes(x: Value, axis: int) -> tuple[Dim, ...]:
    return (*sizes_of(x)[:axis], *sizes_of(x)[axis + 1 :])


def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    node.works_along(x, axis := node.axis(x, 0))
    sizes = sizes_of(indices)
    if isinstance(x, Tensor) and are_same(_other_axes(x, axis), _other_axes(indices, axis)):
        return node.do("take_along_axis", x, indices, axis)
    places = [indices if a == axis else _grid(node, sizes, a) for a in range(x.ndim)]
    return node.do("take", *_flattened(node, x, places), 0)


def _by_coordinates(node: Node, x: Value, indices: Value, shared: int) -> tuple[Value, Value]:
    sizes, depth = sizes_of(indices)[:-1], indices.shape[-1]
    if not 0 <= shared < shared + depth <= x.ndim:
        raise ValueError(f"its indices have {depth} columns for {x.ndim} axes")
    node.works_along(x, *range(shared, shared + depth))
    columns = [node.do("take", indices, np.array(i), len(sizes)) for i in range(depth)]
    return _flattened(node, x, [*(_grid(node, sizes, axis) for axis in range(shared)), *columns])


def gather_nd(node: Node, x: Value, indices: Value) -> Value:
    return node.do("take", *_by_coordinates(node, x, indices, node.get("batch_dims", 0)), 0)


def _scatter(node: Node, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    adds = node.choice("reduction", "none", "add") == "add"
    require(not (adds and dtype_of(x) == BOOL), "adding booleans")
    return node.do("scatter_add" if adds else "scatter", x, indices, updates, axis)


def scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    node.works_along(x, axis := node.axis(x, 0))
    others = _other_axes(x, axis), _other_axes(indices, axis)
    require(not differ(*others), "into a part of the other axes")
    return _scatter(node, x, indices, node.operand(2), axis)


def scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    rows, flat = _by_coordinates(node, x, indices, 0)
    count, do = volume(sizes_of(flat)), node.do
    updates = do("reshape", node.operand(2), (count, *sizes_of(rows)[1:]))
    return do(
        "reshape", _scatter(node, rows, do("reshape", flat, [count]), updates, 0), sizes_of(x)
    )


def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    count, (off, on) = int(constant(depth, "a depth").item()), numbers(values, "values")
    places = F.astype(as_tensor(indices), "int32")
    axis = axis_in(node.get("axis", -1), places.ndim + 1)
    sizes = (*places.sizes[:axis], 1, *places.sizes[axis:])
    places = F.reshape(F.where(places < 0, places + count, places), sizes)
    return F.where(F.equal(places, F.reshape(F.arange(count), along(axis, len(sizes)))), on, off)


def triangle(node: Node, x: Value, k: Value | None = None) -> Value:
    do, sizes = node.do, sizes_of(x)[-2:]
    node.works_along(x, x.ndim - 2, x.ndim - 1)
    diagonals = do("subtract", _grid(node, sizes, 1), _grid(node, sizes, 0))
    test = "greater_equal" if node.get("upper", 1) else "less_equal"
    kept = do(test, diagonals, 0 if k is None else do("reshape", k, ()))
    return do("where", kept, x, np.zeros((), x.dtype))


def pad(
    node: Node, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None
) -> Value:
    mode, value = node.choice("mode", "constant", "edge", "reflect", "wrap"), node.operand(2)
    given, widths = numbers(pads, "pads"), [(0, 0)] * x.ndim
    chosen = node.listed("axes", axes) or range(x.ndim)
    for axis, *pair in zip(chosen, given[: len(chosen)], given[len(chosen) :], strict=True):
        widths[axis_in(axis, x.ndim)] = tuple(pair)
    if not any(n != 0 for n in given) and is_fixed(given):
        return x
    is_zero = value is None or (is_constant(value) and not value.any())
    y = padded(
        as_tensor(x), widths, mode, None if is_zero else as_tensor(node.do("reshape", value, ()))
    )
    return node.named(y) if call_behind(y, "pad") else y


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "OneHot": one_hot,
    "Pad": pad,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": sliced,
    "Split": split,
    "Trilu": triangle,
}
