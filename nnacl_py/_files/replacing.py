"""Replacing a file atomically, with the rights that writing into it would need and leave."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Mapping

WRITE_BITS = 0o222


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


def _copy_rights(source: str, target: str) -> None:
    """As far as the user and the file system allow: only root may give a file away."""
    with contextlib.suppress(OSError):
        shutil.copystat(source, target)  # the mode and access control lists
    with contextlib.suppress(OSError):
        status = os.stat(source)
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)


def replace_file(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    """After a kill, a power cut or a full disk, the file is either the old one or the new one."""
    check_replaceable(path)
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".nnacl_py-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            _copy_rights(target, temporary)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def replace_files(folder: str, files: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """In their order, and only if all of them may be replaced. Makes the folder if need be."""
    os.makedirs(folder, exist_ok=True)
    for name in files:
        check_replaceable(os.path.join(folder, name))
    for name, pieces in files.items():
        replace_file(os.path.join(folder, name), pieces)
