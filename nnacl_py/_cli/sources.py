"""What ``--data`` may be."""

import os

from .. import data
from .._base.checks import Pair
from ..data._idx import idx_files
from ..data._image_folder import subfolders
from .dataset import Dataset
from .npz import read_npz
from .photos import read_photos, unwrapped


def _read_folder(path: str, photo_size: Pair) -> Dataset:
    inner = unwrapped(path)
    names = subfolders(inner)
    only_subfolder = [os.path.join(inner, names[0])] if len(names) == 1 else []
    for folder in (path, inner, *only_subfolder):
        if idx_files(folder):
            return Dataset(*data.load_idx_dataset(folder), 255)
    if not names:
        raise ValueError(f"{path} holds neither IDX files nor folders of images")
    return read_photos(inner, photo_size)


def read_dataset(path: str | None, photo_size: Pair, fractional_pixels: bool = False) -> Dataset:
    """With ``fractional_pixels``, floats in 0..255 need not be whole to count as pixels."""
    if path is None:
        return Dataset(*data.load_digits(), 16)
    if os.path.isdir(path):
        dataset = _read_folder(path, photo_size)
    else:
        dataset = read_npz(path, fractional_pixels)
    labels = dataset.train[1]
    if (labels == labels[0]).all():
        raise ValueError(
            f"the training rows of {path} are of a single class, "
            f"{dataset.class_name(labels[0])}; a classifier needs two"
        )
    return dataset
