"""The loop over epochs: shuffling, progress, validation, checkpoints and Ctrl-C."""

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _checks
from ._arrays import Array
from ._batches import batch_ranges, paired
from ._files.container import PathLike, check_saveable

if TYPE_CHECKING:
    from ._trainer import Trainer

Callback = Callable[[int, dict[str, float]], bool | None]

TARGET_VALUES_PER_CHECK = 1 << 20


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights stopped being finite during ``fit``."""


@dataclass
class Position:
    """How far training has come. Checkpoints hold it field by field."""

    epoch: int = 0
    steps: int = 0
    updates: int = 0
    # Accumulated since the last update.
    pending_steps: int = 0
    pending_rows: int = 0
    # The unfinished epoch: its data set's length, its order, and the part that is done.
    rows: int = 0
    shuffled: bool = True
    rows_done: int = 0
    loss_sum: float = 0.0


class _Interrupts:
    """Holds Ctrl-C back while the trainer's state is half changed."""

    def __init__(self) -> None:
        self._holding = False
        self._held: list[FrameType | None] = []
        self._handler: Any = signal.getsignal(signal.SIGINT)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread() or not callable(self._handler):
            yield
            return
        signal.signal(signal.SIGINT, self._receive)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._holding:
            self._held.append(frame)
        else:
            self._handler(number, frame)

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *exception: object) -> None:
        self._holding = False
        if self._held:
            frame, self._held = self._held[0], []
            self._handler(signal.SIGINT, frame)


class Fit:
    """One call of ``fit``. Everything that can be checked is checked before the first step."""

    def __init__(
        self,
        trainer: "Trainer",
        x: Any,
        y: Any,
        batch_size: int,
        shuffle: bool,
        validation: tuple[Any, Any] | None,
        checkpoint: PathLike | None,
        progress: bool,
        callback: Callback | None,
    ) -> None:
        self.trainer = trainer
        self.x, self.y = self._checked_data(x, y, "")
        self.batch_size = _checks.integer("batch_size", batch_size, 1, _checks.MAX_ELEMENTS)
        self.shuffle = _checks.flag("shuffle", shuffle)
        self.progress = _checks.flag("progress", progress)
        if validation is not None and not (
            isinstance(validation, (tuple, list)) and len(validation) == 2
        ):
            raise TypeError("validation must be a pair (x, y)")
        self.validation = validation and self._checked_data(*validation, "validation ")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (epoch, metrics), not {callback!r}")
        self.callback = callback
        if checkpoint is not None:
            check_saveable(checkpoint, trainer._description())
        self.checkpoint = checkpoint
        self.interrupts = _Interrupts()

    def _checked_data(self, x: Any, y: Any, prefix: str) -> tuple[Any, Any]:
        x, y = paired(x, y, prefix)
        chunk = max(TARGET_VALUES_PER_CHECK // math.prod(self.trainer.model.output_shape), 1)
        try:
            self.trainer.model._checked_batch(x[np.arange(1)])
            # Lazy targets are checked as they come: reading them all may take as long as an epoch.
            for start, end in batch_ranges(0, len(y) if hasattr(y, "__array__") else 1, chunk):
                self.trainer._checked_target(y[np.arange(start, end)], end - start, start)
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None
        return x, y

    def rows_to_read(self, rows: Array) -> Array:
        return rows

    def step(self, x: Any, y: Any) -> float:
        return self.trainer.step(x, y)

    def _train_on(self, rows: Array) -> None:
        position, own = self.trainer._position, self.rows_to_read(rows)
        x, y = (self.x[own], self.y[own]) if len(own) else (own, own)
        with self.interrupts:
            if not math.isfinite(loss := self.step(x, y)):
                self._diverged(f"the loss is {loss}")
            position.rows_done += len(rows)
            position.loss_sum += loss * self.trainer._loss_weight(len(rows))

    def run(self, epochs: int) -> dict[str, list[float]]:
        history: dict[str, list[float]] = {"loss": []}
        last = self.trainer.epoch + _checks.integer("epochs", epochs, 0)
        with self.interrupts.watched():
            while self.trainer.epoch < last:
                metrics = self._epoch(f"epoch {self.trainer.epoch + 1}/{last}")
                for name, value in metrics.items():
                    history.setdefault(name, []).append(value)
                if self.callback is not None and self.callback(self.trainer.epoch, metrics):
                    break
        return history

    def _epoch(self, title: str) -> dict[str, float]:
        trainer, position, rows = self.trainer, self.trainer._position, len(self.x)
        if (position.rows, position.shuffled) != (rows, self.shuffle):  # not the interrupted epoch
            position.rows, position.shuffled, position.rows_done, position.loss_sum = (
                rows,
                self.shuffle,
                0,
                0.0,
            )
        order = np.arange(rows)
        if self.shuffle:
            np.random.default_rng([trainer._seed, position.epoch]).shuffle(order)
        with self._progress_bar(title) as bar:
            for start, end in batch_ranges(position.rows_done, rows, self.batch_size):
                self._train_on(order[start:end])
                if bar is not None:
                    bar.set_postfix_str(
                        f"loss {position.loss_sum / trainer._loss_weight(end):.4f}", refresh=False
                    )
                    bar.update(end - start)
            metrics = self._finish_epoch()
            if bar is not None:
                bar.set_postfix_str(
                    ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
                )
        return metrics

    def _progress_bar(self, title: str) -> Any:
        if not self.progress:
            return contextlib.nullcontext()
        from tqdm import tqdm  # takes longer to import than all of nnacl_py

        return tqdm(
            desc=title, total=len(self.x), initial=self.trainer._position.rows_done, unit=" rows"
        )

    def _finish_epoch(self) -> dict[str, float]:
        trainer, position = self.trainer, self.trainer._position
        if position.pending_steps:
            with self.interrupts, trainer.model._lock:
                trainer._update()
        # The last update comes after the last loss, which therefore does not vouch for it.
        for name, array in trainer.model._live_arrays().items():
            if not np.isfinite(array).all():
                self._diverged(f"{name} is not finite")
        metrics = {"loss": position.loss_sum / trainer._loss_weight(len(self.x))}
        if self.validation:
            scores = trainer.evaluate(*self.validation, batch_size=self.batch_size)
            metrics |= {f"val_{name}": value for name, value in scores.items()}
        with self.interrupts:
            position.epoch += 1
            position.rows_done, position.loss_sum = 0, 0.0
            if self.checkpoint is not None:
                trainer.save(self.checkpoint)
        return metrics

    def _diverged(self, symptom: str) -> None:
        raise DivergenceError(
            f"training diverged: {symptom} at step {self.trainer.steps}, "
            f"in epoch {self.trainer.epoch + 1}; "
            "check the data for NaN, or try a lower learning rate or clip_norm"
        )
