"""Windows's files and processes. A file that is open can seldom be renamed or replaced there."""

import contextlib
import ctypes
import errno
import glob
import msvcrt
import os
import sys
import time
from collections.abc import Callable
from ctypes import wintypes
from typing import BinaryIO

assert sys.platform == "win32"  # for mypy

HAS_LINKS = False  # they need a privilege, and no rename replaces one that points to a folder

# Virus scanners, indexers and clients of cloud drives open each new file for a moment.
PAUSES_IN_SECONDS = [0.002 * 2**n for n in range(10)]
ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION = 5, 32, 33
ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION
FORBIDDEN_IN_NAMES = '<>:"|?*'

_kernel, _security = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
_THIS_PROCESS = wintypes.HANDLE(-1)


def register_at_fork(**hooks: Callable[[], None]) -> None:
    """Nothing forks."""


def usable_cores() -> set[int]:
    """The mask is empty if the process spans several groups of 64."""
    own, whole = ctypes.c_size_t(), ctypes.c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(whole))
    return {core for core in range(os.cpu_count() or 1) if own.value >> core & 1 or not own.value}


def path_key(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def check_name(path: str) -> None:
    """After a colon, the content would go to a hidden stream of another file."""
    if found := set(os.path.basename(path)) & set(FORBIDDEN_IN_NAMES):
        raise OSError(errno.EINVAL, f"On Windows no name can hold {min(found)}", path)


def may_write(path: str) -> bool:
    """``os.access`` sees only the mark "read-only", which means nothing for a folder."""
    if not os.path.isdir(path):
        return os.access(path, os.W_OK)
    trial = os.path.join(path, f".nnacl_py-{os.urandom(6).hex()}.tmp")
    try:
        os.close(os.open(trial, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_TEMPORARY))
    except PermissionError:
        return False
    except OSError:  # such as a full disk, which the real write will report
        pass
    return True


def copy_owners(source: str, target: str) -> None:
    """Copy the list of who may use it. A new file has its folder's, which may allow more."""
    size = wintypes.DWORD()
    _security.GetFileSecurityW(source, ACCESS_LIST, None, 0, ctypes.byref(size))
    rights = ctypes.create_string_buffer(size.value)
    if _security.GetFileSecurityW(source, ACCESS_LIST, rights, size, ctypes.byref(size)):
        _security.SetFileSecurityW(target, ACCESS_LIST, rights)


def lock_file(file: BinaryIO, *, waits: bool) -> None:
    """The file is empty, but a lock may lie beyond the end."""
    msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if waits else msvcrt.LK_NBLCK, 1)


def is_in_use(error: OSError) -> bool:
    """Replacing an open file, or moving a folder that holds one, is "access denied"."""
    return error.winerror in (ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION)


def _patiently(move: Callable[[str, str], None], source: str, target: str) -> None:
    for pause in PAUSES_IN_SECONDS:
        try:
            return move(source, target)
        except OSError as error:
            if not is_in_use(error):
                raise
        time.sleep(pause)
    return move(source, target)


def rename(source: str, target: str) -> None:
    _patiently(os.rename, source, target)


def _replace_in_two_steps(source: str, target: str) -> None:
    """Between the steps both files are whole, under other names."""
    os.rename(target, aside := f"{target}.{os.urandom(4).hex()}.replaced")
    try:
        rename(source, target)
    except BaseException:
        rename(aside, target)
        raise
    for path in glob.glob(f"{glob.escape(target)}.{'[0-9a-f]' * 8}.replaced"):
        with contextlib.suppress(OSError):  # while it is mapped
            os.unlink(path)


def replace(source: str, target: str) -> None:
    """Some readers, such as our C library, allow their file to be renamed but not replaced."""
    try:
        _patiently(os.replace, source, target)
    except OSError as error:
        if not (is_in_use(error) and os.path.isfile(target)):
            raise
        try:
            _replace_in_two_steps(source, target)
        except OSError:
            raise error from None


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """A folder cannot be opened. NTFS's journal keeps renames whole, and in their order."""
