"""Replacing a file atomically, with the rights that writing into it would need and leave."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator

from .._base import system

Pieces = Iterable[bytes | memoryview]

WRITE_BITS = 0o222
COPY_BYTES = 1 << 20
# The same in all of a process's saves, so that a checkpoint which is in use has just one spare.
SPARE_MARK = f"new-{os.urandom(3).hex()}"


def _denied(path: str) -> PermissionError:
    return PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def check_replaceable(path: str) -> None:
    system.check_name(path)
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "No such folder", folder)
    if not system.may_write(folder):
        raise _denied(folder)
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")
    # Root may write to anything, but a file was made read-only so that it would be kept.
    if not (os.stat(path).st_mode & WRITE_BITS and system.may_write(path)):
        raise _denied(path)


def copy_rights(source: str, target: str) -> None:
    """Do so as far as the user and the file system allow: only root may give a file away."""
    with contextlib.suppress(OSError):
        times = os.stat(target)
        shutil.copystat(source, target)  # the mode and access control lists
        os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    with contextlib.suppress(OSError):
        system.copy_owners(source, target)


def spared(error: OSError, content: str, path: str) -> OSError:
    """Give the error of a save to ``path``. If that is only in use, keep the content beside it.

    This is often a script's last line, where an error alone would cost the whole run.
    """
    stem, suffix = os.path.splitext(os.path.realpath(path))
    if system.is_in_use(error):
        with contextlib.suppress(OSError):
            system.replace(content, spare := f"{stem}.{SPARE_MARK}{suffix}")
            return PermissionError(
                f"{path} is open in a program, or may not be replaced. "
                f"So that nothing is lost, it was saved as {spare}"
            )
    return error


@contextlib.contextmanager
def _naming(path: str, temporary: str) -> Iterator[None]:
    """Let an error name the user's file: that of a full disk names none."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, temporary):
            raise
        raise OSError(error.errno, error.strerror, path) from None


def replace_file(path: str, pieces: Pieces) -> None:
    """Writes a file atomically.

    After a kill, a power cut or a full disk, the file is either the old one or the new one.
    """
    check_replaceable(path)
    folder = os.path.dirname(target := os.path.realpath(path))
    temporary = os.path.join(folder, f".nnacl_py-{os.urandom(6).hex()}.tmp")
    try:
        with _naming(path, temporary):
            with open(temporary, "xb") as file:
                copy_rights(target, temporary)
                file.writelines(pieces)
                file.flush()
                system.sync_file(file.fileno())
            try:
                system.replace(temporary, target)
            except OSError as error:
                raise spared(error, temporary, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    system.sync_folder(folder)


def link_or_copy(source: str, target: str) -> None:
    """Give a file a second name, which costs no space where there are hard links."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        with open(source, "rb") as file:
            replace_file(target, iter(lambda: file.read(COPY_BYTES), b""))
        copy_rights(source, target)
