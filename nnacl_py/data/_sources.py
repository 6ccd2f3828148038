"""What a path may hold for a model of images or features."""

import os
from collections.abc import Callable, Sequence

from .._base.framing import Framing
from ._dataset import Dataset, Rows, TestSet
from ._digits import Split, load_digits
from ._fingerprint import array_keys
from ._idx import idx_files, load_idx_dataset
from ._image_folder import subfolders
from ._npz import read_npz, read_test_npz
from ._photo_sets import read_photos, read_test_photos, unwrapped
from ._rows.formats import DOCUMENTS, ROW_SUFFIXES, stem_and_suffix

DIGITS_WHITE = 16


def _given_parts(parts: tuple[Split, Split], name: str, white: float) -> Dataset:
    train, test = (
        Rows(f"{name} ({role} part)", x, y, array_keys(x), "images")
        for role, (x, y) in zip(("training", "test"), parts)
    )
    return Dataset(train, test, white=white)


def _digits_or_idx(path: str | None) -> Dataset | None:
    """Gives None for a file, and for a folder that can only hold photos."""
    if path is None:
        return _given_parts(load_digits(), "the digits", DIGITS_WHITE)
    if not os.path.isdir(path):
        return None
    inner = unwrapped(path)
    names = subfolders(inner)
    only_subfolder = [os.path.join(inner, names[0])] if len(names) == 1 else []
    for folder in (path, inner, *only_subfolder):
        if idx_files(folder):
            return _given_parts(load_idx_dataset(folder), folder, 255)
    if not names:
        raise ValueError(f"{path} holds neither IDX files nor folders of images")
    return None


def _refuse_text(path: str) -> None:
    if stem_and_suffix(path)[1] in ROW_SUFFIXES + DOCUMENTS:
        raise ValueError(
            f"{path} needs a --model that reads text, such as "
            "sentence-transformers/all-MiniLM-L6-v2; rows of numbers go in an .npz"
        )


def read_dataset(path: str | None, framing: Framing, validates: bool) -> Dataset:
    """With ``validates``, a validation part is read too."""
    if (dataset := _digits_or_idx(path)) is not None:
        return dataset
    assert path is not None
    if os.path.isdir(path):
        return read_photos(unwrapped(path), framing, validates)
    _refuse_text(path)
    return read_npz(path, validates)


def read_test_set(
    path: str | None, framing: Callable[[], Framing], known: Sequence[str]
) -> TestSet:
    """``framing`` is called only for photos, since not every model has one, and ``known`` are
    the model's classes.
    """
    if (dataset := _digits_or_idx(path)) is not None:
        return TestSet(dataset.parts["test"], None, white=dataset.white)
    assert path is not None
    if os.path.isdir(path):
        return read_test_photos(unwrapped(path), framing())
    _refuse_text(path)
    return read_test_npz(path, known)
