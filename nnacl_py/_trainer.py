"""Training steps: forward, loss, backward and update."""

import copy
import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _advice, _checks, _classes, _core
from ._arrays import Array, aligned_copy, allocate, real_array
from ._batches import batch_ranges, paired
from ._files.container import PathLike, opened_file, write_file
from ._files.model import describe_model
from ._files.restore import custom_classes, restore_model
from ._files.trainer import describe_trainer, restore_trainer, trainer_arrays
from ._fitting import Callback, Fit, LatestStep, Position
from ._gradients import LARGEST_NORM, GradientPrograms
from ._model import Model
from ._snapshot import LateSteps, Snapshot
from ._step_plan import LossFunction, OwnLossCall, filled_plan
from ._summary import LayerTime, Profile
from .layers import TrainableFunction
from .losses import SoftmaxCrossEntropy, _Loss
from .optimizers import Adam, _Optimizer


class Trainer:
    """Trains a model.

    Parameters
    ----------
    loss : a built-in loss, or any function ``(prediction, target) -> (value, dy)``.
        By default ``SoftmaxCrossEntropy()``.
    optimizer : by default ``Adam()``.
    schedule : gives the factor on ``optimizer.lr`` from the number of updates made so far.
    accumulate : update once in this many steps, as if their batches were one.
    clip_norm : before an update, scale the gradients down to this global norm.
    seed : for shuffling; by default the model's.
    """

    def __init__(
        self,
        model: Model,
        loss: LossFunction | None = None,
        optimizer: _Optimizer | None = None,
        *,
        schedule: Callable[[int], float] | None = None,
        accumulate: int = 1,
        clip_norm: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.model = model
        self.loss = SoftmaxCrossEntropy() if loss is None else loss
        self.optimizer = Adam() if optimizer is None else optimizer
        self.schedule = schedule
        self.accumulate = accumulate
        self.clip_norm = clip_norm
        self._seed = int(model._counter[0]) if seed is None else _checks.seed(seed)
        self._position = Position()
        self._sums: dict[str, Array] = {}  # accumulated gradients
        self._classes: list[str] | None = None  # what the latest fit's labels stood for
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: tuple[Any, GradientPrograms] | None = None
        self._own_loss = OwnLossCall()
        self._latest = LatestStep()
        self._warned_schedule: object = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" and not isinstance(value, Model):
            raise TypeError(f"model must be a Model, not {value!r}")
        if name == "optimizer" and not isinstance(value, _Optimizer):
            raise TypeError(f"optimizer must be an SGD, Adam or AdamW object, not {value!r}")
        takes_function = name == "loss" or (name == "schedule" and value is not None)
        if takes_function and (isinstance(value, type) or not callable(value)):
            raise TypeError(f"{name} must be a {name} object or a function, not {value!r}")
        if name == "accumulate":
            value = _checks.integer(name, value)
        if name == "clip_norm" and value is not None:
            value = _checks.positive(name, value)
        parts = vars(self) | {name: value} if name in ("model", "loss") else {}
        if "model" in parts and "loss" in parts:
            _advice.check_logits(parts["model"], parts["loss"])
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        with self.model._lock:
            kept = {k: v for k, v in vars(self).items() if k not in ("_programs", "_own_loss")}
            return kept | {"_late_steps": LateSteps(self)}  # must come last

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _sums={key: aligned_copy(a) for key, a in state["_sums"].items()})
        self._start_afresh()
        if isinstance(snapshot := vars(self).pop("_late_steps", None), Snapshot):
            snapshot.restore(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trainer":
        twin = memo[id(self)] = object.__new__(type(self))
        with self.model._lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        return f"<Trainer of {self.model!r}, {self.loss!r}, {self.optimizer!r}, epoch {self.epoch}>"

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return self._position.epoch

    @property
    def steps(self) -> int:
        """The number of batches trained on."""
        return self._position.steps

    def step(self, x: Any, y: Any) -> float:
        """Train on one batch, and return its loss from before the update.

        A step that raises, or whose loss or gradients are not finite, changes only ``model.grads``.
        """
        with self.model._lock:
            x, target = self._checked_batch(x, y)
            if len(x) == 0:
                raise ValueError("x has no rows")
            return self._take_step(len(x), functools.partial(self._gradients, x, target))

    def fit(
        self,
        x: Any,
        y: Any,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: tuple[Any, Any] | None = None,
        checkpoint: PathLike | None = None,
        progress: bool = True,
        *,
        callback: Callback | None = None,
    ) -> dict[str, list[float]]:
        """Train for ``epochs`` more epochs; finishing an interrupted one counts.

        ``x`` needs only ``len(x)`` and ``x[indices]``. After each epoch, ``validation``, a pair
        ``(x, y)``, is evaluated, the trainer is saved to ``checkpoint``, and
        ``callback(epoch, metrics)`` may return True to stop. Ctrl-C takes effect between steps. A
        step whose loss or gradients are not finite raises :class:`DivergenceError`.

        Returns ``"loss"``, and ``"val_loss"`` and so on, with one value per epoch.
        """
        return Fit(self, x, y, batch_size, shuffle, validation, checkpoint, progress, callback).run(
            epochs
        )

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """``"loss"``, and ``"accuracy"`` for the cross-entropies, outside training."""
        x, y = paired(x, y)
        _classes.check_against_training(_classes.of(x, y), self._classes, self.model, "x")
        return self._scores(x, y, batch_size)

    def _scores(self, x: Any, y: Any, batch_size: int) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for start, end in batch_ranges(0, len(x), _checks.integer("batch_size", batch_size)):
            rows = np.arange(start, end)
            batch, target = self._checked_batch(x[rows], y[rows], start)
            prediction = self.model.forward(batch)
            totals["loss"] += float(self.loss(prediction, target)[0]) * self._loss_weight(len(rows))
            if (
                isinstance(self.loss, _Loss)
                and (accuracy := self.loss._accuracy(prediction, target)) is not None
            ):
                totals["accuracy"] += accuracy * len(rows)
        return {
            key: total / (self._loss_weight(len(x)) if key == "loss" else len(x))
            for key, total in totals.items()
        }

    def profile(self, x: Any, y: Any, repeats: int = 10) -> Profile:
        """Time each layer's part in a step on this batch. Trains a copy, so nothing changes."""
        repeats = _checks.integer("repeats", repeats)
        twin = copy.deepcopy(self)
        twin.step(x, y)
        samples: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0] * repeats)
        flops: dict[str, int] = defaultdict(int)
        for repeat in range(repeats):
            plan = filled_plan(twin.model, twin.loss, twin._own_loss, *twin._checked_batch(x, y))
            for step, seconds in plan.timed("forward"):
                samples[step.label, step.backward][repeat] += seconds
                flops[step.label] += step.flops
            start = time.perf_counter()
            twin._update(rows=0)
            samples["(optimizer)", 1][repeat] = time.perf_counter() - start
        names = dict.fromkeys(name for name, _ in samples)
        return Profile(
            tuple(
                LayerTime(
                    name,
                    float(np.median(samples[name, 0])),
                    float(np.median(samples[name, 1])),
                    flops[name] // repeats,
                )
                for name in names
            )
        )

    def save(self, path: PathLike) -> None:
        """Write all that an exact resume needs to one safetensors file, atomically."""
        with self.model._lock:
            write_file(path, self._description(), self._live_arrays())

    @classmethod
    def load(
        cls, path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()
    ) -> "Trainer":
        """Read what :meth:`save` wrote. ``custom_layers`` are the classes of your own layers."""
        custom = custom_classes(custom_layers)
        with opened_file(path) as file:
            return restore_trainer(cls, file, restore_model(file, custom))

    def _live_arrays(self) -> dict[str, Array]:
        return self.model._live_arrays() | trainer_arrays(self)

    def _description(self) -> dict[str, Any]:
        return {"model": describe_model(self.model), "trainer": describe_trainer(self)}

    def _loss_weight(self, rows: int) -> int:
        """What a batch's loss and gradients weigh when batches are combined."""
        return 1 if getattr(self.loss, "reduction", "mean") == "sum" else rows

    def _checked_target(self, y: Any, rows: int, first_row: int = 0) -> Array:
        if isinstance(self.loss, _Loss):
            return self.loss._checked_target(y, (rows, *self.model.output_shape), first_row)
        return real_array("y", y)

    def _checked_batch(self, x: Any, y: Any, first_row: int = 0) -> tuple[Array, Array]:
        batch = self.model._checked_batch(x)
        return batch, self._checked_target(y, len(batch), first_row)

    def _gradients(self, x: Array, target: Array, *then: _core.Program) -> float:
        plan = filled_plan(self.model, self.loss, self._own_loss, x, target)
        self.model._counter[1] += 1
        plan.run("forward", *then)
        return float(plan.ports["value"])

    def _take_step(self, rows: int, compute: Callable[..., float]) -> float:
        """All or nothing. ``compute(*then)`` fills the gradients and returns the loss.

        If that is finite it runs the programs ``then``, in one call so that no signal parts them.
        """
        position, model, programs = self._position, self.model, self._gradient_programs()
        weight, pending = self._loss_weight(rows), position.pending_steps
        accumulates, updates = self.accumulate > 1 or pending > 0, pending + 1 >= self.accumulate
        then = [programs.norm.measure, programs.norm.check(self._largest_norm(weight))]
        if accumulates:
            then.append(programs.accumulate.program(weight, pending > 0))
        if updates:
            then += self._update_programs(position.pending_rows + rows if accumulates else 0)
        override_is_due = updates and self.optimizer._overrides_step

        # What changes before the step's fate is known.
        exposed = [model._counter, *[a for layer in model._weighted for a in layer._state.values()]]
        if override_is_due:
            exposed += self._sums.values()
        originals = [array.copy() for array in exposed]
        latest = self._latest
        latest.attempts, latest.skipped = latest.attempts + 1, True
        try:
            loss = compute(*then)
            if override_is_due and programs.norm.passed:
                self.optimizer._scaled_step(model, latest.lr_factor)
                override_is_due = False
        finally:
            if programs.norm.passed and not override_is_due:
                position.count_step(rows, updates)
                latest.skipped = False
            else:
                for array, original in zip(exposed, originals):
                    array[...] = original
        if latest.skipped and math.isfinite(loss) and not latest.in_fit:
            _advice.warn_of_skipped_step()  # nothing else would tell the caller
        return loss

    def _largest_norm(self, weight: int) -> float:
        """Of a step's gradients, so that neither their sums nor the optimizer's state overflow."""
        largest = self.optimizer._largest_norm
        if self.clip_norm is not None and self.clip_norm <= largest:
            largest = LARGEST_NORM
        if self.accumulate > 1:
            largest = min(largest, LARGEST_NORM / weight) / self.accumulate
        return largest

    def _gradient_programs(self) -> GradientPrograms:
        accumulating = self.accumulate > 1 or self._position.pending_steps > 0
        key = (self.model, self.model._trainable_flags(), accumulating)
        if self._programs is None or self._programs[0] != key:
            grads = self.model.grads
            self._sums = {
                name: self._sums[name] if name in self._sums else allocate(grad.shape)
                for name, grad in grads.items()
                if accumulating
            }
            self._programs = key, GradientPrograms(list(grads.values()), list(self._sums.values()))
        return self._programs[1]

    def _update_programs(self, rows: int) -> list[_core.Program]:
        """From the sums over ``rows`` rows or, for none, from gradients that have been measured.

        An optimizer's overridden ``step`` is left to the caller.
        """
        factor = 1.0
        if self.schedule is not None:
            factor = _checks.finite(
                "the schedule's factor", self.schedule(self._position.updates), 0
            )
        self._latest.lr_factor = factor
        programs = []
        if rows:
            programs.append(self._gradient_programs().release.program(1 / self._loss_weight(rows)))
        if self.clip_norm is not None:
            norm = self._gradient_programs().norm
            programs += [norm.measure] * bool(rows) + [norm.clip(self.clip_norm)]
        if not self.optimizer._overrides_step:
            programs.append(self.optimizer._program(self.model._weighted, factor))
        return programs

    def _update(self, rows: int) -> None:
        self._gradient_programs().norm.measure.run(*self._update_programs(rows))
        if self.optimizer._overrides_step:
            self.optimizer._scaled_step(self.model, self._latest.lr_factor)

    def _complete_accumulation(self) -> None:
        if self._position.pending_steps:
            self._update(self._position.pending_rows)
            self._position.count_update()
