"""What ``--data`` may be."""

import os
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np

from .. import data
from .._arrays import Array, real_array
from .._checks import Pair
from ..data._idx import idx_files
from ..data._image_folder import subfolders

NPZ_KEYS = ("x_train", "y_train", "x_test", "y_test")
MOST_CLASSES = 1_000_000


class Dataset(NamedTuple):
    train: tuple[Any, Array]
    test: tuple[Any, Array]
    white: float  # the value of a white pixel
    class_names: list[str] | None = None

    @property
    def classes(self) -> int:
        return int(max(self.train[1].max(), self.test[1].max())) + 1


class Rows:
    """Some rows of a lazy data set."""

    def __init__(self, x: Any, rows: Array) -> None:
        self.x, self.rows = x, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Array:
        return self.x[self.rows[index]]


def _as_rows(name: str, x: Array) -> Array:
    if not 2 <= x.ndim <= 4 or x.size == 0:
        raise ValueError(f"{name} must hold images or rows of features, not have shape {x.shape}")
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4 and x.shape[2] > 4:  # NCHW
        return np.moveaxis(x, 1, -1)
    return x[..., None] if x.ndim == 3 else x


def _as_labels(name: str, y: Array) -> Array:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if (
        y.shape not in ((y.size,), (y.size, 1))
        or y.size == 0
        or not ((y >= 0) & (y < MOST_CLASSES) & (y % 1 == 0)).all()
    ):
        raise ValueError(f"{name} must hold one class number, from 0, for each row")
    return y.reshape(-1).astype(np.int64)


def _white(x: Array) -> float:
    """Floats count as pixels if they lie in 0..255; others are taken as scaled already."""
    if x.dtype.kind in "iu":
        return 1 if x.max() <= 1 else max(255, float(x.max()))
    return 255 if x.min() >= 0 and 1 < x.max() <= 255 else 1


def _read_npz(path: str) -> Dataset:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            if missing := [key for key in NPZ_KEYS if key not in arrays]:
                raise ValueError(f"it has no {', '.join(missing)}")
            x_train, y_train, x_test, y_test = (
                (_as_rows if key[0] == "x" else _as_labels)(key, real_array(key, arrays[key]))
                for key in NPZ_KEYS
            )
    except zipfile.BadZipFile as error:
        raise ValueError(f"cannot read {path} as an .npz file: {error}") from None
    except (ValueError, TypeError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return Dataset((x_train, y_train), (x_test, y_test), _white(x_train))


def _read_photos(folder: str, size: Pair) -> Dataset:
    names = {name.lower(): os.path.join(folder, name) for name in subfolders(folder)}
    held_out = next(
        (names[name] for name in ("test", "val", "valid", "validation") if name in names), None
    )
    has_splits = "train" in names and bool(subfolders(names["train"]))
    x = data.ImageFolder(names["train"] if has_splits else folder, size)
    if has_splits and held_out:
        test = data.ImageFolder(held_out, size)
        if unknown := sorted(set(test.classes) - set(x.classes)):
            raise ValueError(f"{held_out} has classes that training lacks: {', '.join(unknown)}")
        labels = np.array([x.classes.index(name) for name in test.classes])[test.labels]
        return Dataset((x, x.labels), (test, labels), 255, x.classes)
    # Images are sorted by class, so every fifth is a fair sample.
    is_test = np.arange(len(x)) % 5 == 4
    if not is_test.any():
        raise ValueError(f"{folder} has only {len(x)} images; a fifth are held out, so it needs 5")
    train_rows, test_rows = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return Dataset(
        (Rows(x, train_rows), x.labels[train_rows]),
        (Rows(x, test_rows), x.labels[test_rows]),
        255,
        x.classes,
    )


def read_dataset(path: str | None, photo_size: Pair) -> Dataset:
    if path is None:
        return Dataset(*data.load_digits(), 16)
    if not os.path.isdir(path):
        return _read_npz(path)
    if idx_files(path):
        return Dataset(*data.load_idx_dataset(path), 255)
    if not subfolders(path):
        raise ValueError(f"{path} holds neither IDX files nor folders of images")
    return _read_photos(path, photo_size)
