"""Rows and labels from an ``.npz`` file."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from ..data._normalized import SCALED_PEAK, UNSCALED_PEAK
from .dataset import Dataset, TestSet
from .splits import HELD_OUT, TRAINING

MOST_CLASSES = 1_000_000
ROW_WORDS = ("x", "images", "image", "imgs", "data", "features", "inputs")
LABEL_WORDS = ("y", "labels", "label", "targets", "target")
HOW_TO_SAVE = "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)"


def _keys_for(keys: list[str], split: str, words: tuple[str, ...]) -> list[str]:
    """Such as ``x_train``, ``X_train``, ``trainX`` or ``train_set_x``. The first form wins."""
    if (usual := f"{words[0]}_{split}") in keys:
        return [usual]
    word = f"({'|'.join(words)})"
    pattern = re.compile(f"{word}{split}|{split}(set)?{word}")
    return [key for key in keys if pattern.fullmatch(re.sub(r"[\W_]", "", key.lower()))]


def _pair_of_keys(keys: list[str], splits: tuple[str, ...]) -> tuple[str, str]:
    for split in splits:
        x, y = _keys_for(keys, split, ROW_WORDS), _keys_for(keys, split, LABEL_WORDS)
        if x and y:
            if len(x) + len(y) > 2:
                raise ValueError(f"of {', '.join(x + y)}, keep one key for rows and one for labels")
            return x[0], y[0]
    raise ValueError(
        f"it has no pair x_{splits[0]}, y_{splits[0]} among its keys ({checks.listing(keys)}); "
        f"save it with {HOW_TO_SAVE}"
    )


def _stored(arrays: Mapping[str, Array], key: str) -> Array:
    try:
        return np.asarray(arrays[key])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{key} holds Python objects, and pickles are never read; "
            f"save {key}.astype(str) for names, or {key}.astype('float32') for numbers"
        ) from None


def _is_whole(x: Array) -> bool:
    pieces = np.array_split(x, 64)  # bounds the temporary arrays
    return x.dtype.kind != "f" or all((piece == np.floor(piece)).all() for piece in pieces)


def _as_rows(key: str, x: Array, notes: list[str]) -> Array:
    x = real_array(key, x)
    if not 2 <= x.ndim <= 4 or x.size == 0:
        raise ValueError(f"{key} must hold images or rows of features, not have shape {x.shape}")
    if x.dtype.kind == "f":
        axes, largest = tuple(range(1, x.ndim)), np.finfo(np.float32).max
        if not (finite := (x.min(axes) >= -largest) & (x.max(axes) <= largest)).all():
            raise ValueError(f"{key} has NaN or an infinite value in row {finite.argmin()}")
    if x.ndim == 4:
        conversion = f"{key}.transpose(0, 2, 3, 1)"
        if x.shape[1] in (1, 3) and min(x.shape[2:]) > 4:
            notes.append(f"{key} of shape {x.shape} is NCHW, and is read as {conversion}")
            return np.moveaxis(x, 1, -1)
        if x.shape[1] < x.shape[2] == x.shape[3]:
            checks.warn(
                f"{key} of shape {x.shape} is read as NHWC; if it is NCHW, save {conversion}"
            )
    return x[..., None] if x.ndim == 3 else x


def _as_labels(key: str, y: Array) -> Array:
    """Class numbers, or names."""
    in_a_column = y.size > 0 and y.shape in ((y.size,), (y.size, 1))
    if y.dtype.kind in "SU" and in_a_column:
        return (np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y).reshape(-1)
    if y.dtype.kind in "biuf":
        if in_a_column and 0 <= float(y.min()) <= float(y.max()) < MOST_CLASSES and _is_whole(y):
            return y.reshape(-1).astype(np.int64)
        if y.ndim == 2 and y.size and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
            return y.argmax(1)
    raise ValueError(f"{key} must hold one class number, from 0, or one name for each row")


def _numbered(labels: dict[str, Array]) -> tuple[Array, Array, list[str] | None]:
    (train_key, train), (test_key, test) = labels.items()
    if train.dtype.kind != test.dtype.kind:
        raise ValueError(f"{train_key} and {test_key} must both hold names, or both numbers")
    if train.dtype.kind != "U":
        return train, test, None
    names, numbers = np.unique(train, return_inverse=True)
    if unknown := np.setdiff1d(test, names).tolist():
        listed = checks.listing([repr(name) for name in unknown])
        raise ValueError(f"{test_key} has classes that {train_key} lacks: {listed}")
    return numbers, np.searchsorted(names, test), names.tolist()


def _check_same_scale(rows: dict[str, Array]) -> None:
    (low, scaled), (high, pixels) = sorted(rows.items(), key=lambda item: float(item[1].max()))
    if (
        scaled.max() <= SCALED_PEAK
        and pixels.max() >= UNSCALED_PEAK
        and _is_whole(pixels)
        and not _is_whole(scaled)
    ):
        raise ValueError(
            f"{high} holds pixels up to {pixels.max():g}, but {low} is scaled, "
            f"up to {scaled.max():g}; scale both or neither"
        )


def _keys(arrays: Mapping[str, Array]) -> list[str]:
    keys = list(arrays)
    if any(key.endswith("/data.pkl") for key in keys):
        raise ValueError(
            "it is PyTorch's pickle, which is never read; "
            f"torch.load it, and save each tensor's .numpy() with {HOW_TO_SAVE}"
        )
    return keys


def _rows_and_labels(
    arrays: Mapping[str, Array], pairs: Sequence[tuple[str, str]], notes: list[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    rows = {x: _as_rows(x, _stored(arrays, x), notes) for x, _ in pairs}
    labels = {y: _as_labels(y, _stored(arrays, y)) for _, y in pairs}
    for x, y in pairs:
        if len(rows[x]) != len(labels[y]):
            raise ValueError(f"{x} has {len(rows[x])} rows but {y} has {len(labels[y])}")
    return rows, labels


def _dataset(arrays: Mapping[str, Array]) -> Dataset:
    pairs = [_pair_of_keys(_keys(arrays), splits) for splits in (TRAINING, HELD_OUT)]
    notes = [f"training on {', '.join(pairs[0])}, testing on {', '.join(pairs[1])}"]
    rows, labels = _rows_and_labels(arrays, pairs, notes)
    _check_same_scale(rows)
    x_train, x_test = rows.values()
    y_train, y_test, names = _numbered(labels)
    return Dataset((x_train, y_train), (x_test, y_test), None, names, notes)


def _test_set(arrays: Mapping[str, Array]) -> TestSet:
    x, y = _pair_of_keys(_keys(arrays), (*HELD_OUT, "", *TRAINING))
    notes = [f"testing on {x}, {y}"]
    rows, labels = _rows_and_labels(arrays, [(x, y)], notes)
    if labels[y].dtype.kind != "U":
        return TestSet(rows[x], labels[y], None, None, notes)
    names, numbers = np.unique(labels[y], return_inverse=True)
    return TestSet(rows[x], numbers, names.tolist(), None, notes)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Mapping[str, Array]]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                yield arrays
        # zipfile gives a RuntimeError for a password, or a method of compression that it lacks.
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError(
                f"cannot read {path} as an .npz file: {error}; one is saved with {HOW_TO_SAVE}"
            ) from None
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot read {path}: {error}") from None


def read_npz(path: str) -> Dataset:
    with _opened(path) as arrays:
        return _dataset(arrays)


def read_test_npz(path: str) -> TestSet:
    with _opened(path) as arrays:
        return _test_set(arrays)


def read_npy(path: str) -> Array:
    """Rows without labels. They stay on disk."""
    try:
        return _as_rows("it", np.load(path, mmap_mode="r"), [])
    except (ValueError, TypeError, EOFError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
