"""What ``fit`` remembers from epoch to epoch, and from call to call."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from .._base.arrays import Array

MOST_EPOCHS_KEPT = 10_000  # of the history, which every checkpoint repeats


class Watch(NamedTuple):
    """Holds the state of ``patience`` and ``keep_best``. The first three are checksums."""

    basis: int  # of what makes two validation losses comparable
    settings: int = 0  # of the optimizer's, and which layers are trained
    ending: int | None = None  # of the weights that a finished fit has left
    best_loss: float | None = None
    best_epoch: int | None = None
    waited: int = 0
    restored: bool = False  # the model has the best epoch's weights, and `kept` the last one's
    kept: Mapping[str, Array] = {}


class Record(NamedTuple):
    """Holds what ``fit`` remembers.

    It is replaced rather than changed, so a pickle in another thread sees a whole one.
    """

    history: tuple[dict[str, Any], ...] = ()  # each epoch's number and metrics
    batch_size: int | None = None  # that the unfinished epoch was ordered for
    watch: Watch | None = None

    @property
    def best_epoch(self) -> int | None:
        return self.watch.best_epoch if self.watch else None

    def by_metric(self) -> dict[str, list[float]]:
        epochs = self.history
        names = dict.fromkeys(["epoch", "loss", *(name for epoch in epochs for name in epoch)])
        return {name: [epoch.get(name, float("nan")) for epoch in epochs] for name in names}

    def with_epoch(self, epoch: int, metrics: dict[str, float]) -> "Record":
        # An overridden evaluate() may give more than numbers.
        plain = {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}
        history = (*self.history, {"epoch": epoch} | plain)
        return self._replace(history=history[-MOST_EPOCHS_KEPT:], batch_size=None)
