"""Ctrl-C, SIGTERM and a terminal that goes stop training between steps, so that it can be saved."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._base import system

Handler = Callable[[int, FrameType | None], object]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, system.HANGUP)
# Python drops an exception that is raised within a __del__. Nobody repeats a scheduler's signal, so
# it is noted here and raised again after the next step.
_terminations: list[int] = []


class Terminated(KeyboardInterrupt):
    """Is to the other signals what KeyboardInterrupt is to SIGINT."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


def exit_status(stop: KeyboardInterrupt) -> int:
    return 128 + (stop.number if isinstance(stop, Terminated) else signal.SIGINT)


def _stop_being_handled() -> BaseException | None:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


@contextlib.contextmanager
def _handling(suits: Callable[[Any], bool], handler: Handler) -> Iterator[dict[int, Any]]:
    """Take the place of the handlers that suit, and give them. Only the main thread has signals."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    replaced: dict[int, Any] = {n: h for n in numbers if suits(h := signal.getsignal(n))}
    try:
        for number in replaced:
            signal.signal(number, handler)
        yield replaced
    finally:
        for number, earlier in replaced.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def stopping_in_order() -> Iterator[None]:
    """Raise ``Terminated`` for a signal that would kill, and die of it if that leaves the block.

    Further signals do not disturb the code that handles the first. One that is ignored, as under
    ``nohup``, or that has a handler of the user's own, stays so.
    """
    process, earlier_stop = os.getpid(), _stop_being_handled()

    def stop(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT and os.getpid() != process:  # a forked worker saves nothing
            system.die_of(number)
        if _stop_being_handled() not in (None, earlier_stop):
            return
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        _terminations.append(number)
        raise Terminated(number)

    with _handling((signal.SIG_DFL, signal.default_int_handler).__contains__, stop) as replaced:
        hangups = system.signalling_hangups if system.HANGUP in replaced else contextlib.nullcontext
        try:
            with hangups():
                yield
        except Terminated as termination:
            if termination.number in replaced:
                system.die_of(termination.number)
            raise
        finally:
            if replaced:
                _terminations.clear()


class Interrupts:
    """Holds those signals back while the trainer's state is half changed."""

    def __init__(self) -> None:
        self._holding = False
        self._held: list[tuple[int, FrameType | None]] = []
        self._handlers: dict[int, Any] = {}

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        self._handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        with _handling(callable, self._receive):
            yield

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._holding:
            self._held.append((number, frame))
        else:
            self._handlers[number](number, frame)

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *exception: object) -> None:
        self._holding = False
        held, self._held = dict(self._held), []
        for number, frame in held.items():
            self._handlers[number](number, frame)
        if _terminations and not _stop_being_handled():
            raise Terminated(_terminations[0])
