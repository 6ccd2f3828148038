"""One trainer on all the ranks of a communicator."""

import contextlib
import functools
import os
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._base import checks, system
from .._base.arrays import Array, allocate, checksum
from .._base.batches import dataset
from .._base.reading import has_one_shape
from .._base.runtime import get_num_threads, isa, set_num_threads
from .._files.container import PathLike
from .._model.model import lock_of, network_of, ports_of, runner_of
from .._training.fitting import Callback, DivergenceError, Fit, asks_to_stop
from .._training.gradients import Scaling
from .._training.objective import Batch
from .._training.preference import Preference
from .._training.stepping import Stepper, stepper_of
from .._training.trainer import Trainer
from ..layers._base import state_of
from ..layers._storage import stored_arrays
from . import _ranks
from ._ranks import mpi


@functools.cache
def _threads_before_sharing() -> int:
    return get_num_threads()


def _share_cores(comm: Any) -> None:
    host, cores = comm.Split_type(mpi().COMM_TYPE_SHARED), system.usable_cores()
    sharers = sum(bool(cores & theirs) for theirs in host.allgather(cores))
    host.Free()
    if not os.environ.get("NNACL_NUM_THREADS"):
        set_num_threads(max(_threads_before_sharing() // sharers, 1))


def _shard(rows: Array, rank: int, ranks: int) -> Array:
    """Some ranks go empty rather than take one row, on which batch norm could not train."""
    shards = np.array_split(rows, max(min(ranks, len(rows) // 2), 1))
    return shards[rank] if rank < len(shards) else rows[:0]


class _Exchange:
    """Holds one buffer for all that a step averages: gradients, running statistics and the loss."""

    def __init__(self, trainer: Trainer) -> None:
        grads = list(trainer.model.grads.values())
        statistics = state_of([x for x in network_of(trainer.model).weighted if x.trainable])
        ends = np.cumsum([array.size for array in (*grads, *statistics)], dtype=np.int64)
        self.buffer = allocate((int(ends.max(initial=0)) + 1,))
        parts = np.split(self.buffer, ends)[:-1]
        self.pack_grads = Scaling(grads, parts[: len(grads)])
        self.pack_statistics = Scaling(statistics, parts[len(grads) :])
        self.unpack = Scaling(parts, [*grads, *statistics])


class DataParallel:
    """Trains one model on all the ranks of ``comm``, by default ``MPI.COMM_WORLD``.

    Every rank makes the same calls in the same order. All start from rank 0's weights and keep
    identical ones. Batch norm normalises each rank's own rows; its running statistics are averaged
    at every step. All skip a step together. An error on one rank, or a setting that differs between
    ranks, ends the job.
    """

    def __init__(self, trainer: Trainer, comm: Any = None) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError(f"trainer must be a Trainer, not {trainer!r}")
        if isinstance(trainer.loss, Preference):
            raise TypeError("DataParallel cannot train on preferences: it would divide the pairs")
        self.trainer = trainer
        self._channel = _ranks.open_channel(mpi().COMM_WORLD if comm is None else comm)
        self.comm = self._channel.comm
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self._exchange: tuple[Any, _Exchange] | None = None
        _share_cores(self.comm)
        self._mixed_isas = len(set(self.comm.allgather(isa()))) > 1
        model, arrays = trainer.model, self._stepper.live_arrays()
        self.check_alike(
            {
                "model": [(key, a.shape) for key, a in network_of(model).live_arrays().items()],
                "trainer's progress": self._stepper.position,
                **self._settings(),
                "optimizer's state": list(arrays),
            }
        )
        for array in (*arrays.values(), runner_of(model).counter):
            self.comm.Bcast(array)
        self._stepper.seed = self.comm.bcast(self._stepper.seed)

    @property
    def _stepper(self) -> Stepper:
        return stepper_of(self.trainer)

    def __repr__(self) -> str:
        return f"<DataParallel, rank {self.rank} of {self.size}, {self.trainer!r}>"

    def step(self, x: Any, y: Any) -> float:
        """Train on this rank's rows, which may be none. Returns the loss over all ranks' rows."""
        model = self.trainer.model
        with self._ending_the_job_on_error(), lock_of(model):
            batch = None if self._is_empty(x, y) else self._stepper.checked_batch(x, y)
            counts = self._channel.roll_call(batch.free[0] if batch else 0)
            if total := int(counts.sum()):
                first_row = int(counts[: self.rank].sum())
                own = self._stepper.objective.weight(batch) if batch else 0
                weight = self._sum(own) if self._stepper.objective.reduction == "mean" else 1
                share = own / (weight or 1)
                flags, average = network_of(model).trainable_flags(), _core.Program()
                average.add_call(
                    functools.partial(self._average, batch, first_row, total, share, flags)
                )
                loss = self._stepper.take_step(
                    flags, average, self._stepper.objective.value, weight
                )
                self.even_out_rounding()
                return loss
        raise ValueError("x has no rows on any rank")

    def _sum(self, own: float) -> float:
        """Sums over the ranks in their order, so that all get the same bits."""
        numbers = np.full(self.size, own, np.float64)
        self.comm.Allgather(mpi().IN_PLACE, numbers)
        return float(numbers.sum())

    def _is_empty(self, x: Any, y: Any) -> bool:
        """With no rows, their shape does not matter."""
        inputs, targets = (
            ports_of(self.trainer.model).inputs,
            self._stepper.objective.structure_of(y),
        )
        return not len(dataset("x", x, inputs)) and not len(dataset("y", y, targets, 0))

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
    ) -> dict[str, list[float]]:
        """Trains as :meth:`Trainer.fit` does, with all data on each rank and a global batch size.

        Only rank 0 shows progress and saves. Training stops if any rank's callback asks it to.
        """

        def vote(epoch: int, metrics: dict[str, float]) -> bool:
            return self.on_any_rank(callback is not None and asks_to_stop(callback(epoch, metrics)))

        leads = self.rank == 0
        with self._ending_the_job_on_error():
            fit = _ShardedFit(
                self.trainer,
                x,
                y,
                batch_size,
                shuffle,
                validation,
                checkpoint if leads else None,
                progress and leads,
                vote,
                patience,
                keep_best,
            )
            fit.parallel = self
            self.check_alike(
                {
                    "row count": len(fit.x),
                    "epochs": checks.integer("epochs", epochs, 0),
                    "batch size": fit.batch_size,
                    "shuffle": fit.shuffle,
                    "patience and keep_best": (fit.watcher.patience, fit.watcher.keep_best),
                    "best epoch so far": fit.watcher.goes_on() and self.trainer.best_epoch,
                }
            )
            return fit.run(epochs)

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """Scores as :meth:`Trainer.evaluate` does, on this rank alone; all have the same model."""
        return self.trainer.evaluate(x, y, batch_size)

    def save(self, path: PathLike) -> None:
        """Save the trainer from rank 0. The file is whole when any rank returns.

        The other ranks need not call this.
        """
        with self._ending_the_job_on_error():
            if self.rank == 0:
                self.trainer.save(path)
            self._channel.meet_after_save()

    def _average(
        self,
        batch: Batch | None,
        first_row: int,
        total: int,
        weight: float,
        flags: tuple[bool, ...],
    ) -> None:
        """Makes the gradients, the running statistics and the loss those of all ranks."""
        trainer, model = self.trainer, self.trainer.model
        self.check_alike(self._settings() | {"schedule's factor": self._stepper.latest.lr_factor})
        if self._exchange is None or self._exchange[0] != flags:
            self._exchange = flags, _Exchange(trainer)
        exchange = self._exchange[1]
        if batch is None:
            exchange.buffer[...] = 0
        else:
            rows = batch.free[0]
            runner_of(model).counter[2] = first_row  # dropout then draws what one process would
            try:
                self._stepper.objective.filled_plan(batch, trainer.loss_weights, flags).run("step")
            finally:
                runner_of(model).counter[2] = 0
            exchange.buffer[-1] = self._stepper.objective.value.item() * weight
            exchange.pack_grads(weight)
            exchange.pack_statistics(rows / total)
        self.comm.Allreduce(mpi().IN_PLACE, exchange.buffer)
        exchange.unpack(1)
        self._stepper.objective.value[...] = exchange.buffer[-1]

    def _settings(self) -> dict[str, Any]:
        """Returns the settings that would let the ranks' weights drift apart."""
        trainer = self.trainer
        return {
            "optimizer": repr(trainer.optimizer),
            "clip_norm": trainer.clip_norm,
            "precision": trainer.precision,
            "accumulate": trainer.accumulate,
            "loss's reduction": self._stepper.objective.reduction,
            "loss_weights": self._stepper.objective.checked_weights(trainer.loss_weights),
            "model's frozen layers": network_of(trainer.model).trainable_flags(),
            "count of steps and updates": (trainer.steps, self._stepper.position.updates),
        }

    def even_out_rounding(self) -> None:
        """Instruction sets round an update differently, so rank 0's result counts."""
        if self._mixed_isas and not self._stepper.position.pending_steps:
            for parameter in network_of(self.trainer.model).parameters(frozen=False).values():
                self.comm.Bcast(parameter.value)

    def on_any_rank(self, holds: bool) -> bool:
        return bool(self._channel.roll_call(holds).any())

    def check_alike(self, values: dict[str, Any]) -> None:
        """Raises if the ranks' values differ.

        A checksum travels, and the values only if it differs.
        """
        checksums = self._channel.roll_call(checksum([], values))
        if (checksums == checksums[0]).all():
            return
        first, *others = self.comm.allgather(values)
        for rank, theirs in enumerate(others, 1):
            for name, value in first.items():
                if theirs.get(name) != value:
                    found = f"{value} on rank 0 and {theirs.get(name)} on rank {rank}"
                    raise ValueError(
                        f"the {name} must be the same on all ranks"
                        + (f", not {found}" if len(found) < 300 else "")
                    )

    @contextlib.contextmanager
    def _ending_the_job_on_error(self) -> Iterator[None]:
        """Ends the job on an error, even if the caller would catch it: the others are waiting."""
        try:
            yield
        except DivergenceError:  # every rank raises it at the same step
            raise
        except BaseException:
            if self.size > 1:
                _ranks.abort(traceback.format_exc())
            raise


class _ShardedFit(Fit):
    parallel: DataParallel
    is_alone = False

    @functools.cached_property
    def _may_be_padded(self) -> bool:
        return bool(ports_of(self.stepper.model).free_axes) and not has_one_shape(self.x)

    def batch_of(self, rows: Array) -> tuple[Any, Any]:
        """Returns this rank's part of a batch, padded as the whole is: dropout goes by places."""
        own = _shard(np.arange(len(rows)), self.parallel.rank, self.parallel.size)
        if not len(own):
            return own, own
        if not self._may_be_padded:
            return super().batch_of(rows[own])
        x, y = self.stepper.datasets(*super().batch_of(rows))
        return x[own], y[own]

    def step(self, x: Any, y: Any) -> float:
        return self.parallel.step(x, y)

    def complete_accumulation(self) -> None:
        if self.stepper.position.pending_steps:
            super().complete_accumulation()
            self.parallel.even_out_rounding()

    def shared_loss(self, loss: float) -> float:
        """Returns rank 0's loss: with another instruction set, a rank might stop elsewhere."""
        self.parallel.check_alike({"epoch": self.stepper.position.epoch})
        return float(self.parallel.comm.bcast(loss))

    def shared_verdict(self, diverged: bool) -> bool:
        if self.parallel.on_any_rank(diverged):
            return True
        # Code of the user's own may have changed one rank's weights.
        weights = stored_arrays(network_of(self.stepper.model).parameters(frozen=True))
        self.parallel.check_alike({"weights' checksum": checksum(weights.values())})
        return False
