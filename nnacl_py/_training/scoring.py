"""A batch's loss and accuracy, outside training."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._compiler import heads
from .._compiler.passes import before_gradients
from .._compiler.plan import Section
from .._core import fill
from .._graph.sizes import Size
from .._model.model import Model, lock_of, network_of, ports_of, runner_of
from .losses import Score, SoftmaxCrossEntropy, _Loss, counted_labels, label_hits
from .objective import Batch, Objective
from .preference import PreferenceTerm
from .terms import KernelTerm, Target, Term, outputs_as_logits

# A term's number, and a name such as "loss". None says that the targets have no such score.
Scores = Iterator[tuple[tuple[int, str], Score | None]]


def _loss_score(objective: Objective, value: float, target: Target, rows: int) -> Score:
    if objective.reduction == "sum":
        return Score(value, 0)
    weight = rows if target.weight is None else target.weight
    return Score(value * weight, weight)


def _accuracy(term: Term, logits: Sequence[Array], target: Target) -> Score | None:
    if isinstance(term.loss, _Loss):
        is_checked = isinstance(term, KernelTerm)
        shape = logits[0].shape
        checked = target.given if is_checked else term.loss.checked_target(target.given, shape)
        return term.loss.batch_hits(logits[0], checked)
    # With a loss of the user's own, targets that can only be classes still have one.
    given = target.arrays[0] if len(target.arrays) == 1 else target.given
    if logits[1:] or not isinstance(given, np.ndarray) or logits[0].ndim < 2:
        return None
    *rows, classes = logits[0].shape
    if classes > 1 and given.shape == (*rows,) and given.dtype.kind in "iu":
        return label_hits(logits[0], given) if (given < classes).all() else None
    if classes > 1 and given.shape == (*rows, classes) and np.isin(given, (0, 1)).all():
        return label_hits(logits[0], given.argmax(-1)) if (given.sum(-1) == 1).all() else None
    return None


def _has_vocabulary(objective: Objective, batch: Batch) -> bool:
    term, *others = objective.terms
    is_entropy = isinstance(term, KernelTerm) and isinstance(term.loss, SoftmaxCrossEntropy)
    has_labels = is_entropy and not others and bool(batch.targets[0].variant)
    return has_labels and (term.tensors[0].shape[-1] or 0) >= heads.FEWEST_CLASSES


def _record(model: Model, term: Term, target: Target, free: Sequence[Size]) -> dict[str, Section]:
    inputs, ys = runner_of(model).operations(free, training=False)
    value, placeholders = term.record(ys[term.chosen], target, iter(()), model)
    outputs = before_gradients([value, value.node["correct"]])
    return {"": Section([*inputs, *placeholders], outputs)}


def _vocabulary_scores(model: Model, objective: Objective, batch: Batch, first_row: int) -> Scores:
    """Scores in a plan where the head joins the loss, so that the logits never exist at once."""
    (term,), runner, (rows, *others) = objective.terms, runner_of(model), batch.free
    purpose = (objective.token, "scores", network_of(model).trainable_flags())
    for start, end in runner.parts(0, rows, tuple(others), batch.execution.memory_limit):
        labels = (
            batch.targets[0].given if end - start == rows else batch.targets[0].given[start:end]
        )
        assert isinstance(term, KernelTerm)
        target = term.target_of(labels, term.tensors[0].sizes[-1])
        record = functools.partial(_record, model, term, target)
        plan = runner.plan(purpose, (end - start, *others), record)
        fill(plan.inputs[""], [*(x[start:end] for x in batch.xs), *target.arrays])
        runner_of(model).counter[2] = first_row + start
        try:
            plan.run("")
        finally:
            runner_of(model).counter[2] = 0
        value, correct = plan.outputs[""]
        yield (0, "loss"), _loss_score(objective, float(value), target, end - start)
        yield (0, "accuracy"), Score(int(correct), counted_labels(labels))


def _scores(model: Model, objective: Objective, batch: Batch, first_row: int) -> Scores:
    if isinstance(pairs := objective.terms[0], PreferenceTerm):
        scores = pairs.scores(model, *batch[:2], batch.targets[0], batch.execution.memory_limit)
        yield from (((0, name), score) for name, score in scores.items())
        return
    with lock_of(model):
        if _has_vocabulary(objective, batch):
            yield from _vocabulary_scores(model, objective, batch, first_row)
            return
        limit, as_logits = batch.execution.memory_limit, outputs_as_logits(objective.terms)
        ys = runner_of(model).predict(batch.xs, batch.free, first_row, limit, as_logits)
    for i, (term, target) in enumerate(zip(objective.terms, batch.targets)):
        value = term.value(ys[term.chosen], target)
        yield (i, "loss"), _loss_score(objective, value, target, batch.free[0])
        yield (i, "accuracy"), _accuracy(term, ys[term.chosen], target)


class Scorer:
    """Adds up batches. Each term is a mean over all of its own tokens."""

    def __init__(self, model: Model, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self._sums: dict[tuple[int, str], Score | None] = {}

    def add(self, batch: Batch, first_row: int) -> None:
        for key, score in list(_scores(self._model, self._objective, batch, first_row)):
            earlier = self._sums.get(key, Score(0, 0))
            self._sums[key] = earlier and score and Score(*map(sum, zip(earlier, score)))

    def means(self, loss_weights: Any) -> dict[str, float]:
        factors = self._objective.checked_weights(loss_weights)
        loss, accuracies, others = 0.0, {}, {}
        for (i, name), score in self._sums.items():
            output = self._objective.terms[i].chosen.start
            mean = score and float(score.total / (score.weight or 1))
            if mean is not None and name == "loss":
                loss += mean * (factors[output] if factors else 1)
            elif mean is not None and name != "accuracy":
                others[name] = mean
            elif mean is not None:
                accuracies[f"accuracy_{(ports_of(self._model).outputs.keys or [''])[output]}"] = (
                    mean
                )
        if len(accuracies) == 1:
            accuracies = {"accuracy": accuracies.popitem()[1]}
        return {"loss": loss} | accuracies | others
