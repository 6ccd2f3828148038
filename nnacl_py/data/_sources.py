"""What a path may hold for a model of images or features."""

import os
from collections.abc import Callable, Sequence

from .._base.framing import Framing
from ._dataset import Dataset, Rows, TestSet
from ._digits import Split, load_digits
from ._fingerprint import array_keys
from ._idx import idx_files, load_idx_dataset
from ._image_folder import is_visible, subfolders
from ._labels import CLASSES, Classes, Labelling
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


def _is_table(path: str) -> bool:
    return stem_and_suffix(path)[1] in ROW_SUFFIXES


def holds_tables(path: str | None) -> bool:
    """Tells a file of rows, or a folder of such and perhaps of the photos that they list."""
    if path is None or not os.path.isdir(path):
        return path is not None and stem_and_suffix(path)[1] in ROW_SUFFIXES + DOCUMENTS
    folders = [os.path.join(path, name) for name in subfolders(path)]
    may_have_classes = len(folders) > 1 or any(map(subfolders, folders))
    has_table = any(map(_is_table, filter(is_visible, os.listdir(path))))
    return has_table and not (may_have_classes or any(map(idx_files, [path, *folders])))


def _check_has_classes(path: str | None, labelling: Labelling) -> None:
    if not isinstance(labelling, Classes) and (path is None or os.path.isdir(path)):
        raise ValueError(
            f"{path or 'the digits'} can give only one class for each image; let --data name an "
            ".npz, or a table with the photos' files in a column 'image', beside their labels"
        )


def read_dataset(
    path: str | None, framing: Framing, validates: bool, labelling: Labelling = CLASSES
) -> Dataset:
    """With ``validates``, a validation part is read too."""
    _check_has_classes(path, labelling)
    if (dataset := _digits_or_idx(path)) is not None:
        return dataset
    assert path is not None
    if os.path.isdir(path):
        return read_photos(unwrapped(path), framing, validates)
    return read_npz(path, validates, labelling)


def read_test_set(
    path: str | None, framing: Callable[[], Framing], known: Sequence[str], labelling: Labelling
) -> TestSet:
    """``framing`` is called only for photos, since not every model has one, and ``known`` are
    the model's classes.
    """
    _check_has_classes(path, labelling)
    if (dataset := _digits_or_idx(path)) is not None:
        return TestSet(dataset.parts["test"], None, white=dataset.white)
    assert path is not None
    if os.path.isdir(path):
        return read_test_photos(unwrapped(path), framing())
    return read_test_npz(path, known, labelling)
