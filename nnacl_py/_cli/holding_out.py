"""How a run splits its data, from its flags and from what its starting model has seen."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._model.model import Model
from .._pretrained.heads import check_savable
from .._provenance.meaning import meaning_of, record
from .._training.stepping import stepper_of
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._fingerprint import Fingerprint
from ..data._splits import Splitting
from .job import Job


def fingerprint_of(model: Model | None) -> Fingerprint | None:
    stored = None if model is None else meaning_of(model).split
    return Fingerprint.restored(stored) if stored else None


def splitting_for(
    args: Namespace, settings: Mapping[str, Any], start: Model | None, is_resumed: bool
) -> Splitting:
    """``start`` is the model whose weights the run goes on from."""
    how, known = Splitting(args.test_fraction, "patience" in settings), fingerprint_of(start)
    if not is_resumed:
        return how._replace(inherited=known.seen if known else ())
    if known:  # its last filter is this run's own
        return how._replace(inherited=known.seen[:-1], by_row=known.by_row)
    if args.test_fraction is not None:
        raise ValueError("--test-fraction cannot change on resuming; leave it out")
    return how._replace(by_row=True)


def check_classes(dataset: Dataset, resumed: Trainer | None) -> None:
    dataset.check_classes()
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
