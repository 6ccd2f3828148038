"""Operators that reshape, permute, repeat, cut and join.

A view is made of reshapes, permutations and slices alone, which a write in place can undo.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from ... import functional as F
from ..._graph.sizes import Dim, is_fixed
from ..._graph.tensor import Tensor
from ..._lowering.values import are_same, axis_in, expanded, part, permuted, require
from ..calls import Call, axis_of, rule
from .elementwise import as_type

NO_END = 2**62  # PyTorch writes more than this for a slice that runs to the end


@rule("alias", "clone", "contiguous", "lift_fresh_copy", "positive", "resolve_conj", "resolve_neg")
def same(call: Call, x: Tensor) -> Tensor:
    return x


@rule("view.default", "_unsafe_view", "view_as", "reshape", "reshape_as", "unflatten", "unsqueeze")
@rule("flatten.using_ints", "squeeze", "squeeze.dim", "squeeze.dims")
def reshape(call: Call, x: Tensor, *how: Any) -> Tensor:
    """The result's sizes say all that the arguments do."""
    return call.shaped(x)


@rule("permute")
def permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return permuted(x, (axis_of(dim, x) for dim in dims))


@rule("transpose", "t")
def transpose(call: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    a, b = axis_of(first, x), axis_of(second, x)
    return permuted(x, ({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@rule("expand", "expand_as", "broadcast_to")
def expand(call: Call, x: Tensor, shape_or_like: Any) -> Tensor:
    return expanded(x, call.sizes)


@rule("repeat")
def repeat(call: Call, x: Tensor, counts: Sequence[Dim]) -> Tensor:
    sizes = (1,) * (len(counts) - x.ndim) + x.sizes
    own, repeated = list[Dim](), list[Dim]()
    for count, size in zip(counts, sizes):
        pairs = [pair for pair in ((1, count), (size, size)) if not are_same(pair, (1, 1))]
        for before, after in pairs or [(1, 1)]:
            own.append(before)
            repeated.append(after)
    return call.shaped(
        expanded(x if are_same(own, x.sizes) else F.reshape(x, own), tuple(repeated))
    )


@rule("slice")
def sliced(call: Call, x: Tensor, dim: int, start: Dim, stop: Dim, step: int = 1) -> Tensor:
    axis = axis_of(dim, x)
    if step == 1 and are_same(call.sizes, x.sizes):
        return x
    return x[part(axis, start, None if type(stop) is int and stop > NO_END else stop, step)]


@rule("select")
def select(call: Call, x: Tensor, dim: int, index: Dim) -> Tensor:
    """As a slice, which keeps the order in which the axes lie."""
    is_last = is_fixed([index]) and index == -1
    axis = axis_of(dim, x)
    if not is_fixed([index]):
        return x[(*[slice(None)] * axis, index)]
    return call.shaped(x[part(axis, index, None if is_last else index + 1)])


def _pieces(x: Tensor, dim: int, lengths: Sequence[Dim]) -> list[Tensor]:
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[part(axis_of(dim, x), start, stop)] for start, stop in ends]


@rule("split_with_sizes", "split.sizes", "unsafe_split_with_sizes")
def split_with_sizes(call: Call, x: Tensor, lengths: Sequence[Dim], dim: int) -> list[Tensor]:
    return _pieces(x, dim, lengths)


@rule("split.Tensor", "unsafe_split", "chunk", "unsafe_chunk")
def split(call: Call, x: Tensor, length_or_count: Dim, dim: int) -> list[Tensor]:
    """All are as long as the first, but for the last, whose slice the axis cuts short."""
    return _pieces(x, dim, [call.sizes[axis_of(dim, x)]] * len(call.is_read))


@rule("unbind")
def unbind(call: Call, x: Tensor, dim: int) -> list[Tensor]:
    return [call.shaped(piece) for piece in _pieces(x, dim, [1] * len(call.is_read))]


@rule("cat", "concat", "concatenate")
def cat(call: Call, tensors: Sequence[Tensor], dim: int) -> Tensor:
    axis = axis_in(dim, len(call.sizes))
    parts = [as_type(x, call.dtype) for x in tensors if x.shape != (0,) and x.shape[axis] != 0]
    require(parts, "of empty tensors")
    return F.concat(parts, axis) if parts[1:] else parts[0]


@rule("stack")
def stack(call: Call, tensors: Sequence[Tensor], dim: int) -> Tensor:
    axis = axis_in(dim, len(call.sizes))
    return cat(call, [F.reshape(x, (*x.sizes[:axis], 1, *x.sizes[axis:])) for x in tensors], axis)


@rule("flip")
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = {axis_of(dim, x) for dim in dims}
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


@rule("roll")
def roll(call: Call, x: Tensor, shifts: Sequence[Dim], dims: Sequence[int]) -> Tensor:
    x = x if dims and x.ndim else F.reshape(x, (-1,))
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = axis_of(dim, x)
        cut = -shift % x.sizes[axis]
        if not are_same([cut], [0]):
            x = F.concat([x[part(axis, cut, None)], x[part(axis, None, cut)]], axis)
    return call.shaped(x)
