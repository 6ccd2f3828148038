"""What a trainer minimises: a loss for each output or one for all, as part of a step's plan."""

import functools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array
from .._base.structure import LONE, Structure
from .._compiler.inlining import Label
from .._compiler.passes import before_gradients
from .._compiler.plan import Execution, Plan, Section
from .._graph.composite import blaming
from .._graph.node import placed
from .._graph.sizes import Size
from .._graph.tensor import Stored, Tensor
from .._model.model import Model, network_of, ports_of, runner_of
from .._network.ports import Free
from .._operations.elementwise import ONE, add, multiply
from .._operations.shaping import Store
from .graph_loss import structure_of_targets
from .losses import _Loss
from .preference import TARGETS, Preference, PreferenceTerm
from .terms import GraphTerm, LossFunction, PythonTerm, Target, term_of

Losses = (
    LossFunction | Preference | Sequence[LossFunction | None] | Mapping[str, LossFunction | None]
)


class Batch(NamedTuple):
    xs: list[Array]
    free: Free
    targets: list[Target]
    execution: Execution


class _Latest(NamedTuple):
    """Holds the latest step's plan, if it took one array and a built-in loss's targets."""

    settings: tuple[tuple[bool, ...], Execution]
    plan: weakref.ref[Plan]
    rule: _core.TargetRule
    terms_per_row: int


class Objective:
    def __init__(self, model: Model, loss: Any) -> None:
        self._model, outputs = model, ports_of(model).outputs
        is_several = isinstance(loss, (list, tuple, Mapping))
        self.by_output = outputs.keys is not None and (is_several or isinstance(loss, _Loss))
        if self.by_output:
            losses = (
                outputs.flatten("loss", loss) if is_several else [loss] * len(outputs.names(""))
            )
            self.terms = [
                term_of(model, name, part, slice(i, i + 1), LONE)
                for i, (name, part) in enumerate(zip(outputs.names("loss"), losses))
                if part is not None
            ]
        elif isinstance(loss, Preference):
            self.terms = [PreferenceTerm(model, loss, slice(0, None), outputs)]
        else:
            self.terms = [term_of(model, "loss", loss, slice(0, None), outputs)]
        reductions = {getattr(term.loss, "reduction", "mean") for term in self.terms}
        if len(reductions) != 1:
            raise ValueError("loss must have a loss for some output, and all with one reduction")
        (self.reduction,) = reductions
        self._python_terms = [(i, t) for i, t in enumerate(self.terms) if isinstance(t, PythonTerm)]
        self.token = object()  # a plan's key that does not hold the losses
        self._weights = np.ones(len(outputs.names("")), np.float32)
        self.value = np.zeros((), np.float32)  # which a step's program writes
        self._latest: _Latest | None = None

    def structure_of(self, y: Any) -> Structure:
        if self.by_output:
            return ports_of(self._model).outputs
        (term,) = self.terms
        if isinstance(term, GraphTerm):
            return structure_of_targets(y)
        if isinstance(term, PreferenceTerm):
            return TARGETS
        return term.structure_of(y) if isinstance(term, PythonTerm) else LONE

    def checked_weights(self, weights: Any) -> list[float] | None:
        if weights is None:
            return None
        outputs = ports_of(self._model).outputs
        if not self.by_output:
            raise ValueError("loss_weights needs a model with several outputs, and a loss for each")
        given = weights.tolist() if isinstance(weights, np.ndarray) else weights
        parts = zip(outputs.names("loss_weights"), outputs.flatten("loss_weights", given))
        return [checks.finite(name, weight, -1e38, 1e38) for name, weight in parts]

    def checked(self, y: Any, free: Free, first_row: int = 0) -> list[Target]:
        ports = ports_of(self._model)
        shapes = ports.output_shapes(free)
        if not self.by_output:
            return [self.terms[0].checked(y, shapes, free[0], first_row)]
        names, parts, targets = ports.outputs.names("y"), ports.outputs.flatten("y", y), []
        for term in self.terms:
            with blaming(lambda: names[term.chosen.start]):  # noqa: B023
                (part,) = parts[term.chosen]
                targets.append(term.checked(part, shapes[term.chosen], free[0], first_row))
        return targets

    def weight(self, batch: Batch) -> float:
        """Returns what a batch's loss and gradients weigh when batches are combined."""
        if self.reduction == "sum":
            return 1
        own = None if batch.targets[1:] else batch.targets[0].weight
        return batch.free[0] if own is None else own

    def trace_for_saving(self) -> None:
        """A GraphLoss that has seen no targets is traced for targets like the outputs."""
        for term in self.terms:
            if isinstance(term, GraphTerm) and not term.loss.traced_graphs:
                types = [y.type for y in term.tensors]
                try:
                    term.loss.trace_graph(
                        term.structure, term.tensors, term.structure, (True,) * len(types), types
                    )
                except (ValueError, TypeError, LookupError, AttributeError) as error:
                    raise ValueError(
                        "a GraphLoss can be saved once step() or evaluate() has given it targets"
                    ) from error

    def record_loss(
        self, batch: Batch, weighs: bool, free: Sequence[Size], training: bool
    ) -> tuple[list[Tensor], Tensor]:
        """Returns the tensors that a batch like this one fills, and its loss."""
        runner, count = runner_of(self._model), len(batch.free)
        training &= not isinstance(self.terms[0], PreferenceTerm)  # as its reference was computed
        inputs, ys = runner.operations(free[:count], training)
        others, values = iter(free[count:]), []
        with placed(Label("(loss)")):
            for term, target in zip(self.terms, batch.targets):
                value, placeholders = term.record(ys[term.chosen], target, others, self._model)
                weight = Stored(self._weights[term.chosen].reshape(())) if weighs else ONE
                values.append(multiply(value, weight))
                inputs += placeholders
            (total,) = before_gradients([functools.reduce(add, values)], batch.execution.precision)
        return inputs, total

    def record(self, batch: Batch, weighs: bool, free: Sequence[Size]) -> dict[str, Section]:
        inputs, total = self.record_loss(batch, weighs, free, training=True)
        with placed(Label("(loss)")):
            backward = runner_of(self._model).backward_section
            stores = [Store(self.value)(x=total), *backward([(total, ONE)]).stores]
        return {"step": Section(inputs, (), stores, batch.execution)}

    def set_weights(self, weights: Any) -> bool:
        """Takes ``loss_weights`` for the next step, and returns whether there are any."""
        if weights is not None:
            self._weights[:] = self.checked_weights(weights)
        return weights is not None

    def filled_plan(self, batch: Batch, weights: Any, flags: tuple[bool, ...]) -> Plan:
        """Returns the plan for a batch, with its inputs filled.

        Its ``"step"`` writes ``value``, and the gradients of the layers that ``flags`` train.
        """
        weighs, self._latest = self.set_weights(weights), None
        purpose: tuple[Hashable, ...] = (self.token, weighs, flags, batch.execution)
        arrays, free, targets, _ = batch
        for variant, own, sizes, *_ in targets:
            purpose, free, arrays = (*purpose, variant), free + sizes, [*arrays, *own]
        for i, term in self._python_terms:
            term.prepare(targets[i])
        plan = runner_of(self._model).plan(
            purpose, free, lambda sizes: self.record(batch, weighs, sizes)
        )
        _core.fill(plan.inputs["step"], arrays)
        ports = ports_of(self._model)
        if targets[0].rule and ports.inputs.keys is ports.outputs.keys is None:
            settings, unit = (flags, batch.execution), self.terms[0].terms_per_row
            self._latest = _Latest(settings, weakref.ref(plan), targets[0].rule, unit)
        return plan

    def refilled_plan(
        self, x: Any, y: Any, settings: tuple[tuple[bool, ...], tuple[str, int | None]]
    ) -> tuple[Plan, float] | None:
        """Returns the latest step's plan and the batch's weight, if the driver can take x and y.

        It checks and copies a batch like the latest by itself, which halves a tiny model's step.
        """
        if (latest := self._latest) is None or latest.settings != settings:
            return None
        if (plan := latest.plan()) is None or plan.settled_for is None:
            return None
        if (terms := latest.rule.refill(plan.inputs["step"], x, y)) is None:
            return None
        runner_of(self._model).forget_forward()
        return plan, 1 if self.reduction == "sum" else terms / latest.terms_per_row

    def timed(self, batch: Batch, weights: Any) -> list[tuple[Label, int, float]]:
        """Returns the label, the FLOPs and the seconds of each call."""
        plan = self.filled_plan(batch, weights, network_of(self._model).trainable_flags())
        seconds = plan.prepared("step").timed().tolist()
        return [(*work, spent) for work, spent in zip(plan.work("step"), seconds)]
