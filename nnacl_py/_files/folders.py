"""Replacing several files of a folder at one stroke, and leaving all its others alone.

The new files are written to ``new`` in a hidden folder, the stage, and the old ones are linked into
``old`` there. Each name then becomes a symbolic link through ``current``, which points to ``old``.
One rename turns that to ``new``, and last the files take the places of the links. So whenever the
process dies, the names show either all the old files or all the new ones.

Without symbolic links, as on Windows, the old files are moved to ``old``, and then the new ones to
the folder. A mark in the stage says which side counts. A kill may leave some files missing, but
never old ones beside new ones, and whoever opens the folder next fetches them by that mark.

Exchanging two folders would take fewer steps, but fails on NFS and for a mounted folder, and would
pull the folder from under any program that works in it.
"""

import contextlib
import errno
import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from .._base import system
from .replacing import (
    Pieces,
    check_replaceable,
    copy_rights,
    link_or_copy,
    replace_file,
    spared,
)

STAGE_PREFIX, STAGE_SUFFIX = ".nnacl_py-", ".stage"
OLD, NEW, CURRENT, LOCK = "old", "new", "current", "lock"
MARK = " is current"
WITHIN_NEW = os.path.join(STAGE_SUFFIX, NEW, "")
NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)  # from FAT, and some network drives


def files_under(folder: str) -> list[str]:
    """List the files at any depth, by their paths from the folder, with forward slashes."""
    paths = (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names)
    return sorted(os.path.relpath(path, folder).replace(os.sep, "/") for path in paths)


def placed(folder: str, name: str) -> str:
    """Give the path of a file in the folder, and make any subfolder that it needs."""
    os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
    return path


def _turn_link(stage: str, path: str, target: str) -> None:
    os.symlink(target, link := os.path.join(stage, "link"))
    os.replace(link, path)


def _remove(folder: str, name: str) -> None:
    """Remove a file, with the subfolders that this leaves empty."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, name))
    with contextlib.suppress(OSError):
        while name := os.path.dirname(name):
            os.rmdir(os.path.join(folder, name))


def _move_where_free(source: str, folder: str) -> None:
    for name in files_under(source):
        if not os.path.lexists(os.path.join(folder, name)):
            system.replace(os.path.join(source, name), placed(folder, name))


def _clear(stage: str, unlock: Callable[[], None]) -> None:
    """Put the current files in their places, and remove the stage."""
    folder, own_name = os.path.split(stage)
    for side in (OLD, NEW):
        if os.path.isdir(os.path.join(stage, side + MARK)):
            _move_where_free(os.path.join(stage, side), folder)
    for name in {name for side in (OLD, NEW) for name in files_under(os.path.join(stage, side))}:
        path, source = os.path.join(folder, name), os.path.join(stage, CURRENT, name)
        if os.path.islink(path) and own_name in os.readlink(path):
            if os.path.lexists(source):
                os.replace(source, path)
            else:
                _remove(folder, name)
    system.sync_folder(folder)
    if os.path.isdir(old := os.path.join(stage, OLD)):
        shutil.rmtree(old)  # while one of them is in use, the stage stays for a later try
    unlock()  # an open file may be impossible to remove
    shutil.rmtree(stage, ignore_errors=True)


def _has_links(folder: str) -> bool:
    paths = Path(folder).resolve().rglob("*")
    return any(os.path.realpath(path) != str(path) for path in paths)


def _clear_abandoned(folder: str, part: str) -> None:
    """Clear the stages of killed processes. A live one locks its stage before it makes a part."""
    for name in glob.glob(f"{STAGE_PREFIX}*{STAGE_SUFFIX}/{part}", root_dir=folder):
        stage = os.path.join(folder, os.path.dirname(name))
        if glob.glob(f"*{MARK}", root_dir=stage) and _has_links(folder):
            continue  # it may be from an archive, and would move files to or from anywhere
        with contextlib.suppress(OSError), open(os.path.join(stage, LOCK), "ab") as lock:
            system.lock_file(lock, waits=False)
            _clear(stage, lock.close)


def make_whole(folder: str) -> None:
    """Finish or undo a save that was killed while it moved the folder's files one by one."""
    _clear_abandoned(folder, f"*{MARK}")


@contextlib.contextmanager
def _stage_in(folder: str) -> Iterator[str]:
    make_whole(folder)
    _clear_abandoned(folder, NEW)
    stage = os.path.join(folder, f"{STAGE_PREFIX}{os.urandom(6).hex()}{STAGE_SUFFIX}")
    with contextlib.ExitStack() as stack:
        try:
            os.mkdir(stage)
            lock = stack.enter_context(open(os.path.join(stage, LOCK), "xb"))
            with contextlib.suppress(OSError):
                system.lock_file(lock, waits=True)
            os.mkdir(os.path.join(stage, NEW))
            yield stage
        finally:
            # If this fails the stage stays, with all that the next save needs to clear it.
            with contextlib.suppress(OSError):
                _clear(stage, stack.close)


def _move_one_by_one(stage: str, names: list[str]) -> None:
    folder, old, new = os.path.dirname(stage), os.path.join(stage, OLD), os.path.join(stage, NEW)
    os.mkdir(old + MARK)
    for name in names:
        if os.path.lexists(path := os.path.join(folder, name)):
            system.rename(path, placed(old, name))
            _remove(folder, name)  # for its subfolders
    system.rename(old + MARK, new + MARK)
    written = files_under(new)
    try:
        _move_where_free(new, folder)
    except OSError:
        for name in set(written) - set(files_under(new)):
            system.rename(os.path.join(folder, name), os.path.join(new, name))
        system.rename(new + MARK, old + MARK)
        raise


def _links(path: str, target: str) -> bool:
    """Make a symbolic link, or tell that there are none here."""
    try:
        if system.HAS_LINKS:
            os.symlink(target, path)
    except OSError as error:
        if error.errno not in NO_LINKS:
            raise
    return os.path.islink(path)


def _switch(stage: str, stale: Iterable[str]) -> None:
    folder, new = os.path.dirname(stage), os.path.join(stage, NEW)
    old, current = os.path.join(stage, OLD), os.path.join(stage, CURRENT)
    present = [name for name in stale if os.path.isfile(os.path.join(folder, name))]
    names = list(dict.fromkeys([*files_under(new), *present]))
    for name in names:
        if os.path.exists(path := os.path.join(folder, name)):
            check_replaceable(path)
            copy_rights(path, os.path.join(new, name))
    if not _links(current, OLD):
        _move_one_by_one(stage, names)
        return
    for name in names:
        if os.path.islink(path := os.path.join(folder, name)):
            os.symlink(os.path.realpath(path), placed(old, name))
        elif os.path.exists(path):
            link_or_copy(path, placed(old, name))
    for name in names:
        start = os.path.realpath(os.path.dirname(path := placed(folder, name)))
        _turn_link(stage, path, os.path.relpath(os.path.join(current, name), start))
    _turn_link(stage, current, NEW)
    system.sync_folder(stage)


@contextlib.contextmanager
def replacing_in(folder: str, stale: Iterable[str] = ()) -> Iterator[str]:
    """Give an empty folder, whose files all go to ``folder`` at once when the block ends.

    The files that ``stale`` names go at that moment, unless they were written anew. A folder that
    does not exist appears whole.
    """
    real = os.path.realpath(folder)
    if os.path.exists(real) and not os.path.isdir(real):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    if WITHIN_NEW in real + os.sep:  # part of a larger save, which nobody sees yet
        os.makedirs(real, exist_ok=True)
        yield real
        return
    system.check_name(real)
    home = real if os.path.exists(real) else os.path.dirname(real)
    os.makedirs(home, exist_ok=True)
    try:
        with _stage_in(home) as stage:
            yield (new := os.path.join(stage, NEW))
            if home != real:
                _rename_folder(new, real, stale)
                return
            try:
                _switch(stage, stale)
            except OSError as error:
                raise spared(error, new, folder) from None
    except OSError as error:  # the stage means nothing to the user
        paths = [p for p in map(str, (error.filename, error.filename2)) if STAGE_SUFFIX in p]
        if not paths:
            raise
        name = paths[0].partition(WITHIN_NEW)[2]
        raise OSError(error.errno, error.strerror, os.path.join(folder, name)) from None


def _rename_folder(new: str, folder: str, stale: Iterable[str]) -> None:
    try:
        system.rename(new, folder)
    except OSError:
        if not os.path.isdir(folder):
            raise
        # Another process has made it meanwhile, as when each of several ranks saves.
        with replacing_in(folder, stale) as inner:
            for name in files_under(new):
                system.rename(os.path.join(new, name), placed(inner, name))


def replace_files(folder: str, files: Mapping[str, Pieces], stale: Iterable[str] = ()) -> None:
    """Write the files and remove the ``stale`` ones, all or none. A name may have a subfolder."""
    with replacing_in(folder, stale) as new:
        for name, pieces in files.items():
            replace_file(placed(new, name), pieces)
