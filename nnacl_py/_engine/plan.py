"""Binds a tape to memory and runs it."""

import functools
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, allocate
from .._checks import Shape
from .memory import Layout, plan_memory
from .tape import Buffer, Slot, Step, Tape

MOST_PLANS = 16

# The buffers that a plan's caller fills or reads, by name, each with its shape.
Ports = dict[str, tuple[Buffer, Shape]]


def _array(buffer: Buffer | None) -> Any:
    return buffer.array if isinstance(buffer, Slot) else buffer


def _stages(steps: list[Step]) -> list[_core.Program | Callable[[], None]]:
    stages: list[_core.Program | Callable[[], None]] = []
    program = _core.Program()
    for step in steps:
        arrays = [_array(buffer) for buffer in step.buffers]
        if isinstance(step.action, str):
            program.add(step.action, step.dims, arrays, step.scalars)
        elif step.action is not None:
            stages += program, functools.partial(step.action, *arrays)
            program = _core.Program()
    return [*stages, program]


class Plan:
    """A tape, ready to run. A section without Python layers is one call into C."""

    def __init__(self, tape: Tape, layout: Layout, memory: Array, ports: Ports) -> None:
        for slot, offset in layout.offsets.items():
            slot.array = memory[offset : offset + slot.size]
        self.tape = tape
        self.ports = {
            name: _array(buffer).reshape(shape) for name, (buffer, shape) in ports.items()
        }
        self._sections: dict[str, list[Any]] = {
            name: _stages(steps) for name, steps in tape.sections.items()
        }
        self._scratch_bytes = max(
            stage.scratch_bytes for stages in self._sections.values() for stage in stages[::2]
        )
        self.reserve_scratch()

    @classmethod
    def with_own_memory(cls, tape: Tape, ports: Ports | None = None) -> "Plan":
        layout = plan_memory(tape)
        return cls(tape, layout, allocate((layout.size,), np.empty), ports or {})

    def reserve_scratch(self) -> None:
        """So that a MemoryError comes before any state has changed."""
        _core.scratch(self._scratch_bytes)

    def run(self, section: str, *then: _core.Program) -> None:
        stages = self._sections[section]
        for i in range(0, len(stages) - 1, 2):
            stages[i].run()
            stages[i + 1]()
        stages[-1].run(*then)

    def timed(self, section: str) -> list[tuple[Step, float]]:
        seconds: list[float] = []
        for stage in self._sections[section]:
            if isinstance(stage, _core.Program):
                seconds += stage.timed().tolist()
            else:
                start = time.perf_counter()
                stage()
                seconds.append(time.perf_counter() - start)
        return list(zip((step for step in self.tape.sections[section] if step.action), seconds))


class Arena:
    """The memory that all of a model's plans share, sized for the largest."""

    def __init__(self) -> None:
        self.memory = allocate((0,))
        self._plans: dict[Hashable, Plan] = {}

    def plan(self, key: Hashable, record: Callable[[Tape], Ports]) -> Plan:
        plan = self._plans.pop(key, None)
        if plan is None:
            tape = Tape()
            ports = record(tape)
            layout = plan_memory(tape)
            if layout.size > self.memory.size:
                self._plans.clear()
                self.memory = allocate((0,))  # lets the old memory go first
                self.memory = allocate((layout.size,), np.empty)
            plan = Plan(tape, layout, self.memory, ports)
            if len(self._plans) >= MOST_PLANS:
                del self._plans[next(iter(self._plans))]
        self._plans[key] = plan  # now the most recently used
        plan.reserve_scratch()
        return plan
