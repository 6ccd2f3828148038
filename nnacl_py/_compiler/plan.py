"""A graph as C programs, which take new sizes and new memory without being compiled again."""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.sizes import Trace, volume
from .._graph.tensor import FLOAT, Tensor
from .formulas import set_formulas
from .inlining import Label
from .memory import Placement
from .memory_limit import FLOAT_BYTES, within_limit
from .passes import after_gradients
from .recomputing import with_norms_repeated
from .storage import Step, step_of


class Execution(NamedTuple):
    precision: str = "float32"
    memory_limit: int | None = None  # bytes of activations and scratch, for a plan of one section


class Section(NamedTuple):
    """Is a stretch that runs by itself. Those after the first may follow it any number of times."""

    inputs: Sequence[Tensor]  # which the caller fills before
    outputs: Sequence[Tensor]  # which the caller reads afterwards
    stores: Sequence[Tensor] = ()  # results that go to lasting arrays
    execution: Execution = Execution()  # the first section's counts


class Work(NamedTuple):
    """Describes one call, for profiles."""

    label: Label
    flops: int  # its place among the trace's values


class Port(NamedTuple):
    """Says where an array is; numbers are places among the trace's values."""

    base: Array | int
    offset: int
    size: int
    shape: list[int]
    dtype: Any


class _PythonCall:
    """Is a layer or a loss in Python. It may write to weights, so ``after`` prepares anew."""

    def __init__(self, function: Callable[..., Any], ports: dict[str, Port]) -> None:
        self.function, self.ports = function, ports
        self.arrays: dict[str, Array] = {}
        self.after: list[Callable[[], None]] = []

    def __call__(self) -> None:
        self.function(**self.arrays)
        for prepare in self.after:
            prepare()


class Plan:
    """Each section is one program for the driver, and all of them share a frame.

    Under a memory limit, or unless it ``packs``, it keeps no second copy of frozen weights.
    """

    def __init__(self, sections: Mapping[str, Section], trace: Trace, packs: bool = True) -> None:
        self._trace = trace
        precision, self._limit = next(iter(sections.values())).execution
        self.inputs: dict[str, list[Array]] = {}
        self.outputs: dict[str, list[Array]] = {}
        self.settled_for: tuple[int, ...] | None = None
        self._values: list[Any] = []
        self.frame = _core.Frame()
        self.most_floats: float = math.inf  # that the limit leaves for the arena
        self.repeated_steps = 0
        steps, ports = _scheduled(sections, precision, packs and self._limit is None)
        name, plain = next(iter(steps.items()))
        if len(steps) == 1:
            steps[name] = with_norms_repeated(plain, trace.value)
        self._bind(steps)
        if self._limit is not None and not self._fits(trace.values, tightly=True):
            steps[name] = within_limit(plain, trace, self._limit, self.scratch_bytes(trace.values))
            self.repeated_steps = len(steps[name]) - len(plain)
            self._bind(steps)
        self.ports = {
            name: [[self._port(tensor) for tensor in side] for side in sides]
            for name, sides in ports.items()
        }
        self._placement.forget_tensors()
        set_formulas(self.frame, trace)
        trace.finish()

    def _bind(self, steps: Mapping[str, list[Step]]) -> None:
        first, *later = steps.values()
        early = {tensor for step in first for tensor in step.tensors}
        early.update(step.node.result for step in first if step.node)
        saved = [t for section in later for step in section for t in step.tensors if t in early]
        kept = [*saved, *first[0].tensors] if later else []
        self._placement = Placement([s for part in steps.values() for s in part], kept, self._trace)
        self.layout, self.size_indices = self._placement.layout, self._placement.size_indices
        self._python_calls: list[_PythonCall] = []
        self._work: dict[str, list[Work]] = {name: [] for name in steps}
        self._preparations: dict[str, list[Callable[[], None]]] = {name: [] for name in steps}
        self.programs = {name: self._program(name, section) for name, section in steps.items()}

    def _port(self, tensor: Tensor) -> Port:
        location, index = self._placement.locations[tensor], self._trace.index
        shape, size = [index(size) for size in tensor.sizes], index(volume(tensor.sizes))
        dtype = tensor.type.stored_dtype
        return Port(self._placement.base(location), index(location.offset), size, shape, dtype)

    def _program(self, name: str, steps: Sequence[Step]) -> _core.Program:
        program, preparations = _core.Program(self.frame), self._preparations[name]
        for node, calls, _ in steps:
            if node is None or self._placement.is_in_place(node):
                continue
            if prepare := node.op.preparation():
                preparations.append(prepare)
            label = node.scope or Label("")
            for i, (action, arguments) in enumerate(calls):
                if isinstance(action, str):
                    bound = {
                        key: self._placement.argument(value) for key, value in arguments.items()
                    }
                    program.add(action, label.name, **bound)
                else:
                    call = _PythonCall(action, {k: self._port(t) for k, t in arguments.items()})
                    program.add_call(call)
                    self._python_calls.append(call)
                    preparations = call.after
                flops = self._trace.index(0 if i else node.op.flops(node))
                self._work[name].append(Work(label, flops))
        return program

    def adopt(self, free: Sequence[int], tightly: bool = False) -> bool:
        """Tells whether this plan serves these free sizes. If so, it now has a layout for them."""
        if (found := self.frame.worked_out(free)) is None:
            return False
        values = found.tolist()
        self.unsettle()
        self._values = values
        return self._fits(values, tightly) or (not tightly and self._fits(values, tightly=True))

    def _fits(self, values: list[Any], tightly: bool) -> bool:
        self._placement.fit(values, tightly)
        if self._limit is not None:
            self.most_floats = (self._limit - self.scratch_bytes(values)) // FLOAT_BYTES
        return self.layout.size <= self.most_floats

    def lay_out(self, values: Array) -> bool:
        """Makes the layout serve all sizes up to these values. Returns whether the limit allows."""
        self._placement.fit(values.tolist(), tightly=True)
        return self.layout.size <= self.most_floats

    def scratch_bytes(self, values: list[Any] | None = None) -> int:
        """Returns the scratch that an unsettled plan needs.

        The whole layout may be more than the machine has.
        """
        arena = np.frombuffer(mmap.mmap(-1, (self.layout.largest + 1) * FLOAT_BYTES), FLOAT)
        overlapping = [0] * len(self.layout.places)  # nothing runs, and no page is touched
        self.frame.settle(values or self._values, overlapping, arena)
        try:
            return max(program.bind() for program in self.programs.values())
        finally:
            self.frame.unsettle()

    def settle(self, free: tuple[int, ...], arena: Array) -> None:
        """Binds the sizes that were adopted last, and memory of the layout's size."""
        values, places = self._values, self.layout.places

        def array(port: Port) -> Array:
            base = port.base
            memory = arena[places[base] :] if isinstance(base, int) else base.reshape(-1)
            flat = memory[int(values[port.offset]) :][: int(values[port.size])]
            return flat.view(port.dtype).reshape([int(values[i]) for i in port.shape])

        self.frame.settle(values, places, arena)
        for program in self.programs.values():
            _core.scratch(program.bind())  # a MemoryError should come before any work
        for call in self._python_calls:
            call.arrays = {name: array(port) for name, port in call.ports.items()}
        for name, sides in self.ports.items():
            self.inputs[name], self.outputs[name] = ([*map(array, side)] for side in sides)
        self.settled_for = free

    def unsettle(self) -> None:
        """Lets go of the arena."""
        self.settled_for, self.inputs, self.outputs = None, {}, {}
        self.frame.unsettle()
        for call in self._python_calls:
            call.arrays = {}

    def prepared(self, section: str) -> _core.Program:
        """Returns the section's program, which must run before any weight changes."""
        for prepare in self._preparations[section]:
            prepare()
        return self.programs[section]

    def run(self, section: str) -> None:
        self.prepared(section).run()

    def work(self, section: str) -> list[tuple[Label, int]]:
        """Returns the label and the FLOPs of each call, as of the latest run."""
        values = self._values if self.settled_for is None else self.frame.values
        return [(label, int(values[flops])) for label, flops in self._work[section]]


def _scheduled(
    sections: Mapping[str, Section], precision: str, packs: bool
) -> tuple[dict[str, list[Step]], dict[str, tuple[Sequence[Tensor], list[Tensor]]]]:
    """Returns each section's steps after the passes, and its inputs and outputs."""
    graph = after_gradients(
        [t for s in sections.values() for t in (*s.outputs, *s.stores)], precision, packs
    )
    results, done = iter(graph.outputs), set[Node]()
    steps, ports = {}, {}
    for name, section in sections.items():
        outputs, stores = ([next(results) for _ in side] for side in section[1:3])
        nodes = graph.nodes if len(sections) == 1 else Graph([*outputs, *stores]).nodes
        work = [step_of(node, graph) for node in nodes if node not in done]
        steps[name] = [Step(None, [], list(section.inputs)), *work, Step(None, [], outputs)]
        ports[name] = section.inputs, outputs
        if len(steps) == 1:
            done.update(nodes)
    return steps, ports
