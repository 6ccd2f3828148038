"""The memory of forward passes, which autograd holds until their backward passes are over."""

import collections
import threading
import weakref

import numpy as np
import torch

from ..._base.arrays import Array, allocate

MOST_EXCESS = 2  # of a block over what it serves, and of all blocks over the most ever in use


class Arenas:
    """Hands out blocks again once they are free, as fresh pages cost a fault each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The collector may return a block at any moment, also while the lock is held.
        self._returned = collections.deque[Array]()
        self._idle: list[Array] = []  # the longest unused first
        self._in_use = self._most_in_use = 0

    def take(self, floats: int) -> torch.Tensor:
        """Returns a tensor of bytes, which hooks that round saved floats leave alone."""
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
                self._in_use -= self._idle[-1].size
            block = self._idle_block(floats)
            if block is None:
                block = self._new_block(floats)
            self._in_use += block.size
        loan = block[:floats].view(np.uint8)
        weakref.finalize(loan, self._returned.append, block).atexit = False
        return torch.from_numpy(loan)

    def _idle_block(self, floats: int) -> Array | None:
        fitting = [
            (block.size, -i)
            for i, block in enumerate(self._idle)
            if floats <= block.size <= MOST_EXCESS * floats
        ]
        return self._idle.pop(-min(fitting)[1]) if fitting else None

    def _new_block(self, floats: int) -> Array:
        floats += floats // 8  # for lengths that creep up; pages that are never touched are free
        self._most_in_use = max(self._most_in_use, self._in_use + floats)
        room = MOST_EXCESS * self._most_in_use - self._in_use - floats
        while sum(block.size for block in self._idle) > room:
            del self._idle[0]
        return allocate((floats,), np.empty)

    def clear(self) -> None:
        with self._lock:
            self._in_use -= sum(self._returned.popleft().size for _ in range(len(self._returned)))
            self._idle.clear()
            self._most_in_use = 0


ARENAS = Arenas()
