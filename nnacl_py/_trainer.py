"""Training steps: forward, loss, backward and update."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _checks, _core
from ._arrays import Array, aligned_copy, allocate, check_shape, real_array
from ._batches import batch_ranges, paired
from ._engine.plan import Plan, Ports
from ._engine.tape import Buffer, Slot, Tape
from ._files.container import PathLike, opened_file, write_file
from ._files.model import describe_model
from ._files.restore import custom_classes, restore_model
from ._files.trainer import describe_trainer, restore_trainer, trainer_arrays
from ._fitting import Callback, Fit, Position
from ._gradients import GradientPrograms
from ._model import Model
from ._summary import LayerTime, Profile
from .layers import TrainableFunction
from .losses import SoftmaxCrossEntropy, _Loss
from .optimizers import Adam, _Optimizer

LossFunction = Callable[[Array, Array], tuple[float, Any]]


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
        self._programs: tuple[Any, GradientPrograms] | None = None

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
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _sums={key: aligned_copy(a) for key, a in state["_sums"].items()})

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
        """Train on one batch, and return its loss from before the update."""
        with self.model._lock:
            x, target = self._checked_batch(x, y)
            if len(x) == 0:
                raise ValueError("x has no rows")
            if self.accumulate > 1 or self.clip_norm is not None or self._position.pending_steps:
                value = self._gradients(x, target)
                self._use_gradients(len(x))
                return value
            value = self._gradients(x, target, self._update_program())
            self._position.steps += 1
            self._position.updates += 1
            return value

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
        loss that is not finite raises :class:`DivergenceError`.

        Returns ``"loss"``, and ``"val_loss"`` and so on, with one value per epoch.
        """
        return Fit(self, x, y, batch_size, shuffle, validation, checkpoint, progress, callback).run(
            epochs
        )

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """``"loss"``, and ``"accuracy"`` for the cross-entropies, outside training."""
        x, y = paired(x, y)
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
            plan = twin._filled_plan(*twin._checked_batch(x, y))
            for step, seconds in plan.timed("forward"):
                samples[step.label, step.backward][repeat] += seconds
                flops[step.label] += step.flops
            samples["(optimizer)", 1][repeat] = twin._update_program().timed().sum()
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
            write_file(path, self._description(), self.model._live_arrays() | trainer_arrays(self))

    @classmethod
    def load(
        cls, path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()
    ) -> "Trainer":
        """Read what :meth:`save` wrote. ``custom_layers`` are the classes of your own layers."""
        custom = custom_classes(custom_layers)
        with opened_file(path) as file:
            return restore_trainer(cls, file, restore_model(file, custom))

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

    def _filled_plan(self, x: Array, target: Array) -> Plan:
        loss, labels = self.loss, target.dtype == np.uint32
        shape = (len(x), *self.model.output_shape)
        builtin = isinstance(loss, _Loss)

        def record(tape: Tape) -> Ports:
            targets = Slot(target.shape if builtin else (0,))
            recorded, ports = self.model._record_forward(
                tape, len(x), training=True, also_filled=[targets]
            )
            tape.label = "(loss)"
            value, dy = (loss._record if isinstance(loss, _Loss) else self._record_own_loss)(
                tape, recorded.output, targets, shape, labels
            )
            recorded.record_backward(dy, [False])
            tape.keep(value)
            return ports | {"target": (targets, (targets.size,)), "value": (value, ())}

        plan = self.model._plan(
            ("step", len(x), labels, loss if builtin else self, self.model._trainable_flags()),
            record,
        )
        plan.ports["x"][...] = x
        if builtin:
            plan.ports["target"][...] = target.reshape(-1).view(np.float32)
        else:
            self._own_target = target
        return plan

    def _record_own_loss(
        self, tape: Tape, prediction: Buffer, target: Buffer, shape: _checks.Shape, labels: bool
    ) -> tuple[Slot, Slot]:
        def call(prediction: Array, value: Array, dy: Array) -> None:
            value[0], gradient = self.loss(
                prediction.reshape(shape).copy(), vars(self).pop("_own_target")
            )
            check_shape(
                "the loss's gradient",
                gradient := real_array("the loss's gradient", gradient),
                shape,
            )
            dy[...] = gradient.reshape(-1)

        results = Slot(()), Slot(shape)
        tape.call(call, [prediction, *results])
        return results

    def _gradients(self, x: Array, target: Array, *then: _core.Program) -> float:
        plan = self._filled_plan(x, target)
        self.model._counter[1] += 1
        plan.run("forward", *then)
        return float(plan.ports["value"])

    def _update_program(self) -> _core.Program:
        factor = (
            1.0
            if self.schedule is None
            else _checks.finite("the schedule's factor", self.schedule(self._position.updates), 0)
        )
        return self.optimizer._program(self.model._weighted, factor)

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

    def _use_gradients(self, rows: int) -> None:
        """Accumulate the model's gradients, and update if it is time to."""
        position = self._position
        if self.accumulate > 1 or position.pending_steps:
            self._gradient_programs().accumulate(
                self._loss_weight(rows), position.pending_steps > 0
            )
            position.pending_steps += 1
            position.pending_rows += rows
        position.steps += 1
        if not 0 < position.pending_steps < self.accumulate:
            self._update()

    def _update(self) -> None:
        position, update = self._position, self._update_program()
        if position.pending_steps:
            self._gradient_programs().release(1 / self._loss_weight(position.pending_rows))
        if self.clip_norm is not None:
            self._gradient_programs().clip(self.clip_norm)
        update.run()
        position.pending_steps = position.pending_rows = 0
        position.updates += 1
