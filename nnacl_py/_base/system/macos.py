"""Where macOS differs from Linux."""

import fcntl
import os
import sys
import unicodedata

assert sys.platform == "darwin"  # for mypy


def usable_cores() -> set[int]:
    """A process cannot be bound to some of them."""
    return set(range(os.cpu_count() or 1))


def path_key(path: str) -> str:
    """As disks are usually formatted, neither case nor the encoding of accents counts."""
    return unicodedata.normalize("NFD", os.path.realpath(path)).lower()


def sync_file(descriptor: int) -> None:
    """``fsync`` leaves the content in the drive's cache, which may write the rename first."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError:  # from a network drive
        os.fsync(descriptor)
