"""What ``--data`` may be, for a model of images or features."""

import os
import zipfile
from collections.abc import Callable

from .. import data
from .._base.framing import Framing
from ..data._idx import idx_files
from ..data._image_folder import subfolders
from .dataset import Dataset, TestSet
from .npz import read_npz, read_test_npz
from .photos import read_photos, read_test_photos, unwrapped
from .texts import TEXT_SUFFIXES

DIGITS_WHITE = 16


def _idx_dataset(path: str) -> Dataset | None:
    """None for a folder that can only hold photos."""
    inner = unwrapped(path)
    names = subfolders(inner)
    only_subfolder = [os.path.join(inner, names[0])] if len(names) == 1 else []
    for folder in (path, inner, *only_subfolder):
        if idx_files(folder):
            return Dataset(*data.load_idx_dataset(folder), 255)
    if not names:
        raise ValueError(f"{path} holds neither IDX files nor folders of images")
    return None


def _refuse_text(path: str) -> None:
    if path.lower().endswith(TEXT_SUFFIXES):
        raise ValueError(
            f"{path} needs a --model that reads text, such as "
            "sentence-transformers/all-MiniLM-L6-v2; rows of numbers go in an .npz"
        )


def read_dataset(path: str | None, photo_size: Framing) -> Dataset:
    if path is None:
        return Dataset(*data.load_digits(), DIGITS_WHITE)
    if os.path.isdir(path):
        dataset = _idx_dataset(path) or read_photos(unwrapped(path), photo_size)
    else:
        if not zipfile.is_zipfile(path):
            _refuse_text(path)
        dataset = read_npz(path)
    dataset.check_classes(path)
    return dataset


def read_test_set(path: str | None, photo_size: Callable[[], Framing]) -> TestSet:
    """``photo_size`` is called only for photos, since not every model has one."""
    if path is None:
        return TestSet(*data.load_digits()[1], None, DIGITS_WHITE, ["testing on the digits"])
    if not os.path.isdir(path):
        _refuse_text(path)
        return read_test_npz(path)
    if dataset := _idx_dataset(path):
        return TestSet(*dataset.test, None, dataset.white)
    return read_test_photos(unwrapped(path), photo_size())
