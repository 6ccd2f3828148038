"""The trainer: steps, and around them fitting, profiles, copies and files."""

import copy
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from .._base import checks
from .._files.container import PathLike, checked_path, opened_file, write_file
from .._files.earlier_runs import file_stamp
from .._model.model import Model, lock_of, runner_of
from .._model.restoring import custom_classes
from ..layers import TrainableFunction
from . import classes as numbering
from .answer_counting import report
from .checkpoint import describe_trainer, restore_trainer
from .class_report import Report
from .exporting.writing import export
from .features import spared_by_features
from .fitting import Callback, Fit
from .losses import SoftmaxCrossEntropy
from .objective import Losses
from .optimizers import Adam, _Optimizer
from .profile import LayerTime, Profile
from .snapshot import LateSteps, Snapshot
from .step_reports import StepReports
from .stepping import Stepper, stepper_of

_Value = TypeVar("_Value")


class _Setting(Generic[_Value]):
    """Is an attribute of a trainer that its stepper checks and holds."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, trainer: "Trainer", owner: type | None = None) -> _Value:
        return self if trainer is None else getattr(stepper_of(trainer), self._name)

    def __set__(self, trainer: "Trainer", value: _Value) -> None:
        setattr(stepper_of(trainer), self._name, value)


class Trainer:
    """Trains a model.

    Parameters
    ----------
    loss : a built-in loss, a ``GraphLoss``, or a function ``(prediction, target) -> (value, dy)``.
        By default ``SoftmaxCrossEntropy()``. With several outputs, a list or dict has a loss or
        None for each; one built-in loss serves each; and a loss of your own gets them all.
    loss_weights : for each output that has its own loss, that loss's factor in the sum.
    optimizer : by default ``Adam()``.
    schedule : gives the factor on ``optimizer.lr`` from the number of updates made so far.
    accumulate : update once in this many steps, as if their batches were one.
    clip_norm : before an update, scale the gradients down to this global norm.
    seed : for shuffling and augmentation; by default the model's.
    precision : ``"int16"``, ``"int8"`` and ``"bfloat16"`` round the operands of matrix products;
        weights stay float32. ``"auto"`` is int16 where that is faster.
    memory_limit : in bytes, for a step's activations. To stay within it, some are recomputed.

    >>> trainer = Trainer(model, optimizer=AdamW(3e-3))
    >>> trainer.fit(x, y, epochs=20, validation=(x_test, y_test), patience=3, keep_best=True)
    >>> print(trainer.report(x_test, y_test))
    """

    model = _Setting[Model]()
    loss = _Setting[Losses]()
    loss_weights = _Setting[Sequence[float] | Mapping[str, float] | None]()
    optimizer = _Setting[_Optimizer]()
    schedule = _Setting[Callable[[int], float] | None]()
    accumulate = _Setting[int]()
    clip_norm = _Setting[float | None]()
    precision = _Setting[str]()
    memory_limit = _Setting[int | None]()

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
        self._stepper.seed = int(runner_of(model).counter[0]) if seed is None else checks.seed(seed)

    @functools.cached_property
    def _stepper(self) -> Stepper:
        return Stepper()  # on first use: a subclass may assign a setting before __init__ runs

    def __getstate__(self) -> dict[str, Any]:
        with lock_of(self.model):
            stepper = self._stepper
            late_steps = {"_late_steps": LateSteps(stepper)}  # must come last
            return vars(self) | {"_stepper": stepper.__getstate__()} | late_steps

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stepper=Stepper())
        self._stepper.__setstate__(state["_stepper"])
        if isinstance(snapshot := vars(self).pop("_late_steps", None), Snapshot):
            snapshot.restore(self._stepper)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trainer":
        twin = memo[id(self)] = object.__new__(type(self))
        with lock_of(self.model):
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        return f"<Trainer of {self.model!r}, {self.loss!r}, {self.optimizer!r}, epoch {self.epoch}>"

    @property
    def epoch(self) -> int:
        """Gives the number of finished epochs."""
        return self._stepper.position.epoch

    @property
    def steps(self) -> int:
        """Gives the number of batches trained on."""
        return self._stepper.position.steps

    @property
    def history(self) -> dict[str, list[float]]:
        """Gives ``"epoch"`` and the metrics of all calls of ``fit``, with NaN for any not taken."""
        return self._stepper.record.by_metric()

    @property
    def best_epoch(self) -> int | None:
        """Gives the epoch of the lowest val_loss, after ``patience`` or ``keep_best``."""
        return self._stepper.record.best_epoch

    @spared_by_features
    def step(self, x: Any, y: Any) -> float:
        """Train on one batch, and return its loss from before the update.

        A step that raises, or whose loss or gradients are not finite, changes only ``model.grads``.
        """
        return self._stepper.step(x, y)

    @spared_by_features
    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """Returns ``"loss"``, and ``"accuracy"`` where the targets are classes, outside training.

        Where several outputs have one, they are ``"accuracy_0"`` or ``"accuracy_<key>"``.
        """
        x, y = self._stepper.datasets(x, y)
        numbering.check_against_training(numbering.of(x, y), self._stepper.classes, self.model, "x")
        return self._stepper.scores(x, y, batch_size)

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
        patience: int | None = None,
        keep_best: bool = False,
        step_callback: Callback | None = None,
        validate_every: int | None = None,
        log: PathLike | None = None,
    ) -> dict[str, list[float]]:
        """Train for ``epochs`` more epochs; finishing an interrupted one counts.

        ``x`` needs only ``len(x)`` and ``x[indices]``. After each epoch, ``validation``, a pair
        ``(x, y)``, is evaluated, the trainer is saved to ``checkpoint``, and
        ``callback(epoch, metrics)`` may return True to stop. Ctrl-C takes effect between steps. A
        step whose loss or gradients are not finite raises :class:`DivergenceError`.

        A last batch of one sample joins the batch before it. The end of an epoch completes an
        unfinished accumulation.

        ``checkpoint`` is also written every ten minutes, and on Ctrl-C, SIGTERM or SIGHUP. Another
        run's file of that name is kept as ``<name>.previous``.

        It also stops once ``patience`` epochs in a row have not lowered the validation loss.
        ``keep_best`` leaves the model with the weights of the epoch where that was lowest. A
        further call with the same arguments goes on as if training had never stopped.

        ``step_callback(step, metrics)`` follows each step, and may return True to stop there.
        ``validate_every`` also evaluates after every so many steps. ``log`` is a folder that gets
        all these metrics for TensorBoard.

        Returns ``"loss"``, and ``"val_loss"`` and so on, with one value per epoch.
        """
        settings = batch_size, shuffle, validation, checkpoint, progress, callback
        reports = StepReports(step_callback, validate_every, log)
        return Fit(self, x, y, *settings, patience, keep_best, reports).run(epochs)

    def report(
        self,
        x: Any,
        y: Any,
        batch_size: int = 256,
        *,
        classes: Sequence[str] | None = None,
        output: int | str | None = None,
    ) -> Report:
        """Returns precision and recall by class, and the confusion matrix. It prints as a table.

        ``classes`` are names; by default those of ``x``'s folder, of the latest ``fit``'s, or of
        ``model.metadata["classes"]``. ``output`` chooses among several that classify.
        """
        return report(self._stepper, x, y, batch_size, classes, output)

    def summary(self, batch_size: int = 32, *, show: bool = True, free_size: int = 64) -> str:
        """Returns the model's summary, under this trainer's memory limit."""
        limit = self.memory_limit
        return self.model.summary(batch_size, show=show, free_size=free_size, memory_limit=limit)

    def profile(self, x: Any, y: Any, repeats: int = 10) -> Profile:
        """Time each layer's part in a step on this batch. Trains a copy, so nothing changes.

        Fused layers count under the one that does the work.
        """
        repeats = checks.integer("repeats", repeats)
        copied = copy.deepcopy(self)
        copied.step(x, y)
        twin = stepper_of(copied)
        samples: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0] * repeats)
        flops: dict[str, int] = defaultdict(int)
        for repeat in range(repeats):
            batch = twin.checked_batch(x, y)
            for label, count, seconds in twin.objective.timed(batch, twin.loss_weights):
                samples[label][repeat] += seconds
                flops[label.name] += count
            start = time.perf_counter()
            twin.update()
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
        with lock_of(self.model):
            replaced = file_stamp(checked_path(path))
            write_file(path, *describe_trainer(self._stepper))
            self._stepper.own_files = self._stepper.own_files - {replaced} | {file_stamp(path)}

    def export(self, path: PathLike, x: Any, y: Any) -> None:
        """Write a checkpoint that the C library can train, with no Python.

        The batch has the largest sizes that the device will use. :meth:`load` opens the file, and
        also what the device saves.

        >>> trainer.export("net.nnacl", x[:16], y[:16])
        """
        with lock_of(self.model):
            export(self._stepper, path, x, y)

    @classmethod
    def load(
        cls, path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()
    ) -> "Trainer":
        """Read what :meth:`save` wrote. ``custom_layers`` are the classes of your NumPy layers."""
        custom = custom_classes(custom_layers)
        with opened_file(path) as file:
            trainer = restore_trainer(cls, file, custom)
        stepper_of(trainer).own_files = frozenset([file_stamp(path)])
        return trainer
