"""The IDX files of MNIST and its relatives."""

import glob
import gzip
import io
import math
import os
import re
import struct
import zlib

import numpy as np

from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from ._digits import Split

NAME = re.compile(
    r"(?!\.)(?P<prefix>.*?)(?P<split>train|t10k|test)[-_.](?P<kind>images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?",
    re.I,
)
UNSIGNED_BYTE = 0x08
# Real images shrink about 5 times, and a bomb 1,000 times.
MOST_EXPANSION = 100
ALWAYS_UNPACKED_BYTES = 64 << 20
READ_BYTES = 1 << 20


def _read_exactly(stream: io.BufferedIOBase, count: int) -> bytes:
    if len(content := stream.read(count)) < count:
        raise ValueError("it ends too soon")
    return content


def _parse(stream: io.BufferedIOBase, ranks: tuple[int, ...], most_bytes: int) -> Array:
    zero, kind, rank = struct.unpack(">HBB", _read_exactly(stream, 4))
    if zero != 0 or kind != UNSIGNED_BYTE:
        raise ValueError("it does not start as an IDX file of unsigned bytes does")
    if rank not in ranks:
        raise ValueError(f"it has {rank} axes, not {' or '.join(map(str, ranks))}")
    shape = struct.unpack(f">{rank}I", _read_exactly(stream, 4 * rank))
    if not 0 < math.prod(shape) <= most_bytes:
        raise ValueError(
            f"its header claims the shape {shape}, which a file of this size cannot hold"
        )
    values = np.empty(math.prod(shape), np.uint8)
    for start in range(0, values.size, READ_BYTES):
        piece = values[start : start + READ_BYTES]
        piece[...] = np.frombuffer(_read_exactly(stream, piece.size), np.uint8)
    if stream.read(1):
        raise ValueError(f"it goes on after the shape {shape} that its header claims")
    return values.reshape(shape)


def _read_idx(path: str, ranks: tuple[int, ...]) -> Array:
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        try:
            # By content, since browsers unpack downloads and keep the ".gz".
            if not file.peek(2).startswith(b"\x1f\x8b"):
                return _parse(file, ranks, size)
            return _parse(
                gzip.GzipFile(fileobj=file),
                ranks,
                max(MOST_EXPANSION * size, ALWAYS_UNPACKED_BYTES),
            )
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"cannot read {path}: {error}") from None


def _files_in(folder: str) -> dict[tuple[str, str], str]:
    """Returns the paths by split and kind.

    Copies of one file, packed or spelt otherwise, count once.
    """
    found, prefixes = {}, set()
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True):
        if (match := NAME.fullmatch(entry.name)) and entry.is_file():
            split = "train" if match["split"].lower() == "train" else "t10k"
            found[split, match["kind"].lower()] = entry.path
            prefixes.add(match["prefix"])
    if len(prefixes) > 1:
        raise ValueError(
            f"{folder} holds several data sets ({sorted(prefixes)}); give each a folder"
        )
    return found


def idx_files(folder: str) -> dict[tuple[str, str], str]:
    """Finds the IDX files in the folder, or else in torchvision's ``raw`` or ``MNIST/raw``."""
    if files := _files_in(folder):
        return files
    for pattern in ("raw/", "*/raw/"):
        places = [os.path.join(folder, name) for name in glob.glob(pattern, root_dir=folder)]
        found = {place: files for place in sorted(places) if (files := _files_in(place))}
        if len(found) > 1:
            raise ValueError(f"{folder} holds several data sets; name one of {', '.join(found)}")
        if found:
            return found.popitem()[1]
    return {}


def _read_split(files: dict[tuple[str, str], str], split: str) -> Split:
    images, labels = (
        _read_idx(files[split, "images"], (3, 4)),
        _read_idx(files[split, "labels"], (1,)),
    )
    if len(images) != len(labels):
        raise ValueError(
            f"{files[split, 'images']} has {len(images)} images, but there are {len(labels)} labels"
        )
    return images.reshape(*images.shape[:3], -1), labels.astype(np.int64)


def load_idx_dataset(folder: PathLike) -> tuple[Split, Split]:
    """Read ``(x_train, y_train), (x_test, y_test)``, with the images as uint8 NHWC.

    The folder holds ``train-images-idx3-ubyte``, ``train-labels-idx1-ubyte`` and the same for
    ``t10k``. They may be gzipped, and may have a dot before ``idx``. They may also lie in
    ``raw`` or ``MNIST/raw`` under the folder, as torchvision leaves them.
    """
    files = idx_files(checked_path(folder))
    for split in ("train", "t10k"):
        for kind, rank in (("images", 3), ("labels", 1)):
            if (split, kind) not in files:
                raise FileNotFoundError(
                    f"{folder} has no {split}-{kind}-idx{rank}-ubyte, plain or gzipped"
                )
    train, test = _read_split(files, "train"), _read_split(files, "t10k")
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            f"{folder} has training images of {train[0].shape[1:]} "
            f"but test images of {test[0].shape[1:]}"
        )
    return train, test
