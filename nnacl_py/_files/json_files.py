"""The small files that lie beside a checkpoint's weights."""

import errno
import json
import os
from collections.abc import Mapping
from typing import Any

from .container import PathLike, blamed


def check_regular(path: PathLike) -> None:
    """Refuses all but a regular file, since opening a pipe would wait for ever."""
    if not os.path.exists(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    if not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")


def read_bytes(path: PathLike, most_bytes: int) -> bytes:
    check_regular(path)
    with open(path, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > most_bytes:
            raise ValueError(f"cannot load {path}: it has over {most_bytes >> 20} MiB")
        return file.read(size)


def json_object(content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    return value


def read_json(path: PathLike, most_bytes: int) -> dict[str, Any]:
    content = read_bytes(path, most_bytes)
    with blamed(path):
        return json_object(content)


def json_bytes(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, indent=2, sort_keys=True).encode() + b"\n"
