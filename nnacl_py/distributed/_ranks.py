"""Roll calls among MPI ranks, so that none waits for one that has failed or ended."""

import atexit
import contextlib
import sys
import time
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.extras import needs_extra

# Answers in place of a count: the rank's program has ended, or it is in `save`.
_LEAVING, _SAVING = -1, -2

# MPI has about 2,000 communicators to give, and freeing one takes all ranks at once. So a group's
# channels are reused in turn; there are several, for threads that train side by side.
CHANNELS_PER_GROUP = 32

# A launcher that hears of an abort drops the output that it has not forwarded yet.
_SECONDS_TO_FORWARD_OUTPUT = 1


def mpi() -> Any:
    with needs_extra("mpi", "mpi4py"):
        try:
            from mpi4py import MPI
        except RuntimeError as error:
            raise ImportError(
                "it found no MPI library; `pip install mpich` provides one, or on Windows impi_rt"
            ) from error
    return MPI


def abort(message: str) -> None:
    sys.stdout.flush()
    print(f"rank {mpi().COMM_WORLD.rank}: {message}", file=sys.stderr, flush=True)
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    mpi().COMM_WORLD.Abort(1)


class Channel:
    """Is a private communicator. Each exchange on it begins with a roll call."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm.Dup()
        self._unawaited: list[tuple[Any, Array]] = []  # MPI still writes to their arrays

    def start_roll_call(self, answer: int) -> tuple[Any, Array]:
        self._unawaited = [call for call in self._unawaited if not call[0].Test()]
        answers = np.zeros(self.comm.size, np.int64)
        answers[self.comm.rank] = answer
        self._unawaited.append(call := (self.comm.Iallgather(mpi().IN_PLACE, answers), answers))
        return call

    def roll_call(self, answer: int = 0) -> Array:
        """Returns every rank's answer, which must not be negative."""
        while True:
            request, answers = self.start_roll_call(answer)
            request.Wait()
            if _LEAVING in answers:
                gone = answers.tolist().index(_LEAVING)
                abort(f"rank {gone} has ended while this one is still training")
            if _SAVING not in answers:  # else some ranks have saved without this one
                return answers

    def meet_after_save(self) -> None:
        """The others wait for rank 0. It waits for none, since they need not have called save."""
        request, answers = self.start_roll_call(_SAVING)
        if self.comm.rank != 0:
            request.Wait()
            if answers[0] != _SAVING:
                raise RuntimeError("save() must be called on rank 0, which writes the file")


class _Group:
    """Holds the channels of one set of ranks."""

    def __init__(self, comm: Any) -> None:
        self.size: int = comm.size
        self.lobby = Channel(comm)  # where they meet to open another
        self.channels: list[Channel] = []
        self._opened = 0

    def open_channel(self) -> Channel:
        self.lobby.roll_call()
        if len(self.channels) < CHANNELS_PER_GROUP:
            self.channels.append(Channel(self.lobby.comm))
        self._opened += 1
        return self.channels[(self._opened - 1) % CHANNELS_PER_GROUP]


_groups: list[_Group] = []


def open_channel(comm: Any) -> Channel:
    for group in _groups:
        if group.lobby.comm.Compare(comm) == mpi().CONGRUENT:
            return group.open_channel()
    _groups.append(_Group(comm))
    if len(_groups) == 1:
        atexit.register(_leave)
    return _groups[-1].open_channel()


def _leave() -> None:
    """A rank that ends answers one more roll call on each channel, so that no other waits on it."""
    if mpi().Is_finalized():
        return
    channels = [channel for group in _groups for channel in (group.lobby, *group.channels)]
    calls = [channel.start_roll_call(_LEAVING) for channel in channels]
    while (done := mpi().Request.Waitany([call[0] for call in calls])) != mpi().UNDEFINED:
        if _SAVING in calls[done][1]:
            calls[done] = channels[done].start_roll_call(_LEAVING)


def end_the_job_on_uncaught_errors() -> None:
    """Ends the job on an uncaught error, also before MPI has started, for which others may wait."""
    earlier_hook = sys.excepthook

    def on_uncaught(*exception: Any) -> None:
        earlier_hook(*exception)
        if _groups and all(group.size == 1 for group in _groups):
            return  # this rank trains by itself
        with contextlib.suppress(ImportError):
            if mpi().Is_initialized() and not mpi().Is_finalized() and mpi().COMM_WORLD.size > 1:
                abort("ending the job")

    sys.excepthook = on_uncaught
