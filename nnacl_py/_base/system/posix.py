"""What Linux and macOS share."""

import contextlib
import fcntl
import os
import shlex
import signal
import sys
from typing import BinaryIO

assert sys.platform != "win32"  # for mypy

HAS_LINKS = True  # symbolic ones, which any user may make and one rename can turn
END_OF_INPUT = "Ctrl-D"
HANGUP = signal.SIGHUP  # the terminal has gone

quoted = shlex.quote
register_at_fork = os.register_at_fork
signalling_hangups = contextlib.nullcontext  # within it, a terminal that goes sends HANGUP
writing_to_pipes = contextlib.nullcontext  # within it, a reader that has gone is a BrokenPipeError


def die_of(number: int) -> None:
    """End the process as if nothing had handled that signal."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def expanded(argument: str) -> list[str]:
    """Give the paths that a command's argument stands for. The shell has done so already."""
    return [argument]


def check_name(path: str) -> None:
    """Refuse a name that no file can have. Here any will do."""


def may_write(path: str) -> bool:
    """Tell whether the user may write to a file, or make one in a folder."""
    return os.access(path, os.W_OK, effective_ids=True)


def copy_owners(source: str, target: str) -> None:
    """Copy what ``shutil.copystat`` does not. Only root may give a file away, so that is last."""
    status = os.stat(source)
    os.chown(target, -1, status.st_gid)
    os.chown(target, status.st_uid, -1)


def lock_file(file: BinaryIO, *, waits: bool) -> None:
    """Lock it until it is closed or the process dies, or raise an OSError."""
    fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))


def rename(source: str, target: str) -> None:
    """Move a file or a folder to a name that is free."""
    os.rename(source, target)


def replace(source: str, target: str) -> None:
    """Move a file to a name that may be taken."""
    os.replace(source, target)


def is_in_use(error: OSError) -> bool:
    """Tell whether one of those two may have failed only since a program has the file open."""
    return False


def sync_folder(folder: str) -> None:
    """Make its renames outlast a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
