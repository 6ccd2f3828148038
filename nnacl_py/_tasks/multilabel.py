"""``multilabel``: any number of labels for each item."""

from typing import Any

import numpy as np

from .._base.arrays import Array
from .._model.model import Model
from .._training.class_report import Report, panel_of, report_of
from .._training.losses import BinaryCrossEntropy
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._label_sets import LabelSets, is_set
from .answers import Answers, probabilities, sigmoid
from .class_scores import MOST_TABLED, counted_classes, remarks
from .holding_out import check_names
from .kind import Line, Result
from .labelled import Labelled
from .media.medium import Outputs
from .options import Options
from .recipe import further_trainer, new_trainer
from .setup import Job, Setup

THRESHOLD = 0.5


def _result(report: Report) -> Result:
    """The score pools all labels' answers, as scikit-learn's ``average="micro"`` does."""
    (_, wrongly_given), (missed, right) = report.confusion.sum(0)
    pooled = 2 * right / max(2 * right + wrongly_given + missed, 1)
    table = [*str(report).splitlines()[:-1], f"mean of the labels' f1 {report.f1.mean():.4f}"]
    return Result(f"test f1 {pooled:.4f}", table, remarks(report), panel_of(report))


class Multilabel(Labelled):
    name, labelling, flags = "multilabel", LabelSets, ("balance", "freeze")
    usual_columns = ("labels", "label")

    def fits(self, setup: Setup) -> bool:
        if (cells := self.label_cells(setup)) is None:
            return False
        return any(map(is_set, cells)) or (setup.has_rows and self.label_column(setup) == "labels")

    def outputs(self, setup: Setup, dataset: Dataset) -> tuple[Dataset, Outputs]:
        is_meant = setup.options.task or (setup.earlier and self.claims(setup.earlier))
        if not is_meant and (dataset.train.labels.sum(1) == 1).all():
            raise ValueError(
                f"each row of {dataset.train.name} has one label; join several by ; or |, or give "
                "--task classify with --label-column, or --task multilabel"
            )
        check_names(dataset, setup.resumed)
        return dataset, dataset.class_names or dataset.classes

    def first_trainer(self, model: Model, setup: Setup, x: Any, y: Array) -> Trainer:
        given = y.sum(0)
        weights = np.maximum(len(y) - given, 1) / np.maximum(given, 1)
        loss = BinaryCrossEntropy(pos_weight=weights if setup.options.balance else None)
        return new_trainer(model, setup.options, loss)

    def trainer(self, model: Model) -> Trainer:
        return further_trainer(model, BinaryCrossEntropy())

    def summary(self, dataset: Dataset) -> str:
        counts = [rows.labels.sum(0) for rows in dataset.parts.values()]
        return (
            f"with {dataset.classes} labels: {counted_classes(dataset.class_names or (), counts)}"
        )

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        report = job.trainer.report(*test, job.trainer.model.metadata["batch_size"])
        result = _result(report)
        return result._replace(details=result.details[-1 if len(report.f1) > MOST_TABLED else 0 :])

    def answers(self, model: Model, options: Options) -> Answers:
        return probabilities(model, options, sigmoid)

    def header(self, names: list[str]) -> list[str]:
        return ["labels", *names]

    def line(self, answer: Array, names: list[str]) -> Line:
        given = "|".join(names[label] for label in np.flatnonzero(answer > THRESHOLD))
        return Line([given], [f"{probability:.4f}" for probability in answer.tolist()])

    def decided(self, answers: Array) -> Array:
        return answers > THRESHOLD

    def scored(self, labels: Array, decided: Array, names: list[str]) -> Result:
        return _result(report_of(labels, decided, names))
