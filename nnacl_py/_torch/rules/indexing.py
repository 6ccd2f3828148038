"""Operators that pick values, and that pad."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import functional as F
from ... import layers
from ..._graph.sizes import Dim, volume
from ..._graph.tensor import BOOL, INT, Tensor
from ..._lowering.padding import padded
from ..._lowering.values import moved, permuted, require
from ..calls import Call, axis_of, rule
from ..tensors import constant_of
from .elementwise import as_type

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule("embedding")
def embedding(
    call: Call, weight: Tensor, ids: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    require(not by_frequency, "with scale_grad_by_freq")
    require(not sparse, "with sparse gradients")
    layer = layers.Embedding(*weight.shape, padding_idx=None if padding < 0 else padding)
    return call.shaped(call.apply(layer, with_an_axis(ids), weight=weight))


def with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else F.reshape(x, (1,))


def leading_part(x: Tensor, like: Tensor, axis: int | None = None) -> tuple[slice, ...]:
    """Returns the key that cuts x to the sizes of ``like``, on all axes but this one."""
    return tuple(
        slice(None) if own == axis or size == x.sizes[own] else slice(size)
        for own, size in enumerate(like.sizes)
    )


def cut(x: Tensor, key: tuple[slice, ...]) -> Tensor:
    return x if all(part.stop is None for part in key) else x[key]


@rule("index_select")
def index_select(call: Call, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return call.shaped(F.take(with_an_axis(x), with_an_axis(indices), axis_of(dim, x)))


@rule("gather")
def gather(call: Call, x: Tensor, dim: int, indices: Tensor, sparse: bool) -> Tensor:
    require(not sparse, "with sparse gradients")
    x, indices, axis = with_an_axis(x), with_an_axis(indices), axis_of(dim, x)
    return call.shaped(F.take_along_axis(cut(x, leading_part(x, indices, axis)), indices, axis))


def integer_indices(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Returns one for each axis: a constant mask stands for the places where it is true."""
    found: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype != BOOL:
            found.append(index)
            continue
        mask = constant_of(index)
        require(mask is not None and None not in index.shape, "by a mask that is computed")
        found += map(F.asarray, np.nonzero(np.broadcast_to(mask, index.shape)))  # type: ignore[arg-type]
    return found


class AdvancedIndex:
    """Makes NumPy's advanced indexing a lookup of ``places`` along one ``axis`` of ``joined``."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        given = {axis: i for axis, i in enumerate(integer_indices(indices)) if i is not None}
        axes = list(given)
        self.axis = at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = [axis for axis in range(x.ndim) if axis not in axes]
        self._order = (*others[:at], *axes, *others[at:])
        self.joined, self.places = permuted(x, self._order), given[axes[0]]
        self._sizes = sizes = self.joined.sizes
        if axes[1:]:
            # By way of lookups, which count negative indices from the end and refuse wild ones.
            first, *rest = (F.take(F.arange(x.sizes[a]), given[a], 0) for a in axes)
            for axis, place in zip(axes[1:], rest):
                self.places = first = first * x.sizes[axis] + place
            end = at + len(axes)
            self.joined = F.reshape(self.joined, (*sizes[:at], volume(sizes[at:end]), *sizes[end:]))

    def parted(self, y: Tensor) -> Tensor:
        """Gives what is like ``joined`` the axes of x again."""
        return permuted(F.reshape(y, self._sizes), np.argsort(self._order).tolist())


@rule("index", "_unsafe_index")
def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    found = AdvancedIndex(x, indices)
    return F.take(found.joined, found.places, found.axis)


@rule("one_hot")
def one_hot(call: Call, x: Tensor, classes: int) -> Tensor:
    every = F.arange(call.sizes[-1])
    # The lookup refuses a class that does not exist, as PyTorch does.
    return F.equal(F.take(every, F.where(x < 0, call.sizes[-1], x), 0)[..., None], every)


@rule("tril", "triu")
def triangle(call: Call, x: Tensor, diagonal: Dim) -> Tensor:
    offsets = F.arange(x.sizes[-1]) - F.arange(x.sizes[-2])[:, None]
    kept = offsets <= diagonal if call.name == "tril" else offsets >= diagonal
    return F.where(kept, x, as_type(0, x.dtype))


@rule("diagonal")
def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes = axis_of(first, x), axis_of(second, x)
    x = permuted(x, (*(axis for axis in range(x.ndim) if axis not in axes), *axes))
    rows, columns = x.sizes[-2:]
    start = offset if offset >= 0 else -offset * columns
    places = F.arange(call.sizes[-1]) * (columns + 1) + start
    return F.take(F.reshape(x, (*x.sizes[:-2], rows * columns)), as_type(places, INT), x.ndim - 2)


@rule("unfold")
def unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    require(x.ndim, "of a tensor without axes")
    axis = axis_of(dim, x)
    places = F.arange(call.sizes[axis])[:, None] * step + F.arange(size)
    return moved(F.take(x, places, axis), axis + 1, -1)


@rule("pad")
def pad(call: Call, x: Tensor, amounts: Sequence[Dim], mode: str, value: Any) -> Tensor:
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    widths = [*[(0, 0)] * (x.ndim - len(pairs)), *pairs]
    require(mode == "constant" or not any(n < 0 for n in amounts), f"that cuts, in mode {mode}")
    return padded(x, widths, PAD_MODES[mode], as_type(value, x.dtype) if value else None)


@rule("constant_pad_nd")
def constant_pad(call: Call, x: Tensor, amounts: Sequence[Dim], value: Any) -> Tensor:
    return pad(call, x, amounts, "constant", value)
