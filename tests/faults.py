"""A full disk or a kill, at each of a writer's changes to the file system in turn."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import warnings
from pathlib import Path

import pytest

from nnacl_py._base import system

CALLS = ("fsync", "replace", "rename", "link", "symlink", "mkdir", "unlink", "rmdir")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(system, "sync_file", lambda descriptor: os.fsync(descriptor))


def shown(folder):
    """What a reader finds in a folder, by path. Hidden files are none of its business."""
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return {path.as_posix(): (folder / path).read_bytes() for path in visible}


def litter(folder):
    return [path.name for path in Path(folder).rglob(".nnacl_py-*")]


def _arm(patch, turn, fault, lasts=False):
    """Returns a list that is filled once the fault has come."""
    counter, struck = itertools.count(), []

    def armed(name, real):
        def call(*arguments, **options):
            if next(counter) == turn or (struck and lasts):
                struck.append(name)
                fault(*arguments)
            return real(*arguments, **options)

        return call

    for name in CALLS:
        patch.setattr(os, name, armed(name, getattr(os, name)))
    return struck


def _full_disk(*arguments):
    first, second, *_ = [os.fspath(a) for a in arguments if not isinstance(a, int)] + [None] * 2
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), first, None, second)


def fails(write, turn):
    """Returns whether the writer got as far as that turn, and its error if it gave one."""
    with pytest.MonkeyPatch.context() as patch:
        struck = _arm(patch, turn, _full_disk)
        try:
            write()
        except OSError as error:
            return True, error
    return bool(struck), None


class _Death(BaseException):
    pass


def _is_killed_in_a_fork(write, turn):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
        child = os.fork()
    if not child:
        try:
            _arm(pytest.MonkeyPatch(), turn, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            write()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0, None


def _seems_killed(write, turn):
    """From that turn on the writer changes nothing, not even to tidy up. Its files are closed."""

    def die(*arguments):
        raise _Death

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(_Death):
        struck = _arm(patch, turn, die, lasts=True)
        write()
    return bool(struck), None


# Only a real kill loses what a writer has buffered, but Windows cannot fork.
is_killed = _is_killed_in_a_fork if hasattr(os, "fork") else _seems_killed


def each_fault(strike, folder, write):
    """Strikes at each turn, in the folder as it is now. Yields the writer's error, or None."""
    shutil.copytree(folder, start := folder.with_name(f"{folder.name} at first"), symlinks=True)
    for turn in itertools.count():
        struck, error = strike(write, turn)
        if not struck:
            assert turn > 1
            return
        yield error
        shutil.rmtree(folder)
        shutil.copytree(start, folder, symlinks=True)
