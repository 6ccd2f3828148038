"""A stretch as one node of PyTorch's autograd, with our own forward and backward passes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ... import _core
from ..._base.locking import ModelLock
from ..._compiler.lent_plan import Fitting, LentPlan
from . import internals, report, threads
from .arenas import ARENAS
from .layouts import Declined, Layout
from .planning import Fitted, Planner

SECOND_DERIVATIVE = (
    'torch.compile(backend="nnacl") has no second derivatives, which create_graph=True asks for. '
    "For that term of the loss, call the module itself rather than the compiled one"
)


class Stretch:
    """Is called by the graph that PyTorch runs, with the symbols' values and the input tensors."""

    def __init__(self, planner: Planner, in_pytorch: Callable[..., Any], place: str) -> None:
        self.planner, self._in_pytorch, self._place = planner, in_pytorch, place
        self._lock = ModelLock()  # a plan has one frame
        self._outputs = len(planner.results) - len(planner.written)
        self.__name__ = "nnacl_stretch"

    def __call__(self, free: tuple[int, ...], *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        try:
            self._check(tensors)
            results = NnaclPasses.apply(self, free, *tensors)
        except Declined as reason:
            why = str(reason)
        else:
            for index, value in zip(self.planner.written, results[self._outputs :]):
                with torch.set_grad_enabled(
                    torch.is_grad_enabled() and index in self.planner.rewired
                ):
                    tensors[index].copy_(value)
            return results
        results = self._in_pytorch(*free, *tensors)
        report.note([f"{self._place}: {why}"])
        return results

    def _check(self, tensors: Sequence[torch.Tensor]) -> None:
        if internals.is_under_transform():
            raise Declined("a transform of torch.func is active")
        if not all(tensors[index].is_contiguous() for index in self.planner.statistics):
            raise Declined("running statistics are not contiguous")
        if self.planner.written:
            storages = [x.untyped_storage().data_ptr() for x in tensors]
            if any(storages.count(storages[index]) > 1 for index in self.planner.written):
                raise Declined("an input that is written in place shares memory with another")

    def _run(
        self,
        plan: LentPlan,
        program: _core.Program,
        fitting: Fitting,
        arena: torch.Tensor,
        lenders: Mapping[int, torch.Tensor],
        seed: int,
    ) -> Fitting:
        """Returns the fitting with the counts of real tokens that the run has found."""
        with self._lock:
            self.planner.counter[0] = seed
            try:
                try:
                    plan.bind(program, fitting, arena.numpy().view(np.float32), lenders)
                except ValueError as error:
                    raise Declined(error) from None
                threads.run(program)
                return fitting._replace(values=plan.frame.values)
            finally:
                plan.frame.unsettle()

    def _to_save(self, slot: int, x: torch.Tensor) -> torch.Tensor:
        """Autograd objects if a parameter changes before the backward pass, as in eager mode.

        Any other input is copied, since we may need one that eager mode lets the caller overwrite.
        """
        is_steady = isinstance(x, torch.nn.Parameter) and slot not in self.planner.written
        return x if is_steady else x.clone()

    def forward(
        self, ctx: Any, free: tuple[int, ...], tensors: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        planner, layouts = self.planner, self.planner.layouts
        with self._lock:
            fitted = planner.fitted(free)
        plan = fitted.plan
        results = [layouts[slot].empty(fitted.shapes[slot]) for slot in planner.results]
        lenders = dict(enumerate([*map(Layout.memory, layouts, tensors), *results]))
        arena = ARENAS.take(fitted.fitting.floats + 1)
        seed = (
            int(torch.empty((), dtype=torch.int64, device="cpu").random_())
            if fitted.is_random
            else 0
        )
        try:
            fitting = self._run(plan, plan.forward, fitted.fitting, arena, lenders, seed)
        except ValueError as error:
            if planner.statistics:  # which may have counted this batch already
                raise
            raise Declined(error) from None  # PyTorch has wider integers, and its own messages
        outputs = tuple(y.to(layouts[slot].dtype) for slot, y in zip(planner.results, results))
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(y for slot, y in zip(planner.results, outputs) if not planner.reach[slot])
        )
        ctx.slots = [slot for slot in plan.backward_slots if slot < len(tensors)]
        ctx.save_for_backward(arena, *(self._to_save(slot, tensors[slot]) for slot in ctx.slots))
        ctx.stretch, ctx.fitted, ctx.seed = self, fitted._replace(fitting=fitting), seed
        return outputs

    def backward(
        self, ctx: Any, gradients: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor | None]:
        if torch.is_grad_enabled():
            raise RuntimeError(SECOND_DERIVATIVE)
        planner, layouts, of = self.planner, self.planner.layouts, self.planner.gradient_slot
        fitted: Fitted = ctx.fitted
        arena, *saved = ctx.saved_tensors
        if internals.retains_graph():
            arena = ARENAS.take(fitted.fitting.floats + 1).copy_(arena)
        given = {
            slot: dy
            for slot, dy in zip(planner.results, gradients)
            if dy is not None and planner.reach[slot]
        }
        reached = {index for slot in given for index in planner.reach[slot]}
        needed = ctx.needs_input_grad[2:]
        found = {i: layouts[i].empty(fitted.shapes[i]) for i in reached if needed[i]}
        lenders = {slot: layouts[slot].memory(x) for slot, x in zip(ctx.slots, saved)}
        lenders |= {of(slot): layouts[slot].memory(dy) for slot, dy in given.items()}
        lenders |= {of(slot): dx for slot, dx in found.items()}
        program = fitted.plan.backward(frozenset(map(of, given)), frozenset(map(of, found)))
        for slot in program.slots.keys() - lenders.keys():  # absent gradients, and unwanted ones
            shape = fitted.shapes[slot - len(layouts)]
            lenders[slot] = torch.zeros(shape, dtype=torch.float32, device="cpu")
        self._run(fitted.plan, program, fitted.fitting, arena, lenders, ctx.seed)
        return [found.get(slot) for slot in range(len(needed))]


class NnaclPasses(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stretch: Stretch, free: tuple[int, ...], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return stretch.forward(ctx, free, tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.stretch.backward(ctx, gradients)
