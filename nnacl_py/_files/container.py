"""A safetensors file with a JSON description in its metadata."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.checks import Shape
from . import device, formats
from .earlier_runs import keep_previous
from .replacing import check_replaceable, replace_file
from .tensors import TensorReader, encode, starts_like_safetensors

PathLike = str | os.PathLike[str]

METADATA_KEY = "nnacl_py"
FORMAT_VERSION = 3


def checked_path(path: PathLike) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be a string or a Path, not {path!r}")
    return os.fspath(path)


def plain_json(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    raise TypeError(f"the metadata or a layer's get_config() holds {value!r}, which JSON cannot")


def _encoded(description: dict[str, Any]) -> str:
    return json.dumps({"version": FORMAT_VERSION, **description}, default=plain_json)


def check_saveable(path: PathLike, description: dict[str, Any]) -> None:
    """Fail now rather than after an epoch."""
    formats.check_suffix(checked_path(path), formats.SAFETENSORS)
    check_replaceable(checked_path(path))
    _encoded(description)


def write_file(
    path: PathLike, description: dict[str, Any], arrays: dict[str, Array], keeps_order: bool = False
) -> None:
    path = checked_path(path)
    pieces = encode(arrays, {METADATA_KEY: _encoded(description)}, keeps_order)
    try:
        formats.check_suffix(path, formats.SAFETENSORS)
    except ValueError as error:
        # This is often a script's last line, where a refusal alone would cost the whole run.
        if os.path.isfile(path := path + formats.SAFETENSORS):
            keep_previous(path)
        replace_file(path, pieces)
        raise ValueError(f"{error}. So that nothing is lost, it was saved as {path}") from None
    replace_file(path, pieces)


class SavedFile:
    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors
        self.unread = set(tensors.entries)
        if (text := tensors.metadata.get(METADATA_KEY)) is None:
            raise ValueError(
                "nnacl_py did not write it; for PyTorch's weights, use load_torch_weights()"
            )
        self.description: dict[str, Any] = json.loads(text)
        if (version := self.description["version"]) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "a newer file needs a newer nnacl_py"
            )
        if device.PROGRAM in self.unread:
            self.unread.remove(device.PROGRAM)  # Python compiles its own
            device.take_progress(self.description, self.read)

    def read(self, name: str, shape: Shape | None = None, dtype: str | None = "F32") -> Array:
        if name not in self.unread:
            raise ValueError(f"the tensor {name} is missing")
        stored = self._tensors.entries[name]
        if dtype not in (None, stored.dtype) or shape not in (None, stored.shape):
            raise ValueError(f"{name} is {stored.dtype} {stored.shape}, not {dtype} {shape}")
        self.unread.remove(name)
        is_compact = dtype in ("BF16", "I8")
        return self._tensors.read_bits(name) if is_compact else self._tensors.read(name)


@contextlib.contextmanager
def blamed(path: PathLike) -> Iterator[None]:
    """Turns whatever a damaged file causes into a ValueError that names it."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        plain = type(error) is ValueError
        cause = error if plain else f"its description is damaged ({error!r})"
        raise ValueError(f"cannot load {path}: {cause}") from error


def tensor_reader(file: io.BufferedReader) -> TensorReader:
    if not starts_like_safetensors(file.read(formats.START_BYTES)):
        advice = formats.advice(file.name, besides=formats.SAFETENSORS)
        raise ValueError(f"it is not a safetensors file{advice}")
    return TensorReader(file)


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[TensorReader]:
    path = checked_path(path)
    with open(path, "rb") as file, blamed(path):
        yield tensor_reader(file)


@contextlib.contextmanager
def opened_file(path: PathLike) -> Iterator[SavedFile]:
    with _reading(path) as tensors:
        yield SavedFile(tensors)


def is_own_file(path: PathLike) -> bool:
    with _reading(path) as tensors:
        return METADATA_KEY in tensors.metadata


def read_foreign_tensors(path: PathLike) -> dict[str, Array]:
    if is_own_file(path):
        raise ValueError(f"{path} is in nnacl_py's layouts, not PyTorch's; use load_model()")
    with _reading(path) as tensors:
        return {name: tensors.read(name) for name in tensors.entries}
