"""Puts a model on disk, with its weights in a second file if they are too large for one.

That file is named for its content, and written first. So the model's own file, which is replaced
at one stroke, never meets another model's weights, whenever the process dies.
"""

import contextlib
import glob
import hashlib
import mmap
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from ..._base.arrays import Array
from ..._files.earlier_runs import PREVIOUS
from ..._files.replacing import check_replaceable, copy_rights, replace_file
from .nodes import element_type

MOST_INLINE_BYTES = 2**31 - 2**20  # protobuf's limit, less some room for the tensors' headers
FEWEST_EXTERNAL_BYTES = 1024  # runtimes need shapes and axes in the model itself
ALIGNMENT = 4096  # so that runtimes can map the weights
DIGEST_LENGTH = 12

Initializers = Sequence[tuple[str, Array]]


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).data.cast("B")


def _add_external(graph: onnx.GraphProto, large: Initializers, location: str) -> list[memoryview]:
    """Returns the pieces of the data file."""
    pieces, offset = [], 0
    for name, array in large:
        tensor = graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type, tensor.data_location = element_type(array.dtype), tensor.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        pieces += [_bytes_of(array), memoryview(bytes(gap := -array.nbytes % ALIGNMENT))]
        offset += array.nbytes + gap
    return pieces


def _mentions(path: str, data_path: str) -> bool:
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(os.fsencode(os.path.basename(data_path))) >= 0


def _remove_unused_data(path: str) -> None:
    """The command line keeps the models that it replaces, and those need their own."""
    users = [path, *glob.glob(f"{glob.escape(path)}{PREVIOUS}*")]
    for data_path in glob.glob(f"{glob.escape(path)}.{'[0-9a-f]' * DIGEST_LENGTH}.data"):
        with contextlib.suppress(OSError):
            if not any(_mentions(user, data_path) for user in users):
                os.unlink(data_path)


def store(proto: onnx.ModelProto, initializers: Initializers, path: str) -> None:
    """``proto`` has no initializers yet."""
    check_replaceable(path)
    size = proto.ByteSize() + sum(array.nbytes + len(name) + 64 for name, array in initializers)
    large = []
    for name, array in initializers:
        if size > MOST_INLINE_BYTES and array.nbytes >= FEWEST_EXTERNAL_BYTES:
            large.append((name, array))
        else:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    target = os.path.realpath(path)
    try:
        if large:
            digest = hashlib.sha256(repr([array.nbytes for _, array in large]).encode())
            for _, array in large:
                digest.update(_bytes_of(array))
            data_path = f"{target}.{digest.hexdigest()[:DIGEST_LENGTH]}.data"
            Path(data_path).touch()
            copy_rights(target, data_path)  # which the content then inherits
            replace_file(data_path, _add_external(proto.graph, large, os.path.basename(data_path)))
        replace_file(path, [proto.SerializeToString()])
    finally:
        _remove_unused_data(target)
