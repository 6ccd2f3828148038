"""The trainer: steps, and around them fitting, profiles, copies and files."""

import copy
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import aligned_copy
from .._files.container import PathLike, checked_path, opened_file, write_file
from .._files.previous import file_stamp
from .._model.describing import Description
from .._model.restoring import custom_classes
from ..layers import TrainableFunction
from .answer_counting import report
from .checkpoint import describe_trainer, restore_trainer
from .class_report import Report
from .exporting.writing import export
from .fitting import Callback, Fit
from .objective import Objective
from .profile import LayerTime, Profile
from .record import Fitter
from .snapshot import LateSteps, Snapshot
from .step_reports import StepReports


class Trainer(Fitter):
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
    precision : ``"bfloat16"`` rounds the operands of matrix products; weights stay float32.
    memory_limit : in bytes, for a step's activations. To stay within it, some are recomputed.

    >>> trainer = Trainer(model, optimizer=AdamW(3e-3))
    >>> trainer.fit(x, y, epochs=20, validation=(x_test, y_test), patience=3, keep_best=True)
    >>> print(trainer.report(x_test, y_test))
    """

    def __getstate__(self) -> dict[str, Any]:
        with self.model._lock:
            remade = ("_programs", "_kept_driver", "_objective")
            kept = {key: value for key, value in vars(self).items() if key not in remade}
            return kept | {"_late_steps": LateSteps(self)}  # must come last

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _sums={key: aligned_copy(a) for key, a in state["_sums"].items()})
        self._start_afresh()
        self._objective = Objective(self.model, self.loss)
        if isinstance(snapshot := vars(self).pop("_late_steps", None), Snapshot):
            snapshot.restore(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trainer":
        twin = memo[id(self)] = object.__new__(type(self))
        with self.model._lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        return f"<Trainer of {self.model!r}, {self.loss!r}, {self.optimizer!r}, epoch {self.epoch}>"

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
        """Precision and recall by class, and the confusion matrix. It prints as a table.

        ``classes`` are names; by default those of ``x``'s folder, of the latest ``fit``'s, or of
        ``model.metadata["classes"]``. ``output`` chooses among several that classify.
        """
        return report(self, x, y, batch_size, classes, output)

    def summary(self, batch_size: int = 32, *, show: bool = True, free_size: int = 64) -> str:
        """The model's summary, under this trainer's memory limit."""
        limit = self.memory_limit
        return self.model.summary(batch_size, show=show, free_size=free_size, memory_limit=limit)

    def profile(self, x: Any, y: Any, repeats: int = 10) -> Profile:
        """Time each layer's part in a step on this batch. Trains a copy, so nothing changes."""
        repeats = checks.integer("repeats", repeats)
        twin = copy.deepcopy(self)
        twin.step(x, y)
        samples: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0] * repeats)
        flops: dict[str, int] = defaultdict(int)
        for repeat in range(repeats):
            batch = twin._checked_batch(x, y)
            for label, count, seconds in twin._objective.timed(batch, twin.loss_weights):
                samples[label][repeat] += seconds
                flops[label.name] += count
            start = time.perf_counter()
            twin._update()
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
            replaced = file_stamp(checked_path(path))
            write_file(path, *self._described())
            self._own_files = self._own_files - {replaced} | {file_stamp(path)}

    def export(self, path: PathLike, x: Any, y: Any) -> None:
        """Write a checkpoint that the C library can train, with no Python.

        The batch has the largest sizes that the device will use. :meth:`load` opens the file, and
        also what the device saves.

        >>> trainer.export("net.nnacl", x[:16], y[:16])
        """
        with self.model._lock:
            export(self, path, x, y)

    @classmethod
    def load(
        cls, path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()
    ) -> "Trainer":
        """Read what :meth:`save` wrote. ``custom_layers`` are the classes of your NumPy layers."""
        custom = custom_classes(custom_layers)
        with opened_file(path) as file:
            trainer = restore_trainer(cls, file, custom)
        trainer._own_files = frozenset([file_stamp(path)])
        return trainer

    def _described(self) -> Description:
        return describe_trainer(self)
