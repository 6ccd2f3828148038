"""Rows and labels from an ``.npz`` file."""

import contextlib
import dataclasses
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from ._dataset import Dataset, Rows, TestSet
from ._fingerprint import array_keys
from ._label_forms import check_are_classes
from ._labels import (
    NO_LABEL,
    Labelling,
    are_labels,
    class_names,
    is_one_hot,
    numbered,
)
from ._normalized import SCALED_PEAK, UNSCALED_PEAK
from ._parts import HELD_OUT, TRAINING, held_out_parts
from ._quantities import are_withheld

ROW_WORDS = ("x", "images", "image", "imgs", "data", "features", "inputs")
LAYOUTS = ("NHWC", "NCHW")
LABEL_WORDS = ("y", "labels", "label", "targets", "target")
HOW_TO_SAVE = "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)"


def _keys_for(keys: list[str], split: str, words: tuple[str, ...]) -> list[str]:
    """Finds ``x_train`` or else such as ``X_train``, ``trainX`` or ``train_set_x``."""
    if (usual := f"{words[0]}_{split}") in keys:
        return [usual]
    word = f"({'|'.join(words)})"
    pattern = re.compile(f"{word}{split}|{split}(set)?{word}")
    return [key for key in keys if pattern.fullmatch(re.sub(r"[\W_]", "", key.lower()))]


def _pair_of_keys(keys: list[str], split: str) -> tuple[str, str] | None:
    x, y = _keys_for(keys, split, ROW_WORDS), _keys_for(keys, split, LABEL_WORDS)
    if x and y and len(x) + len(y) > 2:
        raise ValueError(f"of {', '.join(x + y)}, keep one key for rows and one for labels")
    return (x[0], y[0]) if x and y else None


def _first_pair(keys: list[str], splits: tuple[str, ...]) -> tuple[str, str]:
    for split in splits:
        if pair := _pair_of_keys(keys, split):
            return pair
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


def _layout(arrays: Mapping[str, Array], key: str, shape: checks.Shape) -> str | None:
    if "layout" in arrays:
        if (layout := str(_stored(arrays, "layout").astype(str)).upper()) not in LAYOUTS:
            raise ValueError(f"its layout must be {' or '.join(LAYOUTS)}, not {layout:.60}")
        return layout
    if len(shape) == 4 and shape[1] not in (1, 3) and shape[1] < shape[2] == shape[3] > 4:
        raise ValueError(
            f"{key} of shape {shape} may have its channels first or last; "
            "add layout='NCHW' or layout='NHWC' to np.savez's arguments"
        )
    return None


def _as_rows(key: str, x: Array, layout: str | None, notes: list[str]) -> Array:
    x = real_array(key, x)
    if not 2 <= x.ndim <= 4 or x.size == 0:
        raise ValueError(f"{key} must hold images or rows of features, not have shape {x.shape}")
    if x.dtype.kind == "f":
        axes, largest = tuple(range(1, x.ndim)), np.finfo(np.float32).max
        if not (finite := (x.min(axes) >= -largest) & (x.max(axes) <= largest)).all():
            raise ValueError(f"{key} has NaN or an infinite value in row {finite.argmin()}")
    if x.ndim == 4:
        looks_nchw = x.shape[1] in (1, 3) and min(x.shape[2:]) > 4
        if layout == "NCHW" or (layout is None and looks_nchw):
            conversion = f"{key}.transpose(0, 2, 3, 1)"
            notes.append(f"{key} of shape {x.shape} is NCHW, and is read as {conversion}")
            return np.moveaxis(x, 1, -1)
    return x[..., None] if x.ndim == 3 else x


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


def _rows(
    arrays: Mapping[str, Array],
    pair: tuple[str, str],
    known: Sequence[str] | None,
    notes: list[str],
    labelling: Labelling,
) -> Rows | None:
    """Gives the labelled rows, with their labels as stored. ``known`` are the classes, if any."""
    x_key, y_key = pair
    x, y = _stored(arrays, x_key), labelling.of_array(y_key, _stored(arrays, y_key), known)
    x = _as_rows(x_key, x, _layout(arrays, x_key, x.shape), notes)
    if len(x) != len(y):
        raise ValueError(f"{x_key} has {len(x)} rows but {y_key} has {len(y)}")
    if y.ndim > 1:  # numbers or marks, among which -1 is no gap
        return None if are_withheld(y) else Rows(x_key, x, y, array_keys(x))
    is_kept = np.array(are_labels(y.astype(str).tolist(), known, y_key))
    if gaps := np.count_nonzero(~is_kept):
        notes.append(f"{gaps} rows of {y_key} have no label, or {NO_LABEL}, and are left out")
    return Rows(x_key, x, y, array_keys(x)).taking(is_kept) if is_kept.any() else None


def _required(rows: Rows | None, pair: tuple[str, str]) -> Rows:
    if rows is None:
        raise ValueError(f"no row of {pair[1]} has a label")
    return rows


def _are_names(labels: Array) -> bool:
    """Classes of -1 and 1 cannot be positions."""
    return labels.ndim == 1 and (labels.dtype.kind == "U" or labels.min() < 0)


def _numbered(rows: Rows, names: list[str] | None, notes: list[str]) -> Rows:
    if names is None:
        return rows
    labels = numbered(rows.labels.astype(str).tolist(), names, rows.name, notes)
    return dataclasses.replace(rows, labels=labels)


def _dataset(arrays: Mapping[str, Array], validates: bool, labelling: Labelling) -> Dataset:
    keys, notes = _keys(arrays), list[str]()
    pair = _first_pair(keys, (*TRAINING, ""))
    train = _required(_rows(arrays, pair, None, notes, labelling), pair)
    if train.labels.ndim > 1:
        found = [str(number) for number in range(train.labels.shape[1])]
    else:
        found = class_names(train.labels.astype(str).tolist(), letters_differ=True)
        check_are_classes(found, len(train), pair[1])
    names = found if _are_names(train.labels) else None

    def held_out(split: str) -> Rows | None:
        own = _pair_of_keys(keys, split)
        if not (own and (rows := _rows(arrays, own, found, notes, labelling))):
            return None
        if rows.labels.dtype.kind != train.labels.dtype.kind:
            raise ValueError(f"{pair[1]} and {own[1]} must both hold names, or both numbers")
        _check_same_scale({part.name: part.x for part in (train, rows)})
        return _numbered(rows, names, notes)

    training = _numbered(train, names, notes)
    return Dataset(training, *held_out_parts(HELD_OUT, held_out, validates), names, notes)


def _test_set(arrays: Mapping[str, Array], known: Sequence[str], labelling: Labelling) -> TestSet:
    keys, notes = _keys(arrays), list[str]()
    splits = (*HELD_OUT, "", *TRAINING)
    pairs = filter(None, (_pair_of_keys(keys, split) for split in splits))
    found = next(
        filter(None, (_rows(arrays, pair, known, notes, labelling) for pair in pairs)), None
    )
    rows = _required(found, _first_pair(keys, splits))
    names = np.unique(rows.labels).astype(str).tolist() if _are_names(rows.labels) else None
    return TestSet(_numbered(rows, names, notes), names, notes)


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


def _named_for(path: str, rows: Rows) -> Rows:
    return dataclasses.replace(rows, name=f"{rows.name} in {path}")


def training_labels(path: str | None) -> list[Any] | None:
    """Gives those of an ``.npz`` as cells. A row of marks is a list, unless all are one-hot."""
    if path is None or not os.path.isfile(path):
        return None
    with _opened(path) as arrays:
        y = np.atleast_1d(_stored(arrays, _first_pair(_keys(arrays), (*TRAINING, ""))[1]))
    if y.dtype.kind not in "biuf":
        return None
    return (y.argmax(1) if is_one_hot(y) else y.ravel() if y.size == len(y) else y).tolist()


def read_npz(path: str, validates: bool, labelling: Labelling) -> Dataset:
    with _opened(path) as arrays:
        found = _dataset(arrays, validates, labelling)
    test, validation = (rows and _named_for(path, rows) for rows in (found.test, found.validation))
    return found._replace(train=_named_for(path, found.train), test=test, validation=validation)


def read_test_npz(path: str, known: Sequence[str], labelling: Labelling) -> TestSet:
    with _opened(path) as arrays:
        found = _test_set(arrays, known, labelling)
    return found._replace(rows=_named_for(path, found.rows))


def read_npy(path: str) -> Array:
    """Gives rows without labels. They stay on disk."""
    try:
        return _as_rows("it", np.load(path, mmap_mode="r"), None, [])
    except (ValueError, TypeError, EOFError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
