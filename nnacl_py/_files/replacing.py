"""Replacing a file atomically, with the rights that writing into it would need and leave."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator

Pieces = Iterable[bytes | memoryview]

WRITE_BITS = 0o222
COPY_BYTES = 1 << 20


def _denied(path: str) -> PermissionError:
    return PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def check_replaceable(path: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "No such folder", folder)
    if not os.access(folder, os.W_OK, effective_ids=True):
        raise _denied(folder)
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")
    # Root may write to anything, but a file was made read-only so that it would be kept.
    if not (os.stat(path).st_mode & WRITE_BITS and os.access(path, os.W_OK, effective_ids=True)):
        raise _denied(path)


def copy_rights(source: str, target: str) -> None:
    """Do so as far as the user and the file system allow: only root may give a file away."""
    with contextlib.suppress(OSError):
        times = os.stat(target)
        shutil.copystat(source, target)  # the mode and access control lists
        os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    with contextlib.suppress(OSError):
        status = os.stat(source)
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)


def sync_folder(folder: str) -> None:
    """Make its renames outlast a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
                os.fsync(file.fileno())
            os.replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    sync_folder(folder)


def link_or_copy(source: str, target: str) -> None:
    """Give a file a second name, which costs no space where there are hard links."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        with open(source, "rb") as file:
            replace_file(target, iter(lambda: file.read(COPY_BYTES), b""))
        copy_rights(source, target)
