"""A tape records operations on buffers that have no memory yet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._arrays import Array
from .._checks import Shape


class Slot:
    """Floats that the memory planner will place, unless they are bound to an array first."""

    __slots__ = ("array", "size")

    def __init__(self, shape: Shape) -> None:
        self.size = math.prod(shape)
        self.array: Array | None = None


Buffer = Slot | Array


@dataclass(slots=True)
class Step:
    # The name of a C operation, a Python function of the buffers, or None to only keep them alive.
    action: str | Callable[..., None] | None
    buffers: Sequence[Buffer | None]
    dims: Sequence[int] = ()
    scalars: Sequence[float] = ()
    result: Slot | None = None
    overwrites: Sequence[Buffer | None] = ()  # the result may take the place of one that dies here
    label: str = ""
    flops: int = 0
    backward: bool = False


class Tape:
    def __init__(self) -> None:
        self.sections: dict[str, list[Step]] = {}
        # For profiles: the layer that is being recorded, and its pass.
        self.label = ""
        self.backward = False
        self.begin("forward")

    def begin(self, section: str) -> None:
        """Start a stretch that can be run by itself."""
        self.steps = self.sections.setdefault(section, [])

    def emit(
        self,
        operation: str,
        dims: Sequence[int],
        buffers: Sequence[Buffer | None],
        scalars: Sequence[float] = (),
        *,
        result: Slot | None = None,
        overwrites: Sequence[Buffer | None] = (),
        flops: int = 0,
    ) -> None:
        self.steps.append(
            Step(
                operation,
                buffers,
                dims,
                scalars,
                result,
                overwrites,
                self.label,
                flops,
                self.backward,
            )
        )

    def compute(
        self,
        operation: str,
        dims: Sequence[int],
        inputs: Sequence[Buffer | None],
        shape: Shape,
        scalars: Sequence[float] = (),
        *,
        overwrites: Sequence[Buffer | None] = (),
        flops: int = 0,
    ) -> Slot:
        """Emit an operation whose last buffer is its one result."""
        result = Slot(shape)
        self.emit(
            operation,
            dims,
            [*inputs, result],
            scalars,
            result=result,
            overwrites=overwrites,
            flops=flops,
        )
        return result

    def call(self, function: Callable[..., None], buffers: Sequence[Buffer | None]) -> None:
        """Call Python with the buffers as flat arrays."""
        self.steps.append(Step(function, buffers, label=self.label, backward=self.backward))

    def keep(self, *buffers: Buffer | None) -> None:
        """Make the buffers live at this point, for the caller to fill or read."""
        self.steps.append(Step(None, buffers))

    def slots(self, section: str) -> list[Slot]:
        return [b for step in self.sections[section] for b in step.buffers if isinstance(b, Slot)]

    def deliver(self, buffer: Buffer, array: Array) -> None:
        """Have a result end up in the caller's array, without a copy where possible."""
        if isinstance(buffer, Slot) and buffer.array is None:
            buffer.array = array
        else:
            self.emit("copy", (array.size,), [buffer, array])
