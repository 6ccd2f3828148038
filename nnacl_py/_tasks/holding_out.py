"""Keeps scores honest: a model records the rows that it has seen, and is tested on others."""

from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._model.model import Model
from .._pretrained.heads import check_savable
from .._provenance.meaning import meaning_of, record
from .._training.progress import say
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from ..data._dataset import Dataset, Rows, TestSet
from ..data._splits import unseen
from .options import Options
from .setup import Job, fingerprint_of


def check_names(dataset: Dataset, resumed: Trainer | None) -> None:
    """Refuses names of classes that no file could hold, or that are not the checkpoint's."""
    check_savable(dataset.class_names or ())
    known = resumed and meaning_of(resumed.model).classes
    if known and dataset.class_names and list(known) != dataset.class_names:
        raise ValueError(f"the checkpoint was trained on other classes: {checks.listing(known)}")


def job_on(
    dataset: Dataset, trainer: Trainer, sets: Mapping[str, tuple[Any, Any]], notes: list[str]
) -> Job:
    """``sets`` are the dataset's parts as ``x`` and ``y``. The model records what it sees."""
    assert dataset.fingerprint is not None
    earlier, rows = stepper_of(trainer).position.rows, len(sets["training"][1])
    if dataset.fingerprint.by_row and earlier not in (0, rows):
        raise ValueError(
            f"the checkpoint was trained on {earlier} rows, but --data now gives {rows}; "
            "to train it further on these, give it as --model, without --resume"
        )
    record(trainer.model, split=dataset.fingerprint.stored())
    return Job(trainer, sets["training"], sets.get("test"), sets.get("validation"), notes)


def fair_rows(test: TestSet, model: Model, options: Options) -> Rows:
    """Leaves out the rows that the model has seen, and says so."""
    rows, notes = test.rows, list(test.notes)
    if options.trained_rows:
        notes.append("rows that the model was trained on count too, and flatter it")
    elif fingerprint := fingerprint_of(model):
        rows = unseen(rows, fingerprint, notes)
    else:
        notes.append("the model has no record of its training rows, so all rows count")
    say(*notes, f"testing on {len(rows)} {rows.unit} of {rows.name}")
    return rows
