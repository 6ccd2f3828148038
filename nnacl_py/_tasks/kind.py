"""What a kind of task must tell the commands and ``Predictor``."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from .._model.model import Model
from .._provenance.meaning import meaning_of
from .._training.plots import Panel
from .._training.trainer import Trainer
from ..data._rows.record import Choices
from .options import Options
from .setup import Job, Setup


class Result(NamedTuple):
    """Holds a model's scores on some rows."""

    last_line: str  # such as "test f1 0.9012"
    details: Sequence[str] = ()  # the lines before it, such as a table by class
    remarks: Sequence[str] = ()  # always for stderr
    panel: Panel | None = None  # what --plot draws beside the curves


class Line(NamedTuple):
    """Holds a line of the table that ``predict`` prints. The first one is the header."""

    texts: Sequence[str]
    numbers: Sequence[str] = ()


class Answerer(Protocol):
    """A model at work."""

    classes: list[str]

    def of_items(self, items: list[Any]) -> Any:
        """Gives what ``Predictor.predict`` does. The list may be empty."""

    def of_files(self) -> Iterator[Line]:
        """Gives the lines for the inputs of ``predict``, while it reads them."""


class Kind:
    """A kind of task: its data, head, loss, score and answer. It has no state."""

    name: str
    flags: tuple[str, ...] = ()  # those of ``kinds.OWN_FLAGS`` that it takes
    answer_flags: tuple[str, ...] = ()  # those of ``kinds.ANSWER_FLAGS``
    batch_size: int | None = None  # if not the usual one for the model

    def columns(self, setup: Setup) -> Choices:
        """Gives the sets of columns by which the header of its table can be found."""
        return []

    def fits(self, setup: Setup) -> bool:
        """Tells whether the model and the data's layout allow it. Bad rows are left to ``job``."""
        raise NotImplementedError

    def claims(self, model: Model) -> bool:
        """Tells whether a model is of this kind."""
        return meaning_of(model).task == self.name

    def trains_with(self, trainer: Trainer) -> bool:
        """Tells whether a checkpoint is of this kind."""
        return self.claims(trainer.model)

    def job(self, setup: Setup) -> Job:
        """Reads and splits the data, makes the trainer, and records what the model means."""
        raise NotImplementedError

    def trainer(self, model: Model) -> Trainer:
        """Gives a model of this kind its loss and optimizer, for a device to train it further."""
        raise ValueError(f"a model for the task {self.name} cannot be trained from C")

    def before_training(self, job: Job, test: tuple[Any, Any]) -> list[str]:
        """Gives what to say of the untrained model."""
        return []

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        """Scores the model at the end of ``train``."""
        raise NotImplementedError

    def evaluated(self, model: Model, options: Options) -> Result:
        """Scores a saved model on the rows of ``--data`` that it has not seen."""
        raise NotImplementedError

    def answerer(self, model: Model, options: Options) -> Answerer:
        raise NotImplementedError
