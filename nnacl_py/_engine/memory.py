"""Places a tape's slots in one arena, by their lifetimes."""

import bisect
from typing import NamedTuple

from .._arrays import FLOATS_PER_LINE
from .tape import Slot, Step, Tape


class Layout(NamedTuple):
    offsets: dict[Slot, int]
    size: int  # in floats


class _Heap:
    """Best fit, over a sorted list of the gaps below the top."""

    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []
        self.top = 0

    def take(self, size: int) -> int:
        fitting = [
            (end - start, i) for i, (start, end) in enumerate(self.gaps) if end - start >= size
        ]
        if fitting:
            index = min(fitting)[1]
            start, end = self.gaps.pop(index)
            if start + size < end:
                self.gaps.insert(index, (start + size, end))
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.top else self.top
        self.top = start + size
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        index = bisect.bisect(self.gaps, (start, end))
        if index < len(self.gaps) and self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index > 0 and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))


def _footprint(slot: Slot) -> int:
    return (slot.size // FLOATS_PER_LINE + 1) * FLOATS_PER_LINE


def _unbound_slots(step: Step) -> list[Slot]:
    return [b for b in step.buffers if isinstance(b, Slot) and b.array is None]


def plan_memory(tape: Tape) -> Layout:
    steps = [step for section in tape.sections.values() for step in section]
    last_use = {slot: step for step in steps for slot in _unbound_slots(step)}
    heap = _Heap()
    offsets: dict[Slot, int] = {}
    for step in steps:
        slots = _unbound_slots(step)
        dying = dict.fromkeys(slot for slot in slots if last_use[slot] is step)
        for donor in step.overwrites:
            result = step.result
            if result is None or result.array is not None or not isinstance(donor, Slot):
                continue
            # A slot that is also another operand may be read after its place has been written.
            if donor in dying and donor.size == result.size and slots.count(donor) == 1:
                offsets[result] = offsets[donor]
                del dying[donor]
                break
        for slot in slots:
            if slot not in offsets:
                offsets[slot] = heap.take(_footprint(slot))
        for slot in dying:
            heap.release(offsets[slot], _footprint(slot))
    return Layout(offsets, heap.top)
