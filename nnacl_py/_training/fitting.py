"""The loop over epochs: shuffling, progress, validation, checkpoints and Ctrl-C."""

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges, is_cheap_to_read, shuffled_rows
from .._files.container import PathLike, check_saveable
from . import advice, classes
from .progress import progress_report
from .stepping import Stepper

Callback = Callable[[int, dict[str, float]], object]

TARGET_VALUES_PER_CHECK = 1 << 20


def asks_to_stop(answer: object) -> bool:
    """Only True does: a callback may happen to return a loss, or the count from ``file.write``."""
    return isinstance(answer, (bool, np.bool_)) and bool(answer)


class DivergenceError(FloatingPointError, ValueError):
    """The loss, the gradients or the weights stopped being finite during ``fit``."""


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
        trainer: Stepper,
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
        self.batch_size = checks.integer("batch_size", batch_size, 1, checks.MAX_ELEMENTS)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.progress = checks.flag("progress", progress)
        if validation is not None and not (
            isinstance(validation, (tuple, list)) and len(validation) == 2
        ):
            raise TypeError("validation must be a pair (x, y)")
        self.validation = validation and self._checked_data(*validation, "validation ")
        self.classes = classes.of(self.x, self.y)
        if self.validation:
            classes.check_against_training(
                classes.of(*self.validation), self.classes, trainer.model, "validation x"
            )
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (epoch, metrics), not {callback!r}")
        self.callback = callback
        if checkpoint is not None:
            check_saveable(checkpoint, trainer._described().entries)
        self.checkpoint = checkpoint
        self.interrupts = _Interrupts()
        self.last_batch: tuple[Any, Any] | None = None

    def _checked_data(self, x: Any, y: Any, prefix: str) -> tuple[Any, Any]:
        trainer = self.trainer
        x, y = trainer._datasets(x, y, prefix)
        try:
            _, free = trainer.model._ports.checked(x[np.arange(1)])
            values = sum(map(math.prod, trainer.model._ports.output_shapes(free)))
            chunk = max(TARGET_VALUES_PER_CHECK // max(values, 1), 1)
            # Lazy targets are checked as they come: reading them all may take as long as an epoch.
            for start, end in batch_ranges(0, len(y) if is_cheap_to_read(y) else 1, chunk):
                trainer._objective.checked(
                    y[np.arange(start, end)], (end - start, *free[1:]), start
                )
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None
        return x, y

    def rows_to_read(self, rows: Array) -> Array:
        return rows

    def step(self, x: Any, y: Any) -> float:
        return self.trainer.step(x, y)

    def complete_accumulation(self) -> None:
        self.trainer._complete_accumulation()

    def shared_verdict(self, diverged: bool) -> bool:
        return diverged

    def _train_on(self, rows: Array) -> None:
        trainer, latest, own = self.trainer, self.trainer._latest, self.rows_to_read(rows)
        self.last_batch = None  # lets it go before the next is read
        self.last_batch = (self.x[own], self.y[own]) if len(own) else (own, own)
        with trainer.model._lock, self.interrupts:
            latest.in_fit, latest.skipped = True, False
            try:
                loss = self.step(*self.last_batch)
            finally:
                latest.in_fit = False
            if not math.isfinite(loss):
                self._diverged(f"the loss is {loss}", trainer.steps + latest.skipped)
            if latest.skipped:
                self._diverged("the gradients overflow or are NaN", trainer.steps + 1)
            trainer._position.rows_done += len(rows)
            trainer._position.loss_sum += loss * trainer._loss_weight(len(rows))

    def run(self, epochs: int) -> dict[str, list[float]]:
        trainer, epochs = self.trainer, checks.integer("epochs", epochs, 0)
        history: dict[str, list[float]] = {"loss": []}
        last = trainer.epoch + epochs
        if epochs:
            self._check_schedule(epochs)
            trainer._classes = self.classes
        with self.interrupts.watched():
            while trainer.epoch < last:
                metrics = self._epoch(f"epoch {trainer.epoch + 1}/{last}")
                for name, value in metrics.items():
                    history.setdefault(name, []).append(value)
                if self.callback is not None and asks_to_stop(
                    self.callback(trainer.epoch, metrics)
                ):
                    break
        return history

    def _check_schedule(self, epochs: int) -> None:
        trainer, position = self.trainer, self.trainer._position
        if trainer.schedule is None or trainer.schedule is trainer._warned_schedule:
            return

        def updates_from(row: int) -> int:
            batches = sum(1 for _ in batch_ranges(row, len(self.x), self.batch_size))
            return math.ceil(batches / trainer.accumulate)

        per_epoch = updates_from(0)
        updates = position.updates + updates_from(position.rows_done) + (epochs - 1) * per_epoch
        if advice.check_schedule(trainer.schedule, trainer.epoch + epochs, per_epoch, updates):
            trainer._warned_schedule = trainer.schedule

    def _epoch(self, title: str) -> dict[str, float]:
        trainer, position, rows = self.trainer, self.trainer._position, len(self.x)
        if (position.rows, position.shuffled) != (rows, self.shuffle):  # not the interrupted epoch
            with trainer.model._lock, self.interrupts:
                position.rows, position.shuffled = rows, self.shuffle
                position.rows_done, position.loss_sum = 0, 0.0
        order = np.arange(rows)
        if self.shuffle:
            order = shuffled_rows(self.x, trainer._seed, position.epoch, self.batch_size)
        with progress_report(self.progress, title, rows, position.rows_done) as report:
            for start, end in batch_ranges(position.rows_done, rows, self.batch_size):
                self._train_on(order[start:end])
                report.advance(end - start, position.loss_sum / trainer._loss_weight(end))
            metrics = self._finish_epoch()
            report.finish(metrics)
        return metrics

    def _finish_epoch(self) -> dict[str, float]:
        trainer, position = self.trainer, self.trainer._position
        with trainer.model._lock, self.interrupts:
            self.complete_accumulation()
        self._check_last_update()
        metrics = {"loss": position.loss_sum / trainer._loss_weight(len(self.x))}
        if self.validation:
            scores = trainer.evaluate(*self.validation, batch_size=self.batch_size)
            metrics |= {f"val_{name}": value for name, value in scores.items()}
        with trainer.model._lock, self.interrupts:
            position.epoch += 1
            position.rows_done, position.loss_sum = 0, 0.0
            if self.checkpoint is not None:
                trainer.save(self.checkpoint)
        return metrics

    def _check_last_update(self) -> None:
        """It comes after the last loss, which therefore does not vouch for it."""
        trainer = self.trainer
        arrays = trainer._live_arrays().items()
        broken = next((name for name, array in arrays if not np.isfinite(array).all()), None)
        if broken is None and self.checkpoint is not None and self.last_batch is not None:
            # Weights may be finite and yet too large for any step to follow.
            scores = trainer._scores(*trainer._datasets(*self.last_batch), self.batch_size)
            broken = None if math.isfinite(scores["loss"]) else "the loss after the update"
        if self.shared_verdict(broken is not None):
            self._diverged(f"{broken or 'the state of another rank'} is not finite", trainer.steps)

    def _diverged(self, symptom: str, step: int) -> None:
        raise DivergenceError(
            f"training diverged: {symptom} at step {step}, in epoch {self.trainer.epoch + 1}; "
            "check the data for NaN and outliers, or try a lower learning rate or clip_norm"
        )
