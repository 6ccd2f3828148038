"""Places storages in one arena, by their lifetimes."""

import bisect
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .. import _core
from .._base.arrays import FLOATS_PER_LINE
from .._graph.node import Node
from .._graph.sizes import Size, Trace, volume
from .._graph.tensor import FLOAT, Tensor
from .._operations.shaping import Store
from .storage import Location, Step, Storage, locate

# That takes quadratic time. It pays where a few large tensors leave gaps that the rest cannot fill.
MOST_TO_PLACE_BY_SIZE = 100


class _Heap:
    """Gives out the smallest gap that fits, and else room at the top."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}  # of the gaps, by their starts
        self._starts: dict[int, int] = {}
        self._by_size: list[tuple[int, int]] = []  # each gap's size and start, sorted
        self._top = 0

    def _add_gap(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _remove_gap(self, start: int) -> int:
        """Takes a gap out of the records, and returns its end."""
        del self._starts[end := self._ends.pop(start)]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end

    def take(self, size: int) -> int:
        index = bisect.bisect_left(self._by_size, (size, 0))
        if index < len(self._by_size):
            start = self._by_size[index][1]
            if start + size < (end := self._remove_gap(start)):
                self._add_gap(start + size, end)
            return start
        if (start := self._starts.get(self._top, self._top)) < self._top:
            self._remove_gap(start)
        self._top = start + size
        return start

    def release(self, start: int, size: int) -> None:
        if (end := start + size) in self._ends:
            end = self._remove_gap(end)
        if start in self._starts:
            self._remove_gap(start := self._starts[start])
        self._add_gap(start, end)


def _in_order_of_time(events: Iterable[tuple[bool, int]], sizes: Sequence[int]) -> list[int]:
    heap, places = _Heap(), [0] * len(sizes)
    for ends, i in events:
        if ends:
            heap.release(places[i], sizes[i])
        else:
            places[i] = heap.take(sizes[i])
    return places


def _in_order_of_size(lives: Sequence[tuple[int, int]], sizes: Sequence[int]) -> list[int]:
    """Gives each storage the lowest place that the larger ones leave during its life."""
    places, placed = [0] * len(sizes), list[tuple[int, int, int, int]]()
    for i in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        first, last = lives[i]
        for start, end, other_first, other_last in placed:
            if start >= places[i] + sizes[i]:
                break
            if other_first <= last and first <= other_last:
                places[i] = max(places[i], end)
        bisect.insort(placed, (places[i], places[i] + sizes[i], first, last))
    return places


def _top(places: Sequence[int], sizes: Sequence[int]) -> int:
    return max(map(operator.add, places, sizes), default=0)


class Layout:
    """Places that were found for some sizes serve all smaller ones too."""

    def __init__(self, storages: Sequence[Storage]) -> None:
        self._lives = [(storage.first, storage.last) for storage in storages]
        events = [(life[end], bool(end), i) for i, life in enumerate(self._lives) for end in (0, 1)]
        self._events = [(ends, i) for _, ends, i in sorted(events)]
        self._sizes = [-1] * len(storages)
        self.places = [0] * len(storages)
        self.size = 0  # in floats

    @property
    def largest(self) -> int:
        return max(self._sizes, default=0)

    def fit(self, sizes: list[int], tightly: bool) -> None:
        if not tightly and all(map(operator.le, sizes, self._sizes)):
            return
        spans = [(size // FLOATS_PER_LINE + 1) * FLOATS_PER_LINE for size in sizes]
        places = _in_order_of_time(self._events, spans)
        if len(sizes) <= MOST_TO_PLACE_BY_SIZE:
            places = min(
                places, _in_order_of_size(self._lives, spans), key=lambda p: _top(p, spans)
            )
        self._sizes, self.places, self.size = sizes, places, _top(places, spans)


class Placement:
    """Holds where the tensors of some steps are. ``kept`` ones outlast the steps."""

    def __init__(self, steps: Sequence[Step], kept: Collection[Tensor], trace: Trace) -> None:
        self.locations = locate(steps, kept)
        in_arena = dict.fromkeys(s for s, _, _ in self.locations.values() if s.array is None)
        self.numbers = {storage: i for i, storage in enumerate(in_arena)}
        self.size_indices = [trace.index(storage.size) for storage in in_arena]
        self.layout = Layout(list(in_arena))
        self._regions: dict[Tensor, _core.Region] = {}

    def base(self, location: Location) -> Any:
        """Returns a lasting array or a slot, or else the number of a place in the arena."""
        storage = location.storage
        return self.numbers[storage] if storage.array is None else storage.array

    def argument(self, value: Any) -> Any:
        """Returns a call's argument as a program takes it."""
        if isinstance(value, Tensor):
            if value not in self._regions:
                self._regions[value] = self._region(value)
            return self._regions[value]
        if isinstance(value, Size):
            return _core.Late(value.index)
        return tuple(map(self.argument, value)) if isinstance(value, tuple) else value

    def _region(self, tensor: Tensor) -> _core.Region:
        location = self.locations[tensor]
        offset, size = self.argument(location.offset), self.argument(volume(tensor.sizes))
        dtype = "float32" if tensor.dtype == FLOAT else "int32"
        return _core.Region(self.base(location), offset, size, dtype)

    def is_in_place(self, node: Node) -> bool:
        """Tells whether this is a `Store` that has nothing to copy."""
        at = self.locations
        return isinstance(node.op, Store) and at[node["x"]].storage is at[node["y"]].storage

    def fit(self, values: Sequence[Any], tightly: bool) -> None:
        self.layout.fit([int(values[i]) for i in self.size_indices], tightly)

    def forget_tensors(self) -> None:
        self.locations, self.numbers, self._regions = {}, {}, {}
