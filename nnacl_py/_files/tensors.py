"""The safetensors format, one tensor at a time.

The safetensors package copies or maps the whole file, and aborts the process if memory runs out.
"""

import io
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Shape

MAX_HEADER_BYTES = 16 << 20
MAX_AXES = 32  # NumPy 1 takes no more
LENGTH_BYTES = 8
LINE_BYTES = 64
BLOCK_BYTES = 1 << 19  # small enough to be transposed within the cache
NUMPY_TYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I64": "<i8",
    "I32": "<i4",
    "U8": "u1",
    "BOOL": "?",
}
STORED_TYPES = NUMPY_TYPES | {"BF16": "<u2", "I8": "i1"}
TYPE_NAMES = {np.dtype(kind): name for name, kind in STORED_TYPES.items()}


class Deferred(NamedTuple):
    """Is an array that is made only when its turn comes to be written."""

    shape: Shape
    make: Callable[[], Array]
    dtype: np.dtype[Any] = np.dtype(np.float32)
    make_blocks: Callable[[], Iterable[Array]] | None = None  # of rows, if the whole is too large

    def blocks(self) -> Iterable[Array]:
        return self.make_blocks() if self.make_blocks else [self.make()]

    def converted(self, convert: Callable[[Array], Any], dtype: Any) -> "Deferred":
        """Puts off a conversion that takes each value by itself."""
        whole, blocks = lambda: convert(self.make()), lambda: map(convert, self.blocks())
        return Deferred(self.shape, whole, np.dtype(dtype), blocks)


def _blocks_of(array: Array | Deferred) -> Iterable[Array]:
    return array.blocks() if isinstance(array, Deferred) else [array]


def in_aligned_order(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Sorts them so that all are aligned, and those that fill whole cache lines start on one."""
    return dict(sorted(arrays.items(), key=lambda item: -math.gcd(item[1].nbytes, LINE_BYTES)))


def encode(
    arrays: Mapping[str, Array | Deferred], metadata: dict[str, str], keeps_order: bool = False
) -> Iterator[bytes | memoryview]:
    """Yields a file's content, in pieces.

    Those that cannot share an array's memory come one at a time.
    """
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    # The widest types go first, which leaves every tensor aligned.
    names = (
        [*arrays] if keeps_order else sorted(arrays, key=lambda n: (-arrays[n].dtype.itemsize, n))
    )
    for name in names:
        array = arrays[name]
        start, end = end, end + math.prod(array.shape) * array.dtype.itemsize
        kind = TYPE_NAMES[array.dtype]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % (LINE_BYTES if keeps_order else 8))
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"the model's description is over {MAX_HEADER_BYTES >> 20} MiB")
    head = [len(text).to_bytes(LENGTH_BYTES, "little"), text]
    blocks = (block for name in names for block in _blocks_of(arrays[name]))
    return itertools.chain(head, (block.ravel().data for block in blocks))


def starts_like_safetensors(start: bytes) -> bool:
    return start[LENGTH_BYTES : LENGTH_BYTES + 1] == b"{"


class Entry(NamedTuple):
    start: int
    end: int
    dtype: str
    shape: Shape


def _entry(fields: dict[str, Any]) -> Entry:
    (start, end), shape = (
        [checks.integer(key, number, 0, checks.MAX_ELEMENTS) for number in fields[key]]
        for key in ("data_offsets", "shape")
    )
    return Entry(start, end, fields["dtype"], tuple(shape))


def _damaged(cause: str) -> ValueError:
    return ValueError(f"it is truncated or damaged ({cause})")


class TensorReader:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        file.seek(0)
        header_bytes = int.from_bytes(file.read(LENGTH_BYTES), "little")
        if header_bytes > MAX_HEADER_BYTES:
            raise ValueError(f"its header claims more than {MAX_HEADER_BYTES >> 20} MiB")
        try:
            header = json.loads(file.read(header_bytes).decode())
            self.metadata = dict(header.pop("__metadata__", None) or {})
            self.entries = {name: _entry(fields) for name, fields in header.items()}
        except (ValueError, TypeError, KeyError) as error:
            raise _damaged(f"{type(error).__name__} in its header: {error}") from None
        self._data_start = LENGTH_BYTES + header_bytes
        self._check_filled(os.fstat(file.fileno()).st_size - self._data_start)

    def _check_filled(self, data_bytes: int) -> None:
        """Checks that no tensor claims more memory than it has bytes in the file."""
        reached = 0
        for start, end in sorted(entry[:2] for entry in self.entries.values()):
            if not reached == start <= end:
                raise _damaged("its tensors overlap or leave a gap")
            reached = end
        if reached != data_bytes:
            raise _damaged(f"its tensors should have {reached:,} bytes, not {data_bytes:,}")

    def read(self, name: str) -> Array:
        start, end, kind, shape = self.checked(name)
        if kind == "I8":  # they mean nothing without their scales
            raise ValueError(f"{name} has the unsupported type {kind}")
        return self._values(name, start, end).reshape(shape)

    def read_bits(self, name: str) -> Array:
        """Returns a tensor's values as they are stored: bfloat16 as uint16."""
        start, end, _, shape = self.checked(name)
        return self._bits(name, start, end).reshape(shape)

    def blocks(self, name: str) -> Iterator[Array]:
        """Yields a few rows at a time, so that no second copy of the tensor is held."""
        start, end, _, shape = self.checked(name)
        if end - start <= BLOCK_BYTES:
            yield np.atleast_1d(self.read(name))
            return
        row_bytes = (end - start) // shape[0]
        step = max(BLOCK_BYTES // row_bytes, 1) * row_bytes
        for at in range(start, end, step):
            yield self._values(name, at, min(at + step, end)).reshape(-1, *shape[1:])

    def checked(self, name: str) -> Entry:
        start, end, kind, shape = self.entries[name]
        if kind not in STORED_TYPES:
            raise ValueError(f"{name} has the unsupported type {kind}")
        dtype = np.dtype(STORED_TYPES[kind])
        if len(shape) > MAX_AXES or math.prod(shape) * dtype.itemsize != end - start:
            raise _damaged(f"{name} does not have the bytes of its shape")
        return self.entries[name]

    def _bits(self, name: str, start: int, end: int) -> Array:
        kind, content = self.entries[name].dtype, np.empty(end - start, np.uint8)
        self._file.seek(self._data_start + start)
        if self._file.readinto(content.data) != len(content):
            raise _damaged(f"it ends within {name}")
        return content.view(STORED_TYPES[kind])

    def _values(self, name: str, start: int, end: int) -> Array:
        values = self._bits(name, start, end)
        if (
            self.entries[name].dtype == "BF16"
        ):  # NumPy has no such type; it is a float32's upper half
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values
