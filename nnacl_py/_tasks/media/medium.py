"""What each medium does for the kinds whose rows have labels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._base.arrays import Array
from ..._model.model import Model
from ..._predicting.pipeline import Pipeline
from ...data._dataset import Dataset, TestSet
from ...data._labels import Labelling
from ..answers import Answers
from ..options import Options
from ..setup import Setup

Outputs = list[str] | int  # of a model: their names, or their number
# Given the data in its parts, a kind gives it as the model is to learn it, and the outputs for it.
OutputsFor = Callable[[Dataset], tuple[Dataset, Outputs]]
Named = tuple[Sequence[str], Array]  # an input's name, or both texts of a pair; and its answer


class Labels(NamedTuple):
    labelling: Labelling
    column: str


class Prepared(NamedTuple):
    dataset: Dataset
    model: Model
    xs: dict[str, Any]  # the parts as the model takes them, by role
    notes: list[str]
    epochs: int | None = None  # as in a Job


class Medium:
    """A model with its preprocessing. It gives ``answers`` for rows, files and Python's objects."""

    def __init__(self, model: Model, options: Options, answers: Answers) -> None:
        given = {name: getattr(options, name) for name in ("normalize", "white", "size")}
        self.model, self.options = model, options
        self.pipeline = Pipeline(
            model, options.model, options.precision, answers.of, answers.skips_ending, **given
        )

    @staticmethod
    def prepared(setup: Setup, labels: Labels, outputs_for: OutputsFor) -> Prepared:
        """Reads and splits the data, makes the model, and records its preprocessing."""
        raise NotImplementedError

    @staticmethod
    def feeding(model: Model) -> list[str]:
        """Tells what to give the model in another program."""
        raise NotImplementedError

    def test_set(self, labels: Labels, known: Sequence[str]) -> TestSet:
        """Reads the data to evaluate on. ``known`` are the names of the model's outputs."""
        raise NotImplementedError

    def of_rows(self, x: Any) -> Iterator[Array]:
        """Answers for rows of that data, some at a time."""
        raise NotImplementedError

    def of_files(self) -> Iterator[Named]:
        """Answers for the inputs of ``predict``, while it reads them."""
        raise NotImplementedError

    def of_items(self, items: list[Any]) -> Array:
        raise NotImplementedError
