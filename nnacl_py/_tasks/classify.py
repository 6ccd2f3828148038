"""``classify``: one class for each item."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import matched, spelling
from .._model.model import Model
from .._provenance.meaning import meaning_of
from .._training.class_report import Report, panel_of, report_of
from .._training.losses import BinaryCrossEntropy, SoftmaxCrossEntropy
from .._training.progress import say
from .._training.trainer import Trainer
from ..data._dataset import Dataset, Rows, TestSet
from ..data._label_forms import may_be_classes
from ..data._labels import Classes
from ..data._photo_sets import holds_masks
from .answers import Answers, output_count, probabilities, sigmoid, softmax
from .class_scores import MOST_TABLED, counted_classes, remarks
from .holding_out import check_names
from .kind import Line, Result
from .labelled import Labelled
from .language import has_language_data
from .media.medium import Outputs
from .options import Options
from .recipe import further_trainer, new_trainer
from .setup import Job, Setup

NO_AND_YES = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))


def _has_one_logit(model: Model | None) -> bool:
    has_one = model is not None and model.output_shape in ((), (1,))
    return has_one and meaning_of(model).task != "regress"  # type: ignore[arg-type]


def _class_of_logit(model: Model, names: list[str]) -> int | None:
    """Tells which of two classes a single logit, such as a reranker's, stands for."""
    own = meaning_of(model).classes or ()
    pairs = [own] if len(own) == 2 else []
    for pair in (*pairs, *NO_AND_YES):
        if len(places := matched(pair, names)) == 2:
            return places[pair[1]]
    return matched(own, names).get(own[0]) if len(own) == 1 else None


def _swapped(dataset: Dataset, names: list[str]) -> Dataset:
    def swapped(rows: Rows) -> Rows:
        return dataclasses.replace(rows, labels=1 - rows.labels)

    test, validation = (rows and swapped(rows) for rows in (dataset.test, dataset.validation))
    return dataset._replace(
        train=swapped(dataset.train), test=test, validation=validation, class_names=names[::-1]
    )


def _models_numbers(found: Sequence[str], known: Sequence[str], path: str) -> Array:
    """Gives the model's number for each class of the data: by name, or else by number."""
    counting = [str(number) for number in range(len(known))]
    # Where the model's names are numbers too, one that it lacks is no position.
    for names in [known] if any(name.isdigit() for name in known) else [known, counting]:
        if len(set(names)) == len(names) and len(places := matched(found, names)) == len(found):
            return np.array([places[name] for name in found])
    if list(known) == counting and len(found) == len(known):
        say(f"the model does not name its classes, and is taken to have {checks.listing(found)}")
        return np.arange(len(known))
    unknown = [name for name in found if not matched([name], known)]
    raise ValueError(
        f"{path} has classes that the model lacks: {checks.listing(unknown)}; "
        f"the model has {checks.listing(known)}"
    )


def _both_classes(name: str, found: Sequence[str]) -> list[str]:
    """A single logit may name only its own class. The data's other one is then its absence."""
    others = [other for other in found if spelling(other) != spelling(name)]
    is_named = len(set(map(spelling, others))) == 1 and not others[0].isdigit()
    return [others[0] if is_named else f"not {name}", name]


class Classify(Labelled):
    name, labelling, flags = "classify", Classes, ("balance", "freeze")

    def fits(self, setup: Setup) -> bool:
        if (cells := self.label_cells(setup)) is not None:
            return may_be_classes(cells)
        if not setup.has_rows:
            return not holds_masks(setup.options.data)
        documents = setup.parts.training.documents
        return any(d.subfolder for d in documents) and not has_language_data(setup)

    def claims(self, model: Model) -> bool:
        """transformers' files can call a single logit only one of several labels."""
        task = meaning_of(model).task
        return task == self.name or (task == "multilabel" and _has_one_logit(model))

    def outputs(self, setup: Setup, dataset: Dataset) -> tuple[Dataset, Outputs]:
        dataset.check_classes()
        outputs: Outputs = dataset.class_names or dataset.classes
        if setup.start and _has_one_logit(setup.start) and dataset.classes == 2:
            names = [dataset.class_name(0), dataset.class_name(1)]
            if (yes := _class_of_logit(setup.start, names)) is not None:
                dataset, outputs = dataset if yes else _swapped(dataset, names), 1
        check_names(dataset, setup.resumed)
        return dataset, outputs

    def first_trainer(self, model: Model, setup: Setup, x: Any, y: Array) -> Trainer:
        counts = np.bincount(y, minlength=model.output_shape[-1])
        weights = len(y) / np.count_nonzero(counts) / np.where(counts, counts, counts.max())
        loss: Any = SoftmaxCrossEntropy(class_weights=weights if setup.options.balance else None)
        if model.output_shape == (1,):
            ratio = weights[1] / weights[0] if setup.options.balance else None
            loss = BinaryCrossEntropy(pos_weight=ratio)
        return new_trainer(model, setup.options, loss)

    def trainer(self, model: Model) -> Trainer:
        loss = BinaryCrossEntropy() if _has_one_logit(model) else SoftmaxCrossEntropy()
        return further_trainer(model, loss)

    def summary(self, dataset: Dataset) -> str:
        counts = [np.bincount(r.labels, minlength=dataset.classes) for r in dataset.parts.values()]
        names = list(map(dataset.class_name, range(dataset.classes)))
        return f"in {dataset.classes} classes: {counted_classes(names, counts)}"

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        report = job.trainer.report(*test, job.trainer.model.metadata["batch_size"])
        result = _result(report)
        table = result.details if len(report.classes) <= MOST_TABLED else ()
        return result._replace(last_line=f"test {result.last_line}", details=table)

    def answers(self, model: Model, options: Options) -> Answers:
        is_single = output_count(model, options.model) == 1
        return probabilities(model, options, sigmoid if is_single else softmax)

    def header(self, names: list[str]) -> list[str]:
        return ["label", "probability"]

    def line(self, answer: Array, names: list[str]) -> Line:
        return Line([names[answer.argmax()]], [f"{answer.max():.4f}"])

    def as_the_model_has_it(self, test: TestSet, names: list[str]) -> TestSet:
        rows, found = test.rows, test.class_names
        names = names if len(names) > 1 else _both_classes(names[0], found or ())
        if found:
            labels = _models_numbers(found, names, rows.name)[rows.labels]
            rows = dataclasses.replace(rows, labels=labels)
        elif (last := rows.labels.max()) >= len(names):
            raise ValueError(
                f"{rows.name} has class {last}, but the model has {len(names)} classes"
            )
        return test._replace(rows=rows, class_names=names)

    def decided(self, answers: Array) -> Array:
        return answers.argmax(1) if answers.shape[1] > 1 else (answers[:, 0] > 0.5).astype(int)

    def scored(self, labels: Array, decided: Array, names: list[str]) -> Result:
        return _result(report_of(labels, decided, names))


def _result(report: Report) -> Result:
    *table, accuracy = str(report).splitlines()
    return Result(accuracy, table, remarks(report), panel_of(report))
