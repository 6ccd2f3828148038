"""A folder of photos, one subfolder to a class."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.extras import needs_extra
from .._base.framing import Framing
from .._base.spelling import matched
from .._files.container import PathLike, checked_path
from ._photos import CACHE_BYTES, Photos

EXTENSIONS = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".heif",
)
# Not the end of "2024.01.05", or of a download's "a.jpg?width=100".
SUFFIX = re.compile(r"\.[a-z][a-z0-9~]{0,9}$", re.IGNORECASE)
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def subfolders(folder: str) -> list[str]:
    return sorted(
        entry.name for entry in os.scandir(folder) if entry.is_dir() and is_visible(entry.name)
    )


def _is_image(path: str) -> bool:
    """A file's name tells, if it has a suffix, and otherwise its content."""
    if SUFFIX.search(path) or not os.path.isfile(path):
        return path.lower().endswith(EXTENSIONS) and not os.path.isdir(path)
    with needs_extra("images", "Pillow"):
        from ._images import is_photo
    return is_photo(path)


def images_under(folder: str) -> Iterator[str]:
    names = sorted(filter(is_visible, os.listdir(folder)))
    yield from filter(_is_image, (os.path.join(folder, name) for name in names))
    for name in subfolders(folder):
        yield from images_under(os.path.join(folder, name))


def _checked_classes(classes: Any) -> list[str]:
    if not checks.is_sequence(classes) or not all(isinstance(name, str) for name in classes):
        raise TypeError(f"classes must be a list of subfolders' names, not {classes!r}")
    names = [str(name) for name in classes]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes repeats {checks.listing(repeated)}")
    return names


class ImageFolder(Photos):
    """Is a lazy ``x`` for ``fit``: indexing reads the images, as uint8 RGB.

    Each is turned upright by its EXIF tag, laid on white if it is transparent, scaled to cover
    ``size`` and cropped in the middle. Hidden files and files that are not images are ignored.

    Parameters
    ----------
    folder : has one subfolder for each class.
    size : an integer or ``(height, width)``.
    classes : fixes the numbering. Give a validation folder the training folder's: a class may
        then be absent, empty or in other letter case, and images of any other class are an error.
    cache_bytes : the memory for images that have been read, which are not read again. 512 MiB
        hold 3,500 of 224×224.

    Attributes
    ----------
    classes : as given, or else the subfolders' names, sorted.
    labels : each image's index into ``classes``.
    paths : each image's file.

    >>> photos = ImageFolder("photos", 96)
    >>> trainer.fit(Normalized(photos), photos.labels, epochs=10)
    """

    def __init__(
        self,
        folder: PathLike,
        size: int | Sequence[int] | Framing,
        *,
        classes: Sequence[str] | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        super().__init__([], size, cache_bytes=cache_bytes)
        names = subfolders(checked_path(folder))
        self.classes = names if classes is None else _checked_classes(classes)
        if not names:
            raise ValueError(f"{folder} has no subfolders; it needs one of images for each class")
        listed = {name: list(images_under(os.path.join(folder, name))) for name in names}
        found = {name: paths for name, paths in listed.items() if paths}
        if classes is None and (empty := [name for name in names if name not in found]):
            raise ValueError(
                f"these classes in {folder} have no images: {checks.listing(empty)}; "
                "remove them, or pass classes= to keep their numbers"
            )
        places = matched(found, self.classes)
        if unknown := sorted(found.keys() - places.keys()):
            raise ValueError(
                f"classes lacks these subfolders of {folder}: {checks.listing(unknown)}"
            )
        if not found:
            raise ValueError(f"the subfolders of {folder} have no images")
        images: list[list[str]] = [[] for _ in self.classes]
        for name, place in places.items():
            images[place] += found[name]
        self.paths = [path for paths in images for path in paths]
        self.labels = np.repeat(np.arange(len(images)), [len(paths) for paths in images])

    @property
    def _labelled_folder(self) -> "ImageFolder":
        return self

    def subset(self, rows: Array) -> Photos:
        vars(part := super().subset(rows))["labels"] = self.labels[rows]
        return part

    def __repr__(self) -> str:
        return f"<ImageFolder of {len(self)} images of {self.size} in {len(self.classes)} classes>"
