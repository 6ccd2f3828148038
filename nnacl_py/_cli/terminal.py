"""Printing results, in which labels and texts must not steer the terminal."""

import contextlib
import io
import sys
from typing import Any

from .._base.tables import printable


class _PlainText:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        # In a file a carriage return is part of a text. On a screen it would hide what came before.
        self._kept = "\n\t" if stream.isatty() else "\n\t\r"

    def write(self, text: str) -> int:
        self._stream.write(printable(text, self._kept))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def plain_stdout() -> contextlib.AbstractContextManager[Any]:
    """Within it, whatever is printed shows its control characters as text."""
    if isinstance(stream := sys.stdout, io.TextIOWrapper):
        # A file gets every character, whatever the locale; a screen gets those that it can show.
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    return contextlib.redirect_stdout(sys.stdout and _PlainText(sys.stdout))
