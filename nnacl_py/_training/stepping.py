"""Training steps: forward, loss, backward and update."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, aligned_copy, allocate
from .._base.backup import Backup
from .._base.batches import batch_ranges, dataset
from .._base.reading import reading_for
from .._compiler.plan import Execution
from .._compiler.precision import checked_precision
from .._files.container import PathLike
from .._model.model import Model, network_of, ports_of, runner_of
from . import run_warnings
from .fit_record import Record
from .gradients import GradientPrograms
from .meaning import note_loss
from .objective import Batch, Losses, Objective
from .optimizers import _Optimizer
from .position import LatestStep, Position
from .scoring import Scorer


class Stepper:
    """Is what lies behind a ``Trainer``: its settings, its progress and its step.

    The trainer assigns the settings, each of which is checked then.
    """

    model: Model
    loss: Losses
    loss_weights: Sequence[float] | Mapping[str, float] | None
    optimizer: _Optimizer
    schedule: Callable[[int], float] | None
    accumulate: int
    clip_norm: float | None
    precision: str
    memory_limit: int | None

    def __init__(self) -> None:
        self.seed = 0  # for shuffling and augmentation
        self.position = Position()
        self.sums: dict[str, Array] = {}  # accumulated gradients
        self.classes: list[str] | None = None  # what the latest fit's labels stood for
        self.record = Record()
        self.own_files = frozenset[object]()  # the stamps of those it was saved to or read from
        self._start_afresh()

    def _start_afresh(self) -> None:
        # Each with what it was made for.
        self._programs: tuple[Any, GradientPrograms] | None = None
        self._kept_driver: tuple[Any, _core.Driver] | None = None
        self.latest = LatestStep()
        self.warned_schedule: object = None
        self._noted_token: object = None  # of the objective that the model's meaning knows

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_programs", "_kept_driver", "objective")
        return {key: value for key, value in vars(self).items() if key not in remade}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sums={key: aligned_copy(a) for key, a in state["sums"].items()})
        self._start_afresh()
        self.objective = Objective(self.model, self.loss)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" and not isinstance(value, Model):
            raise TypeError(f"model must be a Model, not {value!r}")
        if name == "optimizer" and not isinstance(value, _Optimizer):
            raise TypeError(f"optimizer must be an SGD, Adam or AdamW object, not {value!r}")
        is_schedule = name == "schedule" and value is not None
        if is_schedule and (isinstance(value, type) or not callable(value)):
            raise TypeError(f"schedule must be a schedule object or a function, not {value!r}")
        if name == "loss_weights":
            self.objective.checked_weights(value)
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
            self.objective = Objective(parts["model"], parts["loss"])
        if name in Stepper.__annotations__:  # a setting
            self._kept_driver = None
        super().__setattr__(name, value)

    @property
    def epoch(self) -> int:
        return self.position.epoch

    @property
    def steps(self) -> int:
        return self.position.steps

    def step(self, x: Any, y: Any) -> float:
        runner = runner_of(self.model)
        with runner.lock:
            objective, flags = self.objective, runner.network.trainable_flags()
            filled = objective.refilled_plan(x, y, (flags, (self.precision, self.memory_limit)))
            if filled is None:
                batch = self.checked_batch(x, y)
                if batch.free[0] == 0:
                    raise ValueError("x has no rows")
                plan = objective.filled_plan(batch, self.loss_weights, flags)
                filled = plan, objective.weight(batch)
            return self.take_step(flags, filled[0].prepared("step"), objective.value, filled[1])

    def scores(self, x: Any, y: Any, batch_size: int) -> dict[str, float]:
        scorer = Scorer(self.model, self.objective)
        with reading_for("inference"):
            for start, end in batch_ranges(0, len(x), checks.integer("batch_size", batch_size)):
                rows = np.arange(start, end)
                scorer.add(self.checked_batch(x[rows], y[rows], start), start)
        return scorer.means(self.loss_weights)

    def own_arrays(self) -> dict[str, Array]:
        """Returns the optimizer's state and the accumulated sums, named as in a checkpoint."""
        arrays = {
            f"optimizer/{name}/{key}": array
            for key, parameter in network_of(self.model).parameters(frozen=True).items()
            for name, array in self.optimizer.parameter_states.get(parameter, {}).items()
        }
        if self.position.pending_steps:
            arrays |= {f"accumulated/{key}": array for key, array in self.sums.items()}
        return arrays

    def live_arrays(self) -> dict[str, Array]:
        return network_of(self.model).live_arrays() | self.own_arrays()

    def divisor(self, weights: float) -> float:
        """Returns what divides a sum of batches' losses or gradients, each times its weight."""
        return weights if weights and self.objective.reduction == "mean" else 1

    def datasets(self, x: Any, y: Any, prefix: str = "") -> tuple[Any, Any]:
        x = dataset(f"{prefix}x", x, ports_of(self.model).inputs)
        y = dataset(f"{prefix}y", y, self.objective.structure_of(y), len(x))
        if len(x) != len(y):
            raise ValueError(f"{prefix}x has {len(x)} rows but {prefix}y has {len(y)}")
        if len(x) == 0:
            raise ValueError(f"{prefix}x has no rows")
        return x, y

    def checked_batch(self, x: Any, y: Any, first_row: int = 0) -> Batch:
        xs, free = ports_of(self.model).checked(x)
        execution = Execution(self.precision, self.memory_limit)
        return Batch(xs, free, self.objective.checked(y, free, first_row), execution)

    def take_step(
        self, flags: tuple[bool, ...], gradients: _core.Program, value: Array, weight: float
    ) -> float:
        """Runs the driver's step. ``gradients`` fills them, and writes the loss to ``value``."""
        position, latest = self.position, self.latest
        if self._noted_token is not self.objective.token:
            self._noted_token = self.objective.token
            note_loss(self.model, self.loss)
        if position.pending_steps + 1 >= self.accumulate:
            latest.lr_factor = 1.0 if self.schedule is None else self._scheduled(self.schedule)
        driver, lr = self.driver(flags), self.optimizer.lr
        latest.attempts, latest.skipped, latest.weight = latest.attempts + 1, True, weight
        loss = driver.step(gradients, value, weight, position, latest, lr, latest.lr_factor)
        if latest.skipped and math.isfinite(loss) and not latest.in_fit:
            run_warnings.warn_of_skipped_step()  # nothing else would tell the caller
        return loss

    def _scheduled(self, schedule: Callable[[int], float]) -> float:
        return checks.finite("the schedule's factor", schedule(self.position.updates), 0)

    def driver(self, flags: tuple[bool, ...]) -> _core.Driver:
        """Returns the driver for the present settings. ``flags`` say which layers are trained."""
        optimizer, runner = self.optimizer, runner_of(self.model)
        network = runner.network
        accumulating = self.accumulate > 1 or self.position.pending_steps > 0
        if optimizer.overrides_step:
            self._kept_driver = None
            gradients, update = self._gradient_programs(flags, accumulating), _core.Program()
            update.add_call(lambda: optimizer.scaled_step(self.model, self.latest.lr_factor))
            # It may fail after the sums have changed.
            backup = Backup([*runner.backup.arrays, *self.sums.values()])
            return self._new_driver(gradients, backup, update)
        key = flags, accumulating, optimizer.update_program(network.weighted, flags, network.layers)
        if self._kept_driver is None or self._kept_driver[0] != key:
            gradients = self._gradient_programs(flags, accumulating)
            self._kept_driver = key, self._new_driver(gradients, runner.backup, key[2])
        return self._kept_driver[1]

    def _new_driver(
        self, gradients: GradientPrograms, backup: Backup, update: _core.Program
    ) -> _core.Driver:
        return _core.Driver(
            backup.programs | gradients.programs | {"update": update},
            gradients.dials,
            self.optimizer.group_rates,
            self.optimizer.largest_norm,
            runner_of(self.model).counter,
            self.accumulate,
            self.clip_norm,
            self.objective.reduction == "mean",
        )

    def _gradient_programs(self, flags: tuple[bool, ...], accumulating: bool) -> GradientPrograms:
        key = (self.model, flags, accumulating)
        if self._programs is None or self._programs[0] != key:
            grads = self.model.grads
            self.sums = {
                name: self.sums[name] if name in self.sums else allocate(grad.shape)
                for name, grad in grads.items()
                if accumulating
            }
            self._programs = key, GradientPrograms([*grads.values()], [*self.sums.values()])
        return self._programs[1]

    def update(self) -> None:
        """Updates from the pending steps or, if there are none, from the present gradients."""
        factor = 1.0 if self.schedule is None else self._scheduled(self.schedule)
        self.latest.lr_factor, flags = factor, network_of(self.model).trainable_flags()
        self.driver(flags).update(self.position, self.optimizer.lr, factor)

    def complete_accumulation(self) -> None:
        if self.position.pending_steps:
            self.update()


class TrainerFace(Protocol):
    """Is what ``fit`` calls on a ``Trainer`` itself, since a user's subclass may override it."""

    @property
    def _stepper(self) -> Stepper: ...

    def step(self, x: Any, y: Any) -> float: ...

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]: ...

    def save(self, path: PathLike) -> None: ...


def stepper_of(trainer: TrainerFace) -> Stepper:
    """Returns what is behind a trainer's face. The package's other modules go by this."""
    return trainer._stepper  # noqa: SLF001
