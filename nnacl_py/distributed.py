"""Data-parallel training over MPI. Needs the ``mpi`` extra."""

import atexit
import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._arrays import Array, allocate
from ._batches import indexable
from ._extras import needs_extra
from ._files.container import PathLike
from ._fitting import Callback, DivergenceError, Fit
from ._gradients import Blend
from ._runtime import get_num_threads, set_num_threads
from ._trainer import Trainer

__all__ = ["DataParallel"]

_LEAVING = -1  # in place of a row count: this rank's program has ended


def _mpi() -> Any:
    with needs_extra("mpi", "mpi4py"):
        try:
            from mpi4py import MPI
        except RuntimeError as error:
            raise ImportError(
                "it found no MPI library; `pip install mpich` provides one"
            ) from error
    return MPI


def _start_roll_call(comm: Any, rows: int) -> tuple[Any, Array]:
    counts = np.zeros(comm.size, np.int64)
    counts[comm.rank] = rows
    return comm.Iallgather(_mpi().IN_PLACE, counts), counts


def _abort(message: str) -> None:
    sys.stdout.flush()
    print(f"rank {_mpi().COMM_WORLD.rank}: {message}", file=sys.stderr, flush=True)
    _mpi().COMM_WORLD.Abort(1)


@functools.cache
def _watched_comms() -> list[Any]:
    """A rank that ends answers one more roll call, so that no other waits on it."""
    comms: list[Any] = []
    earlier_hook = sys.excepthook

    def on_uncaught(*exception: Any) -> None:
        earlier_hook(*exception)
        if not _mpi().Is_finalized():
            _abort("ending the job")

    def on_exit() -> None:
        if not _mpi().Is_finalized():
            calls = [_start_roll_call(comm, _LEAVING) for comm in comms]
            _mpi().Request.Waitall([request for request, _ in calls])

    sys.excepthook = on_uncaught
    atexit.register(on_exit)
    return comms


@functools.cache
def _threads_before_sharing() -> int:
    return get_num_threads()


def _share_cores(comm: Any) -> None:
    host, cores = comm.Split_type(_mpi().COMM_TYPE_SHARED), os.sched_getaffinity(0)
    sharers = sum(bool(cores & theirs) for theirs in host.allgather(cores))
    host.Free()
    if not os.environ.get("NNACL_NUM_THREADS"):
        set_num_threads(max(_threads_before_sharing() // sharers, 1))


def _shard(rows: Array, rank: int, ranks: int) -> Array:
    """Some ranks go empty rather than take one row, on which batch norm could not train."""
    shards = np.array_split(rows, max(min(ranks, len(rows) // 2), 1))
    return shards[rank] if rank < len(shards) else rows[:0]


class _Exchange:
    """One buffer for all that a step averages: gradients, running statistics and the loss."""

    def __init__(self, trainer: Trainer) -> None:
        grads = list(trainer.model.grads.values())
        statistics = [
            a for layer in trainer.model.layers if layer.trainable for a in layer.state.values()
        ]
        ends = np.cumsum([array.size for array in (*grads, *statistics)], dtype=np.int64)
        self.buffer = allocate((int(ends.max(initial=0)) + 1,))
        parts = np.split(self.buffer, ends)[:-1]
        self.pack_grads = Blend(grads, parts[: len(grads)])
        self.pack_statistics = Blend(statistics, parts[len(grads) :])
        self.unpack = Blend(parts, [*grads, *statistics])


class DataParallel:
    """Trains one model on all the ranks of ``comm``, by default ``MPI.COMM_WORLD``.

    Every rank makes the same calls in the same order. All start from rank 0's weights and keep
    identical ones. Batch norm normalises each rank's own rows; its running statistics are averaged
    at every step. An error on one rank ends the job.
    """

    def __init__(self, trainer: Trainer, comm: Any = None) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError(f"trainer must be a Trainer, not {trainer!r}")
        self.trainer = trainer
        self._comm = (_mpi().COMM_WORLD if comm is None else comm).Dup()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self._exchange: tuple[Any, _Exchange] | None = None
        if self.size > 1:
            _watched_comms().append(self._comm)
        self._roll_call(0)
        _share_cores(self._comm)
        model = trainer.model
        arrays = model._live_arrays()
        self._check_alike(
            "model", ([(key, a.shape) for key, a in arrays.items()], model._trainable_flags())
        )
        self._check_alike(
            "trainer's progress and optimizer", (trainer._position, repr(trainer.optimizer))
        )
        for array in (*arrays.values(), model._counter):
            self._comm.Bcast(array)
        trainer._seed = self._comm.bcast(trainer._seed)

    def __repr__(self) -> str:
        return f"<DataParallel, rank {self.rank} of {self.size}, {self.trainer!r}>"

    def step(self, x: Any, y: Any) -> float:
        """Train on this rank's rows, which may be none. Returns the loss over all ranks' rows."""
        trainer, model = self.trainer, self.trainer.model
        with self._ending_the_job_on_error(), model._lock:
            batch = (
                trainer._checked_batch(x, y)
                if len(indexable("x", x)) or len(indexable("y", y))
                else None
            )
            counts = self._roll_call(len(x))
            if total := int(counts.sum()):
                loss = self._average(batch, int(counts[: self.rank].sum()), total)
                trainer._use_gradients(total)
                return loss
        raise ValueError("x has no rows on any rank")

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
        """As :meth:`Trainer.fit`, with the whole data set on every rank, and a global batch size.

        Only rank 0 shows progress and saves. Training stops if any rank's callback asks it to.
        """

        def vote(epoch: int, metrics: dict[str, float]) -> bool:
            return bool(self._roll_call(bool(callback and callback(epoch, metrics))).any())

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
            )
            fit.parallel = self
            self._check_alike(
                "row count, epochs, batch size and shuffle",
                (len(fit.x), epochs, batch_size, shuffle),
            )
            return fit.run(epochs)

    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """As :meth:`Trainer.evaluate`, on this rank alone; every rank has the same model."""
        return self.trainer.evaluate(x, y, batch_size)

    def save(self, path: PathLike) -> None:
        """Save the trainer from rank 0. The file is whole when any rank returns."""
        with self._ending_the_job_on_error():
            if self.rank == 0:
                self.trainer.save(path)
            self._roll_call(0)

    def _average(self, batch: tuple[Array, Array] | None, first_row: int, total: int) -> float:
        trainer, model = self.trainer, self.trainer.model
        if self._exchange is None or self._exchange[0] != model._trainable_flags():
            self._exchange = model._trainable_flags(), _Exchange(trainer)
        exchange = self._exchange[1]
        if batch is None:
            model._counter[1] += 1
            exchange.buffer[...] = 0
        else:
            rows = len(batch[0])
            weight = trainer._loss_weight(rows) / trainer._loss_weight(total)
            model._counter[2] = first_row  # dropout then draws what one process would
            try:
                exchange.buffer[-1] = trainer._gradients(*batch) * weight
            finally:
                model._counter[2] = 0
            exchange.pack_grads(weight)
            exchange.pack_statistics(rows / total)
        self._comm.Allreduce(_mpi().IN_PLACE, exchange.buffer)
        exchange.unpack(1)
        return float(exchange.buffer[-1])

    def _roll_call(self, value: int) -> Array:
        request, values = _start_roll_call(self._comm, value)
        request.Wait()
        if _LEAVING in values:
            _abort(f"rank {values.argmin()} has ended while this one is still training")
        return values

    def _check_alike(self, what: str, value: Any) -> None:
        self._roll_call(0)
        if any(other != value for other in self._comm.allgather(value)):
            raise ValueError(f"the {what} must be the same on all ranks")

    @contextlib.contextmanager
    def _ending_the_job_on_error(self) -> Iterator[None]:
        """Even if the caller would catch it: the other ranks are waiting for this one."""
        try:
            yield
        except DivergenceError:  # every rank raises it at the same step
            raise
        except BaseException:
            if self.size > 1:
                _abort(traceback.format_exc())
            raise


class _ShardedFit(Fit):
    parallel: DataParallel

    def rows_to_read(self, rows: Array) -> Array:
        return _shard(rows, self.parallel.rank, self.parallel.size)

    def step(self, x: Any, y: Any) -> float:
        return self.parallel.step(x, y)
