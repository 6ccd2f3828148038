"""The loop over epochs: shuffling, progress, validation, checkpoints and signals."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges, epoch_batches, is_cheap_to_read, shuffled_rows
from .._base.reading import batches_of, gains_by_reading_ahead, is_random, read_rows, reading_for
from .._files.container import PathLike
from .._model.model import lock_of, ports_of
from . import classes, run_warnings
from .autosave import Autosave, first_not_finite
from .early_stopping import Watcher
from .features import Features, frozen_features
from .interrupts import Interrupts, stopping_in_order
from .meaning import note_data
from .progress import Silent, progress_report, say
from .step_reports import Callback as Callback
from .step_reports import StepReports
from .stepping import TrainerFace, stepper_of

TARGET_VALUES_PER_CHECK = 1 << 20


def asks_to_stop(answer: object) -> bool:
    """Tells whether a callback's answer ends training.

    Only True does: a callback may happen to return a loss, or the count from ``file.write``.
    """
    return isinstance(answer, (bool, np.bool_)) and bool(answer)


class DivergenceError(FloatingPointError, ValueError):
    """The loss, the gradients or the weights stopped being finite during ``fit``."""


def _check_labels_move_along(x: Any, y: Any) -> None:
    if is_random(x) and not is_random(y) and hasattr(x, "shape") and hasattr(y, "shape"):
        pixels = x.shape[1:3]
        if tuple(y.shape[1:3]) == pixels and min(pixels) > 1:
            raise ValueError(
                "x is augmented, but y has a target for each pixel, which would stay behind; "
                "wrap y in Augmented too, with the same arguments"
            )


class Fit:
    """Runs one call of ``fit``. Everything that can be checked is checked before the first step."""

    is_alone = True  # rather than one of several ranks, which meet only at agreed points

    def __init__(
        self,
        trainer: TrainerFace,
        x: Any,
        y: Any,
        batch_size: int,
        shuffle: bool,
        validation: tuple[Any, Any] | None,
        checkpoint: PathLike | Autosave | None,
        progress: bool,
        callback: Callback | None,
        patience: int | None = None,
        keep_best: bool = False,
        reports: StepReports | None = None,
    ) -> None:
        self.trainer = trainer
        self.stepper = stepper = stepper_of(trainer)
        self.x, self.y = self._checked_data(x, y, "")
        self.batch_size = checks.integer("batch_size", batch_size, 1, checks.MAX_ELEMENTS)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.progress = checks.flag("progress", progress)
        if validation is not None and not (
            isinstance(validation, (tuple, list)) and len(validation) == 2
        ):
            raise TypeError("validation must be a pair (x, y)")
        self.validation = validation and self._checked_data(*validation, "validation ")
        self.watcher = Watcher(stepper, self.validation, patience, keep_best)
        _check_labels_move_along(self.x, self.y)
        self.classes = classes.of(self.x, self.y)
        if self.validation:
            classes.check_against_training(
                classes.of(*self.validation), self.classes, stepper.model, "validation x"
            )
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (epoch, metrics), not {callback!r}")
        self.callback, self.reports = callback, reports or StepReports()
        if self.reports.validate_every and not self.validation:
            raise ValueError("validate_every needs rows to score; pass validation=(x, y)")
        self.is_stopped = False  # by the step callback
        if checkpoint is not None and not isinstance(checkpoint, Autosave):
            checkpoint = Autosave(trainer, checkpoint, self.progress)
        self.autosave = checkpoint
        self.interrupts = Interrupts()
        self.last_batch: tuple[Any, Any] | None = None
        self.features: Features | None = None
        self.fingerprint: object = None  # of what the features follow from

    def _checked_data(self, x: Any, y: Any, prefix: str) -> tuple[Any, Any]:
        stepper = self.stepper
        x, y = stepper.datasets(x, y, prefix)
        try:
            _, free = ports_of(stepper.model).checked(read_rows(x, np.arange(1)))
            values = sum(map(math.prod, ports_of(stepper.model).output_shapes(free)))
            chunk = max(TARGET_VALUES_PER_CHECK // max(values, 1), 1)
            # Lazy targets are checked as they come: reading them all may take as long as an epoch.
            for start, end in batch_ranges(0, len(y) if is_cheap_to_read(y) else 1, chunk):
                stepper.objective.checked(
                    read_rows(y, np.arange(start, end)), ((end - start) * free[0], *free[1:]), start
                )
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None
        return x, y

    def batch_of(self, rows: Array) -> tuple[Any, Any]:
        return (self.features.x if self.features else self.x)[rows], self.y[rows]

    def step(self, x: Any, y: Any) -> float:
        return self.trainer.step(x, y)

    def complete_accumulation(self) -> None:
        self.stepper.complete_accumulation()

    def shared_verdict(self, diverged: bool) -> bool:
        return diverged

    def shared_loss(self, loss: float) -> float:
        """Returns the validation loss that ``patience`` and ``keep_best`` go by."""
        return loss

    def _read(self, rows: Array) -> tuple[Any, Any]:
        with reading_for((self.stepper.seed, self.stepper.epoch)):
            return self.batch_of(rows)

    def _train_on(self, rows: Array, batch: tuple[Any, Any]) -> float:
        stepper, latest = self.stepper, self.stepper.latest
        step = self.features.stepper.step if self.features else self.step
        with lock_of(stepper.model), self.interrupts:
            latest.in_fit, latest.skipped = True, False
            try:
                loss = step(*batch)
            finally:
                latest.in_fit = False
            if not math.isfinite(loss):
                self._diverged(f"the loss is {loss}", stepper.steps + latest.skipped)
            if latest.skipped:
                self._diverged("the gradients overflow or are NaN", stepper.steps + 1)
            stepper.position.count_rows(len(rows), loss, stepper.latest.weight)
        return loss

    def _report_step(self, loss: float, report: Silent) -> None:
        stepper, reports = self.stepper, self.reports
        metrics = {"loss": loss}
        if not stepper.position.pending_steps:
            metrics["lr"] = stepper.optimizer.lr * stepper.latest.lr_factor
        if reports.validates_at(stepper.steps):
            metrics |= (scores := self._validation_metrics())
            report.note(f"step {stepper.steps}", scores)
        reports.log(stepper.steps, metrics)
        if reports.callback is not None:
            self.is_stopped = asks_to_stop(reports.callback(stepper.steps, metrics))

    def run(self, epochs: int) -> dict[str, list[float]]:
        stepper, epochs = self.stepper, checks.integer("epochs", epochs, 0)
        history: dict[str, list[float]] = {"loss": []}
        last = stepper.epoch + epochs
        if not epochs:
            if self.watcher.goes_on():
                with lock_of(stepper.model):
                    self.watcher.end()
            return history
        self._check_schedule(epochs)
        stepper.classes = self.classes
        note_data(stepper.model, self.x, self.classes)
        with (
            self.reports.logging(stepper.steps),
            self._saving_when_stopped(),
            self.interrupts.watched(),
        ):
            with lock_of(stepper.model), self.interrupts:
                self.watcher.begin()
            if self.watcher.is_out_of_patience:
                run_warnings.warn_of_spent_patience(stepper.epoch)
            while stepper.epoch < last and not (self.watcher.is_out_of_patience or self.is_stopped):
                if not history["loss"] or self._has_stale_features():
                    self._compute_features()
                metrics = self._epoch(f"epoch {stepper.epoch + 1}/{last}")
                if metrics is None:
                    break
                self.reports.log(stepper.steps, {f"epoch/{k}": v for k, v in metrics.items()})
                for name, value in metrics.items():
                    history.setdefault(name, []).append(value)
                if self.callback is not None and asks_to_stop(
                    self.callback(stepper.epoch, metrics)
                ):
                    break
            if self.watcher.is_active:
                self._end_watch()
        return history

    @contextlib.contextmanager
    def _saving_when_stopped(self) -> Iterator[None]:
        if self.autosave:
            self.autosave.begin()
        if not (self.autosave and self.is_alone):
            yield
            return
        with stopping_in_order():
            try:
                yield
            except KeyboardInterrupt:
                self.autosave.on_stop()
                raise

    def _save_if_due(self) -> None:
        if self.autosave and self.is_alone and (self.autosave.is_due or self.is_stopped):
            self._check_last_update()
            self.autosave.save()

    def _compute_features(self) -> None:
        self.features = None
        # Each of several ranks would compute all rows' features. A step callback may change the
        # frozen layers, and checking for that takes longer than a step.
        if type(self).step is Fit.step and self.reports.callback is None:
            x, validation = self.x, self.validation and self.validation[0]
            self.features = frozen_features(
                self.trainer, x, validation, self.batch_size, self.progress
            )
        if self.features and self.callback is not None:
            self.fingerprint = self.features.fingerprint()

    def _has_stale_features(self) -> bool:
        if self.features is None or self.callback is None:
            return False
        return self.features.fingerprint() != self.fingerprint

    def _end_watch(self) -> None:
        stepper, watcher = self.stepper, self.watcher
        with lock_of(stepper.model), self.interrupts:
            watcher.note_settings()
            if watcher.end() and self.autosave:
                self.autosave.after_epoch()
        if self.progress and watcher.is_out_of_patience:
            say(f"stopped after epoch {stepper.epoch}: val_loss no longer falls")
        if self.progress and watcher.keep_best and (best := stepper.record.best_epoch):
            say(f"kept the weights of epoch {best}, whose val_loss was the lowest")

    def _check_schedule(self, epochs: int) -> None:
        stepper, position = self.stepper, self.stepper.position
        if stepper.schedule is None or stepper.schedule is stepper.warned_schedule:
            return

        def updates_from(row: int) -> int:
            batches = sum(1 for _ in batch_ranges(row, len(self.x), self.batch_size))
            return math.ceil(batches / stepper.accumulate)

        per_epoch = updates_from(0)
        updates = position.updates + updates_from(position.rows_done) + (epochs - 1) * per_epoch
        if run_warnings.check_schedule(
            stepper.schedule, stepper.epoch + epochs, per_epoch, updates
        ):
            stepper.warned_schedule = stepper.schedule

    def _epoch(self, title: str) -> dict[str, float] | None:
        """Returns the metrics, or None if the step callback has left the epoch unfinished."""
        stepper, position, rows = self.stepper, self.stepper.position, len(self.x)
        with lock_of(stepper.model), self.interrupts:
            if (position.rows, position.shuffled) != (rows, self.shuffle):  # not an interrupted one
                position.rows, position.shuffled = rows, self.shuffle
                position.rewind()
            ordered_for = (position.rows_done and stepper.record.batch_size) or self.batch_size
            stepper.record = stepper.record._replace(batch_size=ordered_for)
            if self.watcher.is_active:
                self.watcher.note_settings()
        order = np.arange(rows)
        if self.shuffle:
            order = shuffled_rows(self.x, stepper.seed, position.epoch, ordered_for)
        parts = epoch_batches(self.x, order, position.rows_done, self.batch_size)
        ahead = not self.features and gains_by_reading_ahead(self.x, self.y)
        with progress_report(self.progress, title, rows, position.rows_done) as report:
            with batches_of(self._read, parts, ahead) as batches:
                for part, self.last_batch in batches:
                    step_loss = self._train_on(part, self.last_batch)
                    loss = position.loss_sum / stepper.divisor(position.weight_sum)
                    report.advance(len(part), {"loss": loss})
                    if self.reports.is_active:
                        self._report_step(step_loss, report)
                    self._save_if_due()
                    if position.rows_done < rows:
                        if self.is_stopped:
                            return None
                        self.last_batch = None  # lets it go before the next is read
            metrics = self._finish_epoch()
            report.finish(metrics)
        return metrics

    def _validation_scores(self, x: Any, y: Any) -> dict[str, float]:
        if self.features and self.features.validation:
            return self.features.stepper.scores(self.features.validation, y, self.batch_size)
        return self.trainer.evaluate(x, y, batch_size=self.batch_size)

    def _validation_metrics(self) -> dict[str, float]:
        scores = self._validation_scores(*self.validation) if self.validation else {}
        return {f"val_{name}": value for name, value in scores.items()}

    def _finish_epoch(self) -> dict[str, float]:
        stepper, position = self.stepper, self.stepper.position
        with lock_of(stepper.model), self.interrupts:
            self.complete_accumulation()
        self._check_last_update()
        metrics = {"loss": position.loss_sum / stepper.divisor(position.weight_sum)}
        metrics |= self._validation_metrics()
        watched = self.shared_loss(metrics["val_loss"]) if self.watcher.is_active else None
        with lock_of(stepper.model), self.interrupts:
            position.epoch += 1
            position.rewind()
            stepper.record = stepper.record.with_epoch(position.epoch, metrics)
            if watched is not None:
                self.watcher.after_epoch(watched)
            if self.autosave:
                self.autosave.after_epoch()
        return metrics

    def _check_last_update(self) -> None:
        """Refuses to go on after an update that spoilt the state.

        It comes after the last loss, which therefore does not vouch for it.
        """
        stepper, broken = self.stepper, first_not_finite(self.stepper)
        if broken is None and self.autosave and self.last_batch is not None:
            # Weights may be finite and yet too large for any step to follow.
            scorer = self.features.stepper if self.features else stepper
            x, y = scorer.datasets(*self.last_batch)
            scores = scorer.scores(x, y, len(x))
            broken = None if math.isfinite(scores["loss"]) else "the loss after the update"
        if self.shared_verdict(broken is not None):
            self._diverged(f"{broken or 'the state of another rank'} is not finite", stepper.steps)

    def _diverged(self, symptom: str, step: int) -> None:
        raise DivergenceError(
            f"training diverged: {symptom} at step {step}, in epoch {self.stepper.epoch + 1}; "
            "check the data for NaN and outliers, or try a lower learning rate or clip_norm"
        )
