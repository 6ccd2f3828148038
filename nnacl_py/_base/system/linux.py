"""Where Linux differs from macOS."""

import os
import sys

assert sys.platform != "win32" and sys.platform != "darwin"  # for mypy


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0)


def path_key(path: str) -> str:
    """Give what all spellings of a path share, whether or not it exists."""
    return os.path.realpath(path)


def sync_file(descriptor: int) -> None:
    """Make its content outlast a power cut."""
    os.fsync(descriptor)
