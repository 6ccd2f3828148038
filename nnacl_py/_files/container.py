"""A safetensors file with a JSON description in its metadata."""

import contextlib
import errno
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .._arrays import Array
from .._checks import Shape

PathLike = str | os.PathLike[str]

METADATA_KEY = "nnacl_py"
FORMAT_VERSION = 1
MAX_HEADER_BYTES = 16 << 20
MAX_LAYERS = 20_000
NUMPY_TYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I64": "<i8",
    "I32": "<i4",
    "U8": "u1",
    "BOOL": "?",
}


def checked_path(path: PathLike) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be a string or a Path, not {path!r}")
    return os.fspath(path)


def _plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    raise TypeError(f"the metadata or a layer's get_config() holds {value!r}, which JSON cannot")


def _encoded(description: dict[str, Any]) -> str:
    if len(description["model"]["layers"]) > MAX_LAYERS:
        raise ValueError(f"a model of more than {MAX_LAYERS:,} layers cannot be saved")
    return json.dumps({"version": FORMAT_VERSION, **description}, default=_plain)


def _check_target(path: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "No such folder", folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")


def check_saveable(path: PathLike, description: dict[str, Any]) -> None:
    """Fail now rather than after an epoch."""
    _check_target(checked_path(path))
    _encoded(description)


def replace_file(path: PathLike, content: bytes) -> None:
    """After a kill, a power cut or a full disk, the file is either the old one or the new one."""
    _check_target(checked_path(path))
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".nnacl_py-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.chmod(temporary, os.stat(target).st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _header_bytes(start: bytes) -> int:
    return int.from_bytes(start[:8], "little")


def write_file(path: PathLike, description: dict[str, Any], arrays: dict[str, Array]) -> None:
    content = safetensors.numpy.save(arrays, metadata={METADATA_KEY: _encoded(description)})
    if _header_bytes(content) > MAX_HEADER_BYTES:
        raise ValueError(f"the model's description is over {MAX_HEADER_BYTES >> 20} MiB")
    replace_file(path, content)


class SavedFile:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.unread = set(handle.keys())
        if (text := (handle.metadata() or {}).get(METADATA_KEY)) is None:
            raise ValueError(
                "nnacl_py did not write it; for PyTorch's weights, use load_torch_weights()"
            )
        self.description: dict[str, Any] = json.loads(text)
        if (version := self.description["version"]) != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this release reads {FORMAT_VERSION}; "
                "a newer file needs a newer nnacl_py"
            )

    def read(self, name: str, shape: Shape | None = None, dtype: str = "F32") -> Array:
        if name not in self.unread:
            raise ValueError(f"the tensor {name} is missing")
        stored = self._handle.get_slice(name)
        found = tuple(stored.get_shape())
        if stored.get_dtype() != dtype or (shape is not None and found != shape):
            raise ValueError(f"{name} is {stored.get_dtype()} {found}, not {dtype} {shape}")
        self.unread.remove(name)
        return self._handle.get_tensor(name)


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    """Turns whatever a damaged file causes into a ValueError that names it."""
    with open(checked_path(path), "rb") as file:
        start = file.read(9)
    try:
        if start[8:] != b"{":
            pickled = start.startswith((b"PK", b"\x80"))
            raise ValueError(
                "it is not a safetensors file" + ("; pickles are never read" if pickled else "")
            )
        if _header_bytes(start) > MAX_HEADER_BYTES:
            raise ValueError(f"its header claims more than {MAX_HEADER_BYTES >> 20} MiB")
        yield
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is truncated or damaged ({error})") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = error if type(error) is ValueError else f"its description is damaged ({error!r})"
        raise ValueError(f"cannot load {path}: {cause}") from error


@contextlib.contextmanager
def opened_file(path: PathLike) -> Iterator[SavedFile]:
    with _reading(path), safetensors.safe_open(os.fspath(path), "np") as handle:
        yield SavedFile(handle)


def _foreign_tensor(name: str, stored: Mapping[str, Any]) -> Array:
    if stored["dtype"] == "BF16":  # NumPy has no such type; it is a float32's upper half
        return (np.frombuffer(stored["data"], "<u2").astype("<u4") << 16).view("<f4")
    if stored["dtype"] not in NUMPY_TYPES:
        raise ValueError(f"{name} has the unsupported type {stored['dtype']}")
    return np.frombuffer(stored["data"], NUMPY_TYPES[stored["dtype"]])


def is_own_file(path: PathLike) -> bool:
    with _reading(path), safetensors.safe_open(os.fspath(path), "np") as handle:
        return METADATA_KEY in (handle.metadata() or {})


def read_foreign_tensors(path: PathLike) -> dict[str, Array]:
    if is_own_file(path):
        raise ValueError(f"{path} is in nnacl_py's layouts, not PyTorch's; use load_model()")
    with _reading(path):
        with open(path, "rb") as file:
            tensors = safetensors.deserialize(file.read())
        return {
            name: _foreign_tensor(name, stored).reshape(stored["shape"]) for name, stored in tensors
        }
