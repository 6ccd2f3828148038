"""Runs a trainer's model over a data set, and counts its answers for a report."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from .._base.batches import batch_ranges
from .._base.reading import read_rows
from .._base.structure import LONE
from .._model.model import lock_of, network_of, ports_of, runner_of
from . import classes as numbering
from .class_report import LabelsReport, Report, Tally
from .losses import IGNORED, BinaryCrossEntropy, SoftmaxCrossEntropy, _Loss
from .stepping import Stepper
from .terms import outputs_as_logits

CLASSIFYING = (SoftmaxCrossEntropy, BinaryCrossEntropy)


def _chosen_output(stepper: Stepper, output: Any) -> tuple[int, Any]:
    """Returns the number and the loss of the output to report on.

    A loss of the user's own may be a classifier's.
    """
    keys = ports_of(stepper.model).outputs.keys or (0,)
    losses = {i: t.loss for t in stepper.objective.terms for i in range(len(keys))[t.chosen]}
    suited = {
        keys[i]: i
        for i, loss in losses.items()
        if isinstance(loss, CLASSIFYING) or not isinstance(loss, _Loss)
    }
    if not suited:
        raise ValueError(
            f"report is for classifiers, but the loss is {stepper.loss!r}; use evaluate()"
        )
    if output is None and len(suited) == 1:
        (output,) = suited
    if output not in list(suited):
        raise ValueError(f"output must be {' or '.join(map(repr, suited))}, not {output!r}")
    return suited[output], losses[suited[output]]


def _labels(loss: Any, logits: Array, y: Any, first_row: int) -> tuple[Array, Array]:
    """Returns the true and the predicted labels, without those that the loss ignores."""
    y, ignore_index = real_array("y", y), getattr(loss, "ignore_index", None)
    if not isinstance(loss, _Loss) and y.dtype.kind == "i":  # as evaluate() counts them
        y, ignore_index = np.maximum(y, IGNORED), IGNORED
    plain = SoftmaxCrossEntropy(ignore_index=ignore_index)
    target = plain.checked_target(y, logits.shape, first_row)
    truth = target.argmax(-1) if target.ndim == logits.ndim else target
    return truth[counted := truth != IGNORED], logits.argmax(-1)[counted]


def _answers(logits: Array, y: Any, first_row: int, answers: int) -> tuple[Array, Array]:
    """Returns the true and the predicted answers: 2i is no to question i, and 2i + 1 is yes."""
    target = BinaryCrossEntropy().checked_target(y, logits.shape, first_row)
    no = 2 * np.arange(answers)
    return no + (target > 0.5), no + (logits > 0)


def _names(given: Any, known: list[Any], count: int) -> list[str]:
    if given is None:
        fitting = (names for names in known if isinstance(names, list) and len(names) == count)
        given = next(fitting, list(range(count)))
    if not checks.is_sequence(given):
        raise TypeError(f"classes must be a list of names, not {given!r}")
    if len(given) != count:
        raise ValueError(f"classes has {len(given)} names, but the model has {count} classes")
    return [str(name) for name in given]


def report(stepper: Stepper, x: Any, y: Any, batch_size: int, classes: Any, output: Any) -> Report:
    model, (index, loss) = stepper.model, _chosen_output(stepper, output)
    batch_size, outputs = checks.integer("batch_size", batch_size), ports_of(model).outputs
    x, y = stepper.datasets(x, y)
    folder = numbering.of(x, y)
    numbering.check_against_training(folder, stepper.classes, model, "x")
    width = network_of(model).graph.outputs[index].shape[-1]
    is_yes_or_no = isinstance(loss, BinaryCrossEntropy) or (
        width == 1 and not isinstance(loss, SoftmaxCrossEntropy)
    )
    if width is None and not is_yes_or_no:
        raise ValueError("report needs an output whose last axis, the classes, has a fixed size")
    answers = (width or 1) if is_yes_or_no else 0
    known = [folder, stepper.classes, model.metadata.get("classes")]
    names = _names(classes, known, 2 if answers == 1 else width)
    tally, as_logits = Tally(2 * answers or width), outputs_as_logits(stepper.objective.terms)
    for start, end in batch_ranges(0, len(x), batch_size):
        rows = np.arange(start, end)
        batch, targets = ports_of(model).checked(read_rows(x, rows)), read_rows(y, rows)
        with lock_of(model):
            logits = runner_of(model).predict(*batch, start, as_logits=as_logits)[index]
        if not np.isfinite(logits.max(-1)).all():
            raise ValueError(f"the model gives NaN or infinity among rows {start} to {end - 1}")
        if outputs != LONE and isinstance(targets, (dict, list, tuple)):
            targets = outputs.flatten("y", targets)[index]
        if is_yes_or_no:
            tally.add(*_answers(logits, targets, start, answers))
        else:
            tally.add(*_labels(loss, logits, targets, start))
    return (LabelsReport if answers > 1 else Report)(tally, names, stepper.record.by_metric())
