"""Training steps: forward, loss, backward and update."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, allocate
from .._base.backup import Backup
from .._base.batches import batch_ranges, dataset
from .._compiler.plan import Execution
from .._compiler.precision import checked_precision
from .._files.container import PathLike
from .._model.describing import Description
from .._model.model import Model
from . import advice, classes
from .gradients import LARGEST_NORM, GradientPrograms
from .losses import SoftmaxCrossEntropy
from .meaning import note_loss
from .objective import Batch, Losses, Objective
from .optimizers import Adam, _Optimizer
from .position import LatestStep, Position
from .scoring import Scorer


class Stepper:
    """The part of a trainer that the loop over epochs, checkpoints and copies build on."""

    def __init__(
        self,
        model: Model,
        loss: Losses | None = None,
        optimizer: _Optimizer | None = None,
        *,
        schedule: Callable[[int], float] | None = None,
        accumulate: int = 1,
        clip_norm: float | None = None,
        seed: int | None = None,
        loss_weights: Sequence[float] | Mapping[str, float] | None = None,
        precision: str = "float32",
        memory_limit: int | None = None,
    ) -> None:
        self.precision, self.memory_limit = precision, memory_limit
        self.model = model
        self.loss = SoftmaxCrossEntropy() if loss is None else loss
        self.loss_weights = loss_weights
        self.optimizer = Adam() if optimizer is None else optimizer
        self.schedule = schedule
        self.accumulate = accumulate
        self.clip_norm = clip_norm
        self._seed = int(model._counter[0]) if seed is None else checks.seed(seed)
        self._position = Position()
        self._sums: dict[str, Array] = {}  # accumulated gradients
        self._classes: list[str] | None = None  # what the latest fit's labels stood for
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: tuple[Any, GradientPrograms] | None = None
        self._latest = LatestStep()
        self._warned_schedule: object = None
        self._noted_token: object = None  # of the objective that the model's meaning knows

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" and not isinstance(value, Model):
            raise TypeError(f"model must be a Model, not {value!r}")
        if name == "optimizer" and not isinstance(value, _Optimizer):
            raise TypeError(f"optimizer must be an SGD, Adam or AdamW object, not {value!r}")
        is_schedule = name == "schedule" and value is not None
        if is_schedule and (isinstance(value, type) or not callable(value)):
            raise TypeError(f"schedule must be a schedule object or a function, not {value!r}")
        if name == "loss_weights":
            self._objective.checked_weights(value)
        if name == "precision":
            value = checked_precision(value)
        if name == "memory_limit" and value is not None:
            value = int(checks.positive(name, value))
        if name == "accumulate":
            value = checks.integer(name, value)
        if name == "clip_norm" and value is not None:
            value = checks.positive(name, value)
        parts = vars(self) | {name: value} if name in ("model", "loss") else {}
        if "model" in parts and "loss" in parts:
            self._objective: Objective = Objective(parts["model"], parts["loss"])
            self._objective.warn_of_squashed_logits()
        super().__setattr__(name, value)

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
            batch = self._checked_batch(x, y)
            if batch.free[0] == 0:
                raise ValueError("x has no rows")
            compute = functools.partial(self._objective.run, batch, self.loss_weights)
            return self._take_step(self._objective.weight(batch), compute)

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """``"loss"``, and ``"accuracy"`` where the targets are classes, outside training.

        Where several outputs have one, they are ``"accuracy_0"`` or ``"accuracy_<key>"``.
        """
        x, y = self._datasets(x, y)
        classes.check_against_training(classes.of(x, y), self._classes, self.model, "x")
        return self._scores(x, y, batch_size)

    def _scores(self, x: Any, y: Any, batch_size: int) -> dict[str, float]:
        scorer = Scorer(self.model, self._objective)
        for start, end in batch_ranges(0, len(x), checks.integer("batch_size", batch_size)):
            rows = np.arange(start, end)
            scorer.add(self._checked_batch(x[rows], y[rows], start), start)
        return scorer.means(self.loss_weights)

    def save(self, path: PathLike) -> None:
        raise NotImplementedError

    def _described(self) -> Description:
        raise NotImplementedError

    def _own_arrays(self) -> dict[str, Array]:
        """By their names in a checkpoint."""
        arrays = {
            f"optimizer/{name}/{key}": array
            for key, parameter in self.model._network.parameters(frozen=True).items()
            for name, array in self.optimizer._state.get(parameter, {}).items()
        }
        if self._position.pending_steps:
            arrays |= {f"accumulated/{key}": array for key, array in self._sums.items()}
        return arrays

    def _live_arrays(self) -> dict[str, Array]:
        return self.model._network.live_arrays() | self._own_arrays()

    def _divisor(self, weights: float) -> float:
        """Of a sum of batches' losses or gradients, each times its weight."""
        return weights if weights and self._objective.reduction == "mean" else 1

    def _datasets(self, x: Any, y: Any, prefix: str = "") -> tuple[Any, Any]:
        x = dataset(f"{prefix}x", x, self.model._ports.inputs)
        y = dataset(f"{prefix}y", y, self._objective.structure_of(y), len(x))
        if len(x) != len(y):
            raise ValueError(f"{prefix}x has {len(x)} rows but {prefix}y has {len(y)}")
        if len(x) == 0:
            raise ValueError(f"{prefix}x has no rows")
        return x, y

    def _checked_batch(self, x: Any, y: Any, first_row: int = 0) -> Batch:
        xs, free = self.model._ports.checked(x)
        execution = Execution(self.precision, self.memory_limit)
        return Batch(xs, free, self._objective.checked(y, free, first_row), execution)

    def _take_step(self, weight: float, compute: Callable[..., float]) -> float:
        """All or nothing. ``compute(flags, then)`` fills the gradients and returns the loss.

        If that is finite it runs the programs ``then``, in one call so that no signal parts them.
        """
        position, model = self._position, self.model
        if self._noted_token is not self._objective.token:
            self._noted_token = self._objective.token
            note_loss(model, self.loss)
        programs, pending = self._gradient_programs(), position.pending_steps
        accumulates, updates = self.accumulate > 1 or pending > 0, pending + 1 >= self.accumulate
        norm = programs.norm
        then = [norm.measure, norm.check(self._largest_norm(weight))]
        if accumulates:
            then.append(programs.accumulate.program(weight, pending > 0))
        override_is_due = updates and self.optimizer._overrides_step
        if updates:
            summed = position.pending_rows + weight if accumulates else None
            then += self._update_programs(programs, summed, override_is_due)

        # What changes before the step's fate is known.
        backup = model._runner.backup
        if override_is_due:
            backup = Backup([*backup.arrays, *self._sums.values()])
        backup.take()
        latest = self._latest
        latest.attempts, latest.skipped, latest.weight = latest.attempts + 1, True, weight
        try:
            loss = compute(programs.flags, then)
            if override_is_due and norm.passed:
                self.optimizer._scaled_step(model, latest.lr_factor)
                override_is_due = False
        finally:
            if norm.passed and not override_is_due:
                position.count_step(weight, updates)
                latest.skipped = False
            else:
                backup.restore()
        if latest.skipped and math.isfinite(loss) and not latest.in_fit:
            advice.warn_of_skipped_step()  # nothing else would tell the caller
        return loss

    def _largest_norm(self, weight: float) -> float:
        """Of a step's gradients, so that neither their sums nor the optimizer's state overflow."""
        largest = self.optimizer._largest_norm
        if self.clip_norm is not None and self.clip_norm <= largest:
            largest = LARGEST_NORM
        if self.accumulate > 1:
            largest = min(largest, LARGEST_NORM / max(weight, 1)) / self.accumulate
        return largest

    def _gradient_programs(self) -> GradientPrograms:
        accumulating = self.accumulate > 1 or self._position.pending_steps > 0
        key = (self.model, self.model._network.trainable_flags(), accumulating)
        if self._programs is None or self._programs[0] != key:
            grads = self.model.grads
            self._sums = {
                name: self._sums[name] if name in self._sums else allocate(grad.shape)
                for name, grad in grads.items()
                if accumulating
            }
            self._programs = (
                key,
                GradientPrograms(key[1], list(grads.values()), list(self._sums.values())),
            )
        return self._programs[1]

    def _update_programs(
        self, gradients: GradientPrograms, weights: float | None, overridden: bool
    ) -> list[_core.Program]:
        """From the sums of batches with these weights or, for None, from measured gradients.

        An optimizer's overridden ``step`` is left to the caller.
        """
        factor = 1.0
        if self.schedule is not None:
            factor = checks.finite(
                "the schedule's factor", self.schedule(self._position.updates), 0
            )
        self._latest.lr_factor = factor
        programs = []
        if is_summed := weights is not None:
            programs.append(gradients.release.program(1 / self._divisor(weights or 0)))
        if self.clip_norm is not None:
            norm = gradients.norm
            programs += [norm.measure] * is_summed + [norm.clip(self.clip_norm)]
        if not overridden:
            layers, named = self.model._network.weighted, self.model._network.layers
            programs.append(self.optimizer._program(layers, gradients.flags, factor, named))
        return programs

    def _update(self, weights: float | None = None) -> None:
        gradients, overridden = self._gradient_programs(), self.optimizer._overrides_step
        gradients.norm.measure.run(*self._update_programs(gradients, weights, overridden))
        if overridden:
            self.optimizer._scaled_step(self.model, self._latest.lr_factor)

    def _complete_accumulation(self) -> None:
        if self._position.pending_steps:
            self._update(self._position.pending_rows)
            self._position.count_update()
