"""What the kinds share whose rows each have a label, and whose models give a row of numbers."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._model.model import Model
from .._provenance.meaning import record
from .._training.trainer import Trainer
from ..data._dataset import Dataset, TestSet
from ..data._labels import Labelling
from ..data._npz import training_labels
from ..data._numbers import cells_of
from ..data._rows.record import Choices
from ..data._texts import Columns
from . import media
from .answers import Answers
from .holding_out import fair_rows, job_on
from .kind import Kind, Line, Result
from .language import has_language_data
from .media.medium import Labels, Outputs
from .options import Options
from .setup import Job, Setup


class Labelled(Kind):
    """A kind for texts, pairs of them, photos, arrays and tables alike."""

    labelling: Callable[[], Labelling]
    usual_columns: tuple[str, ...] = ("label",)  # of the labels, the likeliest first

    def _label_columns(self, setup: Setup) -> Sequence[str]:
        named = setup.settings.get("label_column")
        return [named] if named else self.usual_columns

    def columns(self, setup: Setup) -> Choices:
        texts = [Columns.of(setup.settings).text] * setup.takes_text
        return [[*texts, label] for label in self._label_columns(setup)]

    def label_column(self, setup: Setup) -> str | None:
        """Gives the one that the data has, if any."""
        records = setup.parts.training.records if setup.has_rows else []
        return next((n for n in self._label_columns(setup) if any(n in r for r in records)), None)

    def label_cells(self, setup: Setup) -> list[Any] | None:
        """Gives the training part's labels as they are written, where a table or array has any."""
        if not setup.has_rows:
            return training_labels(setup.options.data)
        if has_language_data(setup) or not (column := self.label_column(setup)):
            return None
        return cells_of(setup.parts.training.records, column)

    def outputs(self, setup: Setup, dataset: Dataset) -> tuple[Dataset, Outputs]:
        """Checks the training labels, and tells which outputs the model needs for them."""
        raise NotImplementedError

    def first_trainer(self, model: Model, setup: Setup, x: Any, y: Array) -> Trainer:
        """Makes the trainer of a run that is not resumed."""
        raise NotImplementedError

    def summary(self, dataset: Dataset) -> str:
        """Describes the labels."""
        raise NotImplementedError

    def job(self, setup: Setup) -> Job:
        column = self.label_column(setup) or self._label_columns(setup)[0]
        labels, outputs = Labels(self.labelling(), column), functools.partial(self.outputs, setup)
        dataset, model, xs, notes, epochs = media.for_training(setup).prepared(
            setup, labels, outputs
        )
        sets = {role: (xs[role], rows.labels) for role, rows in dataset.parts.items()}
        trainer = setup.resumed or self.first_trainer(model, setup, *sets["training"])
        record(model, task=self.name, classes=dataset.class_names)
        if column != self.usual_columns[0]:
            record(model, label_column=column)
        notes = [*dataset.notes, f"{dataset.sizes()}, {self.summary(dataset)}", *notes]
        return job_on(dataset, trainer, sets, notes)._replace(epochs=epochs)

    def answers(self, model: Model, options: Options) -> Answers:
        raise NotImplementedError

    def header(self, names: list[str]) -> list[str]:
        """Gives the titles of the columns that ``line`` fills."""
        raise NotImplementedError

    def line(self, answer: Array, names: list[str]) -> Line:
        raise NotImplementedError

    def answerer(self, model: Model, options: Options) -> "RowAnswerer":
        return RowAnswerer(self, model, options)

    def as_the_model_has_it(self, test: TestSet, names: list[str]) -> TestSet:
        """Gives the labels the order of the model's outputs, which have these names."""
        return test._replace(class_names=names)

    def decided(self, answers: Array) -> Array:
        """Gives what is compared with the labels."""
        return answers

    def scored(self, labels: Array, decided: Array, names: list[str]) -> Result:
        raise NotImplementedError

    def evaluated(self, model: Model, options: Options) -> Result:
        answerer = self.answerer(model, options)
        column = options.settings(model.metadata).get("label_column", self.usual_columns[0])
        test = answerer.medium.test_set(Labels(self.labelling(), column), answerer.classes)
        test = self.as_the_model_has_it(test, answerer.classes)
        rows = fair_rows(test, model, options)
        decided = np.concatenate([self.decided(part) for part in answerer.medium.of_rows(rows.x)])
        return self.scored(rows.labels, decided, test.class_names or answerer.classes)


class RowAnswerer:
    """A model of such a kind at work."""

    def __init__(self, kind: Labelled, model: Model, options: Options) -> None:
        answers = kind.answers(model, options)
        self._kind, self.classes = kind, answers.names
        self.medium = media.of_model(model)(model, options, answers)

    def of_items(self, items: list[Any]) -> Array:
        if not items:
            return np.empty((0, len(self.classes)), np.float32)
        return self.medium.of_items(items)

    def of_files(self) -> Iterator[Line]:
        for number, (names, answer) in enumerate(self.medium.of_files()):
            if number == 0:
                titles = ["input", "pair"][: len(names)]
                yield Line([*titles, *self._kind.header(self.classes)])
            texts, numbers = self._kind.line(answer, self.classes)
            yield Line([*names, *texts], numbers)
