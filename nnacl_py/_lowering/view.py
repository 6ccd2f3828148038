"""A tensor with the transposes and reshapes that are still to be done to it."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .. import functional as F
from .. import layers
from .._base import checks
from .._base.arrays import Array
from .._graph.sizes import BATCH, Dim, Sizes, is_fixed, quotient
from .._graph.tensor import Tensor
from .values import are_same

Order = tuple[int, ...]


def shaped(x: Tensor, sizes: Sizes) -> Tensor:
    if are_same(x.sizes, sizes):
        return x
    keeps_rows = min(x.ndim, len(sizes)) > 1 and x.sizes[0] is sizes[0] is BATCH
    if keeps_rows and all(n > 0 for n in sizes[1:]) and None not in x.shape[1:]:
        return (layers.Flatten() if len(sizes) == 2 else layers.Reshape(sizes[1:]))(x)
    return F.reshape(x, sizes)


def _long_axes(sizes: Sizes, axes: Iterable[int]) -> list[int]:
    return [axis for axis in axes if not (is_fixed([sizes[axis]]) and sizes[axis] == 1)]


def _groups(old: Sizes, new: Sizes) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into one another, without the axes of size 1."""
    a, b = _long_axes(old, range(len(old))), _long_axes(new, range(len(new)))
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(a)), range(1, len(b))):
        is_later = i > cuts[-1][0] and j > cuts[-1][1]
        if is_later and are_same(quotient(old[: a[i]], new[: b[j]]), (1, 0)):
            cuts.append((i, j))
    cuts.append((len(a), len(b)))
    return [(a[i:k], b[j:m]) for (i, j), (k, m) in itertools.pairwise(cuts)]


def _factored(old: Sizes, new: Sizes) -> list[list[Dim]] | None:
    """Returns factors of each new size that are also, in that order, factors of the old ones."""
    pending, factors = list(old)[::-1], []
    for size in new:
        factors.append(own := list[Dim]())
        while pending and not are_same([size], [1]):
            whole = pending.pop()
            if are_same(quotient((size,), (whole,))[1:], [0]):
                own.append(whole)
            elif are_same((rest := quotient((whole,), (size,)))[1:], [0]):
                own.append(size)
                pending.append(rest[0])
            else:
                return None
            size = quotient((size,), (own[-1],))[0]
    return factors if sum(map(len, factors)) <= checks.MAX_RANK else None


class Flattened(NamedTuple):
    """A run of features that were these axes, and lie in this order of them."""

    sizes: tuple[int, ...]
    order: Order


Shuffle = tuple[Flattened, ...]


def places(shuffle: Shuffle) -> Array:
    """Where each feature belongs."""
    runs, start = [], 0
    for sizes, order in shuffle:
        runs.append(start + np.arange(math.prod(sizes)).reshape(sizes).transpose(order).ravel())
        start += math.prod(sizes)
    return np.concatenate(runs)


@dataclass(frozen=True, eq=False)
class View:
    """Stands for a tensor of ``sizes``, with the values of ``tensor``, whatever its shape."""

    tensor: Tensor
    sizes: Sizes
    order: Order  # the axes as they lie in the tensor, outermost first
    shuffle: Shuffle = ()  # for rows of flattened images
    _arranged: dict[Order, Tensor] = field(default_factory=dict, init=False)

    # The same values in the same order, from before a reshape joined axes that lay apart. If a
    # later one parts them again, that reshape's transpose is never needed.
    unjoined: list["View"] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, tensor: Tensor, order: Iterable[int] | None = None) -> "View":
        """The tensor has these axes of the view, or else the same ones."""
        order = tuple(range(tensor.ndim) if order is None else order)
        return cls(tensor, tuple(tensor.sizes[order.index(a)] for a in range(len(order))), order)

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def long_axes(self) -> list[int]:
        return _long_axes(self.sizes, self.order)

    def lies(self, order: Iterable[int]) -> bool:
        """Whether the axes can be had in this order without moving values."""
        return _long_axes(self.sizes, order) == self.long_axes

    def with_innermost(self, axis: int) -> Order:
        return (*(other for other in self.order if other != axis), axis)

    def as_it_lies(self) -> "View":
        """For work that takes a flattened image's features in any order."""
        return replace(self, shuffle=()) if self.shuffle else self

    def unshuffled(self) -> "View":
        return View.of(self.arranged()) if self.shuffle else self

    def _in_order(self) -> Tensor:
        rows, runs, start = shaped(self.tensor, self.sizes), [], 0
        for sizes, order in self.shuffle:
            count = math.prod(sizes)
            run = rows[:, start : start + count] if self.shuffle[1:] else self.tensor
            image = View(run, (self.sizes[0], *sizes), (0, *(axis + 1 for axis in order)))
            runs.append(shaped(image.arranged(), (self.sizes[0], count)))
            start += count
        return F.concat(runs, 1) if runs[1:] else runs[0]

    def arranged(self, order: Iterable[int] | None = None) -> Tensor:
        """The tensor with these axes. This is where a transpose that could not cancel is done."""
        order = tuple(range(self.rank) if order is None else order)
        if order not in self._arranged:
            if self.shuffle:
                tensor = self._in_order() if order == (0, 1) else self.unshuffled().arranged(order)
            elif self.lies(order):
                tensor = shaped(self.tensor, tuple(self.sizes[axis] for axis in order))
            else:
                tensor = F.permute_dims(self.arranged(self.order), [*map(self.order.index, order)])
            self._arranged[order] = tensor
        return self._arranged[order]

    def transposed(self, axes: Sequence[int]) -> "View":
        if list(axes) == sorted(axes):
            return self
        x = self.unshuffled()
        y = View(x.tensor, tuple(x.sizes[a] for a in axes), tuple(map(axes.index, x.order)))
        if factors := x.factors():
            numbers = itertools.count()
            runs = [[next(numbers) for _ in run] for run in factors]
            parted = x.reshaped(tuple(itertools.chain(*factors)))
            y.unjoined.append(parted.transposed([n for axis in axes for n in runs[axis]]))
        return y

    def factors(self) -> list[list[Dim]] | None:
        """Returns the sizes of the axes that each of its own was joined from, if that is known."""
        return _factored(self.unjoined[0].sizes, self.sizes) if self.unjoined else None

    def reshaped(self, sizes: Sizes) -> "View":
        if are_same(sizes, self.sizes):
            return self
        if any(size == 0 for size in sizes):  # any sizes may stand beside a 0, so none pair up
            return View.of(F.reshape(self.arranged(), sizes))
        if self.unjoined:
            return self.unjoined[0].reshaped(sizes)
        x, natural = self.unshuffled(), tuple(range(len(sizes)))
        if x.lies(range(x.rank)):
            order = _long_axes(sizes, natural)
            if not are_same([x.sizes[a] for a in x.long_axes], [sizes[a] for a in order]):
                return View(x.tensor, sizes, natural)
        elif (order := x.order_after(sizes)) is None:  # type: ignore[assignment]
            if (y := x.flattened(sizes)) is None:
                (y := View(x.arranged(), sizes, natural)).unjoined.append(x)
            return y
        # An axis of size 1 may lie anywhere. After the batch, it leaves the channels innermost.
        at = int(order[:1] == [0])
        units = [axis for axis in natural if axis not in order]
        return View(x.tensor, sizes, (*order[:at], *units, *order[at:]))

    def order_after(self, sizes: Sizes) -> list[int] | None:
        """Of the long axes, if each run of axes that the reshape joins lies together."""
        lying, runs = self.long_axes, {}
        for old, new in _groups(self.sizes, sizes):
            start = lying.index(old[0])
            if lying[start : start + len(old)] != old:
                return None
            runs[start] = new
        return [axis for start in sorted(runs) for axis in runs[start]]

    def flattened(self, sizes: Sizes) -> "View | None":
        keeps_rows = len(sizes) == 2 and sizes[0] == self.sizes[0] and self.order[0] == 0
        if not (keeps_rows and is_fixed(self.sizes[1:])):
            return None
        lying = [axis for axis in self.long_axes if axis]
        axes = sorted(lying)
        run = Flattened(tuple(self.sizes[axis] for axis in axes), tuple(map(axes.index, lying)))
        return View(self.tensor, sizes, (0, 1), (run,))
