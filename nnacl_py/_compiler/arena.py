"""The plans of a model, and the memory that they share."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from .._base.arrays import Array, allocate
from .._graph.sizes import Size, Trace
from .._graph.tensor import Tensor
from .plan import Plan, Section

MOST_PURPOSES = 16
# Of one purpose, for sizes that call for other fusions. A large network's plan takes about 0.3 MB.
MOST_VARIANTS = 256

# Builds the sections, given the free sizes.
Recorder = Callable[[Sequence[Size]], Mapping[str, Section]]


def compiled(record: Recorder, free: Sequence[int]) -> Plan:
    """Compiles a plan that has a layout for these sizes, but no memory yet."""
    trace = Trace(free)
    plan = Plan(record(trace.free), trace)
    plan.adopt(free)
    return plan


def _added(plans: list[Plan], free: Sequence[int], record: Recorder) -> Plan:
    """Compiles one more variant. Those that recompute the least are tried first."""
    plans[:] = [plan := compiled(record, free), *plans[: MOST_VARIANTS - 1]]
    plans.sort(key=lambda plan: plan.repeated_steps)
    return plan


class Arena:
    """Keeps a model's plans, and memory as large as the largest of them needs."""

    def __init__(self) -> None:
        self.memory = allocate((0,))
        self._plans: dict[Hashable, list[Plan]] = {}

    def plan(self, purpose: Hashable, free: tuple[int, ...], record: Recorder) -> Plan:
        """Returns a plan that is ready to run.

        Whatever another plan has left in the memory is lost.
        """
        plans = self._variants(purpose)
        for plan in plans:
            if plan.settled_for == free and self.memory.size <= plan.most_floats:
                break
        else:
            plan = self._settled(plans, free, record)
        return plan

    def floats_needed(self, purpose: Hashable, free: tuple[int, ...], record: Recorder) -> int:
        """Returns the memory that a plan would take for these sizes, without allocating it."""
        plans = self._variants(purpose)
        plan = next((plan for plan in plans if plan.adopt(free, tightly=True)), None)
        return (plan or _added(plans, free, record)).layout.size

    def _variants(self, purpose: Hashable) -> list[Plan]:
        plans = self._plans[purpose] = self._plans.pop(purpose, [])  # now the most recently used
        if len(self._plans) > MOST_PURPOSES:
            del self._plans[next(iter(self._plans))]
        return plans

    def _settled(self, plans: list[Plan], free: tuple[int, ...], record: Recorder) -> Plan:
        plan = next((plan for plan in plans if plan.adopt(free)), None)
        if plan is not None and plan.layout.size > self.memory.size:
            plan.adopt(free, tightly=True)  # its layout may be from a batch that did not fit
        # Lengths that creep up would otherwise need new memory at every step. Pages that are never
        # touched cost nothing.
        headroom = plan.layout.size // 8 if plan and free[1:] and self.memory.size else 0
        plan = plan or _added(plans, free, record)
        if not plan.layout.size <= self.memory.size <= plan.most_floats:
            for variants in self._plans.values():
                for other in variants:
                    other.unsettle()
            self.memory = allocate((0,))  # lets the old memory go first
            self.memory = allocate(
                (int(min(plan.layout.size + headroom, plan.most_floats)),), np.empty
            )
        plan.settle(free, self.memory)
        return plan


def evaluated(outputs: Sequence[Tensor]) -> list[Array]:
    """Computes the values of tensors that follow from stored ones alone."""
    plan = Arena().plan(None, (), lambda free: {"": Section((), outputs)})
    plan.run("")
    return plan.outputs[""]
