"""A forward and a backward pass on memory that another framework owns and lends for each run.

The plan keeps nothing from one run to the next. All that a backward pass needs of its forward pass
is in that run's arena and its `Fitting`, so any number of passes may be under way.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._graph.graph import Graph
from .._graph.node import Call
from .._graph.sizes import Trace, volume
from .._graph.tensor import Tensor
from .._operations.lending import Deliver, Lent
from .formulas import set_formulas
from .memory import Placement
from .passes import after_gradients
from .storage import Step, step_of


class Fitting(NamedTuple):
    """Holds the values of all sizes and the places of all tensors, for one batch."""

    values: Array
    places: Array
    floats: int  # of the arena


class _Bound(NamedTuple):
    """Holds a step without its tensors. Numbers stand for those."""

    label: str
    calls: list[Call]
    seeds: frozenset[int]  # the slots of the incoming gradients that it follows from
    reads: list[int]
    clearings: dict[int, list[Call]]  # for each result, the calls that make it zeros
    slot: int | None  # that it stores a result in


def _clearing(x: Tensor) -> Call:
    return Call(
        "fill", {"start": 0, "step": 0, "integers": False, "length": volume(x.sizes), "y": x}
    )


def _delivers(step: Step) -> bool:
    return step.node is not None and isinstance(step.node.op, Deliver)


class LentPlan:
    """Runs `forward` and `backward` for the given roots.

    Inputs and ``seeds`` are `Lent` tensors, and results go by `Deliver` to slots. The backward pass
    overwrites what the forward pass has saved for it.
    """

    def __init__(
        self,
        forward: Sequence[Tensor],
        backward: Sequence[Tensor],
        seeds: Collection[Lent],
        trace: Trace,
    ) -> None:
        graph = after_gradients([*forward, *backward], packs=False)
        early = set(Graph(graph.outputs[: len(forward)]).nodes)
        first = [step_of(node, graph) for node in graph.nodes if node in early]
        second = [step_of(node, graph) for node in graph.nodes if node not in early]
        saved = [t for step in second for t in step.tensors if t.node in early]
        # The mark keeps what is saved in the arena. The caller may overwrite a result's slot, and
        # the gradients' slots do not exist yet.
        work = [step for step in first if not _delivers(step)]
        first = [*work, *filter(_delivers, first)]
        steps = [*work, Step(None, [], saved), *first[len(work) :], *second]
        self._placement = Placement(steps, graph.outputs[: len(forward)], trace)
        self.frame = _core.Frame()
        self.forward = self._program(self._bound(first, ()))
        self._second = self._bound(second, seeds)
        self._backwards: dict[tuple[frozenset[int], frozenset[int]], _core.Program] = {}
        self.backward_slots = frozenset(self._program(self._second).slots)
        self._placement.forget_tensors()
        set_formulas(self.frame, trace)
        trace.finish()

    def _resolved(self, calls: Sequence[Call]) -> list[Call]:
        resolve = self._placement.argument
        return [Call(name, {k: resolve(v) for k, v in given.items()}) for name, given in calls]

    def _bound(self, steps: Sequence[Step], seeds: Collection[Lent]) -> list[_Bound]:
        origins: dict[Tensor, frozenset[int]] = {t: frozenset([t.slot]) for t in seeds}
        numbers: dict[Tensor, int] = {}
        bound = []
        for node, calls, tensors in steps:
            assert node is not None
            inputs = node.inputs.values()
            sources = frozenset[int]().union(*(origins.get(t, ()) for t in inputs))
            results = [node.result] if node.op.is_view else [t for t in tensors if t.node is node]
            clearings = {}
            for tensor in results if seeds else ():
                origins[tensor], numbers[tensor] = sources, len(numbers)
                zeros = [] if node.op.is_view else [_clearing(tensor)]
                clearings[numbers[tensor]] = self._resolved(zeros)
            slot = node.op.slot if isinstance(node.op, Deliver) else None
            if self._placement.is_in_place(node):
                calls = []
            reads = [numbers[t] for t in inputs if t in numbers]
            label = node.scope.name if node.scope else ""
            bound.append(_Bound(label, self._resolved(calls), sources, reads, clearings, slot))
        return bound

    def _program(self, steps: Sequence[_Bound]) -> _core.Program:
        program = _core.Program(self.frame)
        for step in steps:
            for name, arguments in step.calls:
                program.add(str(name), step.label, **arguments)
        return program

    def backward(self, given: frozenset[int], wanted: frozenset[int]) -> _core.Program:
        """Returns the program that fills the ``wanted`` slots from the seeds that are ``given``.

        What follows only from other seeds is not computed, as zero times infinity would be NaN.
        """
        if (given, wanted) not in self._backwards:
            needed, kept = set[int](), []
            for step in reversed(self._second):
                results = needed.intersection(step.clearings)
                if not results and step.slot not in wanted:
                    continue
                if step.calls and step.seeds and step.seeds.isdisjoint(given):
                    zeros = [call for i in results or step.clearings for call in step.clearings[i]]
                    kept.append(step._replace(calls=zeros))
                else:
                    kept.append(step)
                    needed.update(step.reads)
            self._backwards[given, wanted] = self._program(kept[::-1])
        return self._backwards[given, wanted]

    def fitted(self, free: Sequence[int]) -> Fitting | None:
        """Returns a layout for these free sizes, if this plan serves them."""
        if (values := self.frame.worked_out(free)) is None:
            return None
        self._placement.fit(values.tolist(), tightly=False)
        layout = self._placement.layout
        return Fitting(values, np.array(layout.places, np.intp), layout.size)

    def bind(
        self, program: _core.Program, fitting: Fitting, arena: Array, lenders: Mapping[int, Any]
    ) -> None:
        """Makes a program ready to run, until ``frame.unsettle()``."""
        self.frame.settle(fitting.values, fitting.places, arena)
        program.lend(lenders)
        _core.scratch(program.bind())
