"""A model's lock. Threads take turns, and a fork waits until no model is halfway through a call."""

import _thread
import threading
import time
import weakref

from . import system

# A custom layer may itself be waiting for the thread that forks.
FORK_PATIENCE_SECONDS = 60.0


class ModelLock(_thread.RLock):  # type: ignore[misc]
    """Is a re-entrant lock, for use in ``with``."""

    def __init__(self) -> None:
        self.next_in_line = threading.RLock()
        self.is_abandoned = False
        _locks[id(self)] = self

    def is_mine(self) -> bool:
        """Tells whether this thread holds it."""
        return self._is_owned()  # type: ignore[attr-defined]

    def __enter__(self) -> bool:  # type: ignore[override]
        if self._is_owned():  # type: ignore[attr-defined]
            return self.acquire()
        if self.is_abandoned:
            raise RuntimeError(
                "this process was forked while another thread was in the middle of a call on this "
                "model, and did not finish it; fork earlier, or use the 'spawn' start method"
            )
        if _fork.pending:
            _fork.give_way()
        # Otherwise a training loop takes the lock again before a waiting thread has woken.
        with self.next_in_line:
            return self.acquire()


_locks = weakref.WeakValueDictionary[int, ModelLock]()


def _all_locks() -> list[ModelLock]:
    return [lock for reference in _locks.valuerefs() if (lock := reference()) is not None]


class _Fork:
    """Holds every model's lock while the process forks."""

    def __init__(self) -> None:
        self.pending = False
        self._gate = threading.RLock()
        self._held: list[ModelLock] = []

    def give_way(self) -> None:
        """Calls that have begun go on, even into another model; new ones wait."""
        if not any(lock.is_mine() for lock in _all_locks()):
            with self._gate:
                pass

    def prepare(self) -> None:
        self._gate.acquire()
        self.pending = True
        deadline = time.monotonic() + FORK_PATIENCE_SECONDS
        while (busy := self._take_free_locks()) and (left := deadline - time.monotonic()) > 0:
            self._release()  # the busy thread may need one of them to finish
            if busy[0].acquire(timeout=left):
                busy[0].release()

    def _take_free_locks(self) -> list[ModelLock]:
        """Returns the others."""
        busy: list[ModelLock] = []
        for lock in _all_locks():
            if not lock.is_abandoned:
                (self._held if lock.acquire(blocking=False) else busy).append(lock)
        return busy

    def _release(self) -> None:
        while self._held:
            self._held.pop().release()

    def finish_in_parent(self) -> None:
        self._release()
        self.pending = False
        self._gate.release()

    def finish_in_child(self) -> None:
        for lock in _all_locks():
            lock.next_in_line = threading.RLock()
            if lock.acquire(blocking=False):
                lock.release()
            else:
                lock.is_abandoned = True
        self._release()
        self.pending, self._gate = False, threading.RLock()


_fork = _Fork()
system.register_at_fork(
    before=_fork.prepare,
    after_in_parent=_fork.finish_in_parent,
    after_in_child=_fork.finish_in_child,
)
