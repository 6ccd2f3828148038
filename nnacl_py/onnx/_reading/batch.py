"""Lets a file that was exported for a fixed number of rows take any number.

Its reshapes have that number written into them, so the batch is followed from axis to axis. An axis
that holds it has the size ``outer * BATCH * inner``.
"""

import math
from collections.abc import Iterable

from ..._graph.sizes import BATCH, Dim, Size, Sizes, is_fixed


class RowsMixError(Exception):
    """The graph only makes sense for the number of rows that the file states."""


class AnyBatch:
    """``rows`` is the file's number. With None, sizes are taken as they are."""

    def __init__(self, rows: int | None) -> None:
        self.rows = rows
        self._factors: dict[Size, tuple[int, int]] = {BATCH: (1, 1)} if rows else {}
        self._sizes: dict[tuple[int, int], Size] = {(1, 1): BATCH}

    def axes(self, sizes: Sizes) -> list[int]:
        """Those that hold the batch."""
        return [axis for axis, size in enumerate(sizes) if size in self._factors]

    def as_in_file(self, sizes: Sizes) -> Sizes:
        return tuple(
            math.prod((self.rows or 1, *self._factors[n])) if n in self._factors else n
            for n in sizes
        )

    def _size(self, outer: int, inner: int) -> Dim:
        size = self._sizes.setdefault((outer, inner), BATCH * (outer * inner))
        self._factors[size] = outer, inner
        return size

    def reshaped(self, sizes: Sizes, target: Sizes) -> Sizes:
        """The file's ``target`` for a tensor of these sizes, with the batch in its place."""
        if not (self.rows and (axes := self.axes(sizes))):
            return target
        if sizes[0] is BATCH and target and target[0] == self.rows:
            return (BATCH, *target[1:])
        if not is_fixed((*sizes[: axes[0]], *target)) or 0 in target:
            raise RowsMixError
        before = math.prod(sizes[: axes[0]]) * self._factors[sizes[axes[0]]][0]
        places = []
        for axis in range(len(target)):
            outer, rest = divmod(before, math.prod(target[:axis]))
            if not rest and target[axis] % (outer * self.rows) == 0:
                inner = target[axis] // (outer * self.rows)
                # One row fits several places. The likeliest is an axis of its own, and the least
                # likely among the features.
                places.append((outer * inner > 1, axis == len(target) - 1, outer, axis, inner))
        if not places:
            raise RowsMixError
        *_, outer, axis, inner = min(places)
        return (*target[:axis], self._size(outer, inner), *target[axis + 1 :])

    def check_kept(self, inputs: Iterable[Sizes], result: Sizes) -> None:
        if any(map(self.axes, inputs)) and len(self.axes(result)) != 1:
            raise RowsMixError

    def check_not_along(self, sizes: Sizes, axes: Iterable[int]) -> None:
        if set(axes) & set(self.axes(sizes)):
            raise RowsMixError
