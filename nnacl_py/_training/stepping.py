"""Training steps: forward, loss, backward and update."""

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
from . import classes, run_warnings
from .gradients import GradientPrograms
from .losses import SoftmaxCrossEntropy
from .meaning import note_loss
from .objective import Batch, Losses, Objective
from .optimizers import Adam, _Optimizer
from .position import LatestStep, Position
from .scoring import Scorer


class Stepper:
    """Is the part of a trainer that the loop over epochs, checkpoints and copies build on."""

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
        # Each with what it was made for.
        self._programs: tuple[Any, GradientPrograms] | None = None
        self._kept_driver: tuple[Any, _core.Driver] | None = None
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
        if not name.startswith("_"):
            self._kept_driver = None
        super().__setattr__(name, value)

    @property
    def epoch(self) -> int:
        """Gives the number of finished epochs."""
        return self._position.epoch

    @property
    def steps(self) -> int:
        """Gives the number of batches trained on."""
        return self._position.steps

    def step(self, x: Any, y: Any) -> float:
        """Train on one batch, and return its loss from before the update.

        A step that raises, or whose loss or gradients are not finite, changes only ``model.grads``.
        """
        with self.model._lock:
            objective, flags = self._objective, self.model._network.trainable_flags()
            filled = objective.refilled_plan(x, y, (flags, (self.precision, self.memory_limit)))
            if filled is None:
                batch = self._checked_batch(x, y)
                if batch.free[0] == 0:
                    raise ValueError("x has no rows")
                plan = objective.filled_plan(batch, self.loss_weights, flags)
                filled = plan, objective.weight(batch)
            return self._take_step(flags, filled[0].prepared("step"), objective.value, filled[1])

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """Returns ``"loss"``, and ``"accuracy"`` where the targets are classes, outside training.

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
        """Returns the optimizer's state and the accumulated sums, named as in a checkpoint."""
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
        """Returns what divides a sum of batches' losses or gradients, each times its weight."""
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

    def _take_step(
        self, flags: tuple[bool, ...], gradients: _core.Program, value: Array, weight: float
    ) -> float:
        """Runs the driver's step. ``gradients`` fills them, and writes the loss to ``value``."""
        position, latest = self._position, self._latest
        if self._noted_token is not self._objective.token:
            self._noted_token = self._objective.token
            note_loss(self.model, self.loss)
        if position.pending_steps + 1 >= self.accumulate:
            latest.lr_factor = 1.0 if self.schedule is None else self._scheduled(self.schedule)
        driver, lr = self._driver(flags), self.optimizer.lr
        latest.attempts, latest.skipped, latest.weight = latest.attempts + 1, True, weight
        loss = driver.step(gradients, value, weight, position, latest, lr, latest.lr_factor)
        if latest.skipped and math.isfinite(loss) and not latest.in_fit:
            run_warnings.warn_of_skipped_step()  # nothing else would tell the caller
        return loss

    def _scheduled(self, schedule: Callable[[int], float]) -> float:
        return checks.finite("the schedule's factor", schedule(self._position.updates), 0)

    def _driver(self, flags: tuple[bool, ...]) -> _core.Driver:
        """Returns the driver for the present settings. ``flags`` say which layers are trained."""
        optimizer, network = self.optimizer, self.model._network
        accumulating = self.accumulate > 1 or self._position.pending_steps > 0
        if optimizer._overrides_step:
            self._kept_driver = None
            gradients, update = self._gradient_programs(flags, accumulating), _core.Program()
            update.add_call(lambda: optimizer._scaled_step(self.model, self._latest.lr_factor))
            # It may fail after the sums have changed.
            backup = Backup([*self.model._runner.backup.arrays, *self._sums.values()])
            return self._new_driver(gradients, backup, update)
        key = flags, accumulating, optimizer._program(network.weighted, flags, network.layers)
        if self._kept_driver is None or self._kept_driver[0] != key:
            gradients = self._gradient_programs(flags, accumulating)
            self._kept_driver = key, self._new_driver(gradients, self.model._runner.backup, key[2])
        return self._kept_driver[1]

    def _new_driver(
        self, gradients: GradientPrograms, backup: Backup, update: _core.Program
    ) -> _core.Driver:
        return _core.Driver(
            backup.programs | gradients.programs | {"update": update},
            gradients.dials,
            self.optimizer._rates,
            self.optimizer._largest_norm,
            self.model._counter,
            self.accumulate,
            self.clip_norm,
            self._objective.reduction == "mean",
        )

    def _gradient_programs(self, flags: tuple[bool, ...], accumulating: bool) -> GradientPrograms:
        key = (self.model, flags, accumulating)
        if self._programs is None or self._programs[0] != key:
            grads = self.model.grads
            self._sums = {
                name: self._sums[name] if name in self._sums else allocate(grad.shape)
                for name, grad in grads.items()
                if accumulating
            }
            self._programs = key, GradientPrograms([*grads.values()], [*self._sums.values()])
        return self._programs[1]

    def _update(self) -> None:
        """Updates from the pending steps or, if there are none, from the present gradients."""
        factor = 1.0 if self.schedule is None else self._scheduled(self.schedule)
        self._latest.lr_factor, flags = factor, self.model._network.trainable_flags()
        self._driver(flags).update(self._position, self.optimizer.lr, factor)

    def _complete_accumulation(self) -> None:
        if self._position.pending_steps:
            self._update()
