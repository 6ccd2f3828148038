"""A text file's lines, unpacked and decoded as they are needed."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._base.extras import needs_extra

UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _pieces(path: str, encoding: str | None) -> Iterator[str]:
    with needs_extra("text", "webencodings"):
        import webencodings
    if webencodings.lookup(encoding := encoding or "utf-8") is None:
        raise ValueError(
            f"--encoding must be a name such as utf-8, windows-1252 or shift_jis, not {encoding!r}"
        )
    with UNPACKERS.get(os.path.splitext(path)[1].lower(), open)(path, "rb") as file:
        breaks = io.IncrementalNewlineDecoder(None, translate=True)
        try:
            yield from map(breaks.decode, webencodings.iter_decode(file, encoding, "strict")[0])
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"cannot read {path}: {error}") from None
        yield breaks.decode("", final=True)


def _lines(path: str, encoding: str | None) -> Iterator[str]:
    count, start = 0, ""
    try:
        for piece in _pieces(path, encoding):
            if "\0" in piece:
                raise ValueError(
                    f"{path}, line {count + 1}: it has a NUL, so it is not text; "
                    "if it is UTF-16, pass --encoding utf-16le or utf-16be"
                )
            *whole, start = (start + piece).split("\n")
            count += len(whole)
            yield from (line + "\n" for line in whole)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}, line {count + 1}: it is not {encoding or error.encoding.upper()} text; "
            "name its encoding, such as --encoding windows-1252 for Excel's CSV, "
            "or save it as UTF-8"
        ) from None
    if start:
        yield start


class Lines(Iterable[str]):
    """Each pass reads the file anew, with ``\\n`` for every line break.

    A byte-order mark names the encoding, whatever ``encoding`` says.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding
        self._of_pipe = None if os.path.isfile(path) else list(_lines(path, encoding))

    def __iter__(self) -> Iterator[str]:
        return _lines(self.path, self._encoding) if self._of_pipe is None else iter(self._of_pipe)
