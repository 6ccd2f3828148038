"""Ctrl-C takes effect between steps."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class Interrupts:
    """Holds Ctrl-C back while the trainer's state is half changed."""

    def __init__(self) -> None:
        self._holding = False
        self._held: list[FrameType | None] = []
        self._handler: Any = signal.getsignal(signal.SIGINT)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread() or not callable(self._handler):
            yield
            return
        signal.signal(signal.SIGINT, self._receive)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._holding:
            self._held.append(frame)
        else:
            self._handler(number, frame)

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *exception: object) -> None:
        self._holding = False
        if self._held:
            frame, self._held = self._held[0], []
            self._handler(signal.SIGINT, frame)
