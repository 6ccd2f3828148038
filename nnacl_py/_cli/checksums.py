"""Checksums by which ``--resume`` knows a run's data and starting point again."""

import functools
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._base.arrays import Array, checksum
from .._base.batches import batch_ranges
from .._base.reading import parts_of, read_rows
from .._model.model import Model, described_model
from ..data._photos import Photos

ROWS_AT_ONCE = 256
PHOTO_BYTES, FILE_BYTES_AT_ONCE = 1 << 16, 1 << 20


def _photo(path: str) -> Array:
    """Stand in for a photo by its size and its start: decoding all may take as long as an epoch."""
    with open(path, "rb") as file:
        return np.array([os.path.getsize(path), zlib.crc32(file.read(PHOTO_BYTES))])


def _contents(data: Any) -> Iterator[Array]:
    """Yield what lies beneath any scaling and augmentation."""
    for source in (part for part in parts_of(data) if len(list(parts_of(part))) == 1):
        if isinstance(source, Photos):
            yield from map(_photo, source.paths)
            continue
        for span in batch_ranges(0, len(source), ROWS_AT_ONCE):
            batch = read_rows(source, np.arange(*span))
            yield from batch.values() if isinstance(batch, Mapping) else [batch]


def of_data(sets: Iterable[Any], classes: object) -> int:
    return checksum((array for data in sets for array in _contents(data)), classes)


def of_model(model: Model) -> int:
    """Sum up its weights, and a pretrained one's config and tokenizer, wherever they lie."""
    arrays = described_model(model).arrays
    return checksum(np.atleast_1d(arrays[name]) for name in sorted(arrays))


def of_file(path: str) -> int:
    with open(path, "rb") as file:
        pieces = iter(functools.partial(file.read, FILE_BYTES_AT_ONCE), b"")
        return checksum(np.frombuffer(piece, np.uint8) for piece in pieces)
