"""Keeping what an earlier run saved as ``NAME.previous``, so that a new run never costs it."""

import filecmp
import itertools
import os
from collections.abc import Iterable

from .._base import system
from .folders import placed, replacing_in
from .replacing import copy_rights, link_or_copy

PREVIOUS = ".previous"


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """Give numbers that change when the file is replaced, or None if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_copy(path: str, copy: str) -> bool:
    if not os.path.isfile(copy) or os.path.islink(copy):
        return False
    return os.path.samefile(path, copy) or filecmp.cmp(path, copy, shallow=False)


def _make_way(previous: str) -> str:
    """Give a number to whatever has that name, and return the words for both."""
    if not os.path.lexists(previous):
        return f"is kept as {previous}"
    numbered = (f"{previous}.{number}" for number in itertools.count(1))
    older = next(name for name in numbered if not os.path.lexists(name))
    system.rename(previous, older)
    return f"is kept as {previous}, and the one before as {older}"


def keep_previous(path: str) -> str:
    """Keep a file, and return words that say where. It also stays in place until it is replaced."""
    if _is_copy(path, previous := path + PREVIOUS):
        return f"is kept as {previous}"
    words = _make_way(previous)
    link_or_copy(path, previous)
    return words


def keep_previous_files(folder: str, names: Iterable[str], previous: str) -> str:
    """Do likewise for those of these files that the folder has, in the folder ``previous``."""
    paths = {name: path for name in names if os.path.isfile(path := os.path.join(folder, name))}
    if all(_is_copy(path, os.path.join(previous, name)) for name, path in paths.items()):
        return f"is kept as {previous}"
    words = _make_way(previous)
    with replacing_in(previous) as new:
        copy_rights(folder, new)
        for name, path in paths.items():
            link_or_copy(path, placed(new, name))
    return words
