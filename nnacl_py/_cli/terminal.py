"""Printing results, in which labels and texts must not steer the terminal."""

import contextlib
import io
import sys
from typing import Any

from .._base import system
from .._base.tables import printable


class _PlainText:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        # In a file a carriage return is part of a text. On a screen it would hide what came before.
        self._kept = "\n\t" if stream.isatty() else "\n\t\r"

    def write(self, text: str) -> int:
        with system.writing_to_pipes():
            self._stream.write(printable(text, self._kept))
        return len(text)

    def flush(self) -> None:
        with system.writing_to_pipes():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _reconfigure(stream: object, encoding: str, errors: str) -> None:
    """A file or a pipe has the same bytes on any system. A screen has its own."""
    if not isinstance(stream, io.TextIOWrapper):
        return
    if stream.isatty():
        stream.reconfigure(errors=errors)
    else:
        stream.reconfigure(encoding=encoding, errors=errors, newline="\n")


def read_stdin_as_utf8() -> None:
    """Notepad and PowerShell may put a byte-order mark first."""
    with contextlib.suppress(io.UnsupportedOperation):  # a caller of main() has read from it
        _reconfigure(sys.stdin, "utf-8-sig", "surrogateescape")


def plain_stdout() -> contextlib.AbstractContextManager[Any]:
    """Within it, whatever is printed shows its control characters as text."""
    for stream in (sys.stdout, sys.stderr):
        _reconfigure(stream, "utf-8", "backslashreplace")
    return contextlib.redirect_stdout(sys.stdout and _PlainText(sys.stdout))
