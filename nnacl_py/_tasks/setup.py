"""What a training run starts from, and the job that its kind makes of that."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .._files.container import is_own_file
from .._model.model import Model
from .._model.restoring import load_model
from .._predicting.text_models import takes_text
from .._provenance.meaning import meaning_of
from .._training.trainer import Trainer
from ..data._fingerprint import Fingerprint
from ..data._rows.record import Choices
from ..data._sources import holds_tables
from ..data._splits import Splitting
from ..data._text_parts import TextParts
from .options import PIXEL_FLAGS, TABLE_FLAGS, Options, refuse
from .starting_model import weights_file


class Job(NamedTuple):
    trainer: Trainer
    train: tuple[Any, Any]
    test: tuple[Any, Any] | None
    validation: tuple[Any, Any] | None  # to choose an epoch on
    notes: list[str]  # what was decided, for the user to check
    epochs: int | None = None  # the usual number, for a new network whose rate is to decay

    def scores(self, rows: tuple[Any, Any]) -> dict[str, float]:
        return self.trainer.evaluate(*rows, self.trainer.model.metadata["batch_size"])


def fingerprint_of(model: Model | None) -> Fingerprint | None:
    stored = None if model is None else meaning_of(model).split
    return Fingerprint.restored(stored) if stored else None


class Setup:
    """Holds the options, the starting model and the data's rows, which are read only once.

    ``start`` is the model of the ``resumed`` trainer, or what --model opened, or None for a
    built-in network. ``columns`` gives the sets of columns that a table's header may have.
    """

    def __init__(
        self,
        options: Options,
        start: Model | None,
        resumed: Trainer | None,
        columns: Callable[["Setup"], Choices],
    ) -> None:
        self.options, self.start, self.resumed, self._columns = options, start, resumed, columns
        self.settings = options.settings(resumed.model.metadata if resumed else {})
        self.source = str(options.checkpoint if resumed else options.model)  # names the start
        self.takes_text = start is not None and takes_text(start)
        if self.takes_text:
            refuse(options, (*PIXEL_FLAGS, *TABLE_FLAGS, "weights"), "is not for text models")

    @functools.cached_property
    def weights(self) -> str | None:
        """Gives the file of --weights."""
        given = None if self.resumed else self.options.weights
        return weights_file(given) if given else None

    @functools.cached_property
    def weights_model(self) -> Model | None:
        """Gives the model in that file, if it is one of ours."""
        return load_model(self.weights) if self.weights and is_own_file(self.weights) else None

    @property
    def earlier(self) -> Model | None:
        """Gives the model whose weights the run goes on from."""
        return self.weights_model or self.start

    @functools.cached_property
    def splitting(self) -> Splitting:
        """Tells how to split the data, from the flags and from what the model has seen."""
        how = Splitting(self.options.test_fraction, "patience" in self.settings)
        known = fingerprint_of(self.earlier)
        if not self.resumed:
            return how._replace(inherited=known.seen if known else ())
        if known:  # its last filter is this run's own
            return how._replace(inherited=known.seen[:-1], by_row=known.by_row)
        if self.options.test_fraction is not None:
            raise ValueError("--test-fraction cannot change on resuming; leave it out")
        return how._replace(by_row=True)

    @functools.cached_property
    def has_rows(self) -> bool:
        """Tells whether the data is tables or text, rather than arrays or folders of photos."""
        return self.takes_text or holds_tables(self.options.data)

    @functools.cached_property
    def parts(self) -> TextParts:
        """Gives those tables or texts."""
        options, by_column = self.options, not self.splitting.by_row
        return TextParts(options.data, self._columns(self), options.encoding, by_column)
