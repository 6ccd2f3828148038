"""An epoch's progress on stderr: a line when it ends and, on a terminal, a bar until then."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from .._base import system
from .._base.tables import printable

BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


def say(*lines: str) -> None:
    with system.writing_to_pipes():
        for line in lines:
            print(printable(line), file=sys.stderr, flush=True)


def _listed(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())


class Silent:
    def advance(self, rows: int, metrics: dict[str, float]) -> None:
        """Counts the rows of a step."""

    def note(self, title: str, metrics: dict[str, float]) -> None:
        """Shows scores from within the epoch."""

    def finish(self, metrics: dict[str, float]) -> None:
        """Shows the epoch's metrics."""


class _Line(Silent):
    def __init__(self, title: str) -> None:
        self._title, self._start = title, time.perf_counter()

    def note(self, title: str, metrics: dict[str, float]) -> None:
        say(f"{title}: {_listed(metrics)}")

    def finish(self, metrics: dict[str, float]) -> None:
        seconds = time.perf_counter() - self._start
        say(f"{self._title}: {_listed(metrics)}{', ' if metrics else ''}{seconds:.1f} s")


class _Bar(_Line):
    def __init__(self, title: str, bar: Any) -> None:
        super().__init__(title)
        self._bar = bar

    def advance(self, rows: int, metrics: dict[str, float]) -> None:
        self._bar.set_postfix_str(_listed(metrics), refresh=False)
        self._bar.update(rows)

    def note(self, title: str, metrics: dict[str, float]) -> None:
        self._bar.clear()
        super().note(title, metrics)

    def finish(self, metrics: dict[str, float]) -> None:
        self._bar.close()  # a bar is cut to the terminal's width, where a line wraps
        super().finish(metrics)


@contextlib.contextmanager
def progress_report(shown: bool, title: str, rows: int, rows_done: int) -> Iterator[Silent]:
    if not shown:
        yield Silent()
        return
    from tqdm import tqdm  # takes longer to import than all of nnacl_py

    # With disable=None, tqdm draws only on a terminal.
    with tqdm(
        desc=title, total=rows, initial=rows_done, bar_format=BAR_FORMAT, leave=False, disable=None
    ) as bar:
        yield _Line(title) if bar.disable else _Bar(title, bar)
