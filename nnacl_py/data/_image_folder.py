"""A folder of photos, one subfolder to a class."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _checks
from .._arrays import Array
from .._checks import Pair, Shape
from .._extras import needs_extra
from .._files.container import PathLike, checked_path

# HEIC needs a Pillow plug-in. It is listed so that such photos are an error rather than left out.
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


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def subfolders(folder: str) -> list[str]:
    return sorted(
        entry.name for entry in os.scandir(folder) if entry.is_dir() and _visible(entry.name)
    )


def _images_under(folder: str) -> list[str]:
    names = sorted(
        name for name in os.listdir(folder) if _visible(name) and name.lower().endswith(EXTENSIONS)
    )
    paths = [path for name in names if not os.path.isdir(path := os.path.join(folder, name))]
    return paths + [
        path for name in subfolders(folder) for path in _images_under(os.path.join(folder, name))
    ]


def _read_image(path: str, size: Pair) -> Array:
    from PIL import Image, ImageOps

    with open(path, "rb") as file:
        try:
            image: Image.Image = Image.open(file)
            image.draft(None, (2 * max(size),) * 2)  # JPEG decodes much faster at a lower scale
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
                image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(
                    Image.new("RGBA", image.size, "white"), image.convert("RGBA")
                )
            return np.asarray(
                ImageOps.fit(image.convert("RGB"), size[::-1], Image.Resampling.BILINEAR)
            )
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            cause = (
                "Pillow does not know its format"
                if isinstance(error, Image.UnidentifiedImageError)
                else error
            )
            raise ValueError(f"cannot read the image {path}: {cause}") from error


class ImageFolder:
    """A lazy ``x`` for ``fit``: indexing reads the images, as uint8 RGB.

    Each is turned upright by its EXIF tag, laid on white if it is transparent, scaled to cover
    ``size`` (an integer or ``(height, width)``) and cropped in the middle. Hidden files and files
    that are not images are ignored.

    Attributes
    ----------
    classes : the subfolders' names, sorted.
    labels : each image's index into ``classes``.
    paths : each image's file.
    """

    def __init__(self, folder: PathLike, size: int | Sequence[int]) -> None:
        with needs_extra("images", "Pillow"):
            import PIL.Image  # noqa: F401
        self.size = _checks.pair("size", size)
        self.classes = subfolders(checked_path(folder))
        if not self.classes:
            raise ValueError(f"{folder} has no subfolders; it needs one of images for each class")
        images = [_images_under(os.path.join(folder, name)) for name in self.classes]
        if empty := [name for name, paths in zip(self.classes, images) if not paths]:
            raise ValueError(f"these classes in {folder} have no images: {_checks.listing(empty)}")
        self.paths = [path for paths in images for path in paths]
        self.labels = np.repeat(np.arange(len(images)), [len(paths) for paths in images])

    @property
    def shape(self) -> Shape:
        return (len(self), *self.size, 3)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Array:
        rows = np.arange(len(self))[index]
        batch = np.empty((*rows.shape, *self.shape[1:]), np.uint8)
        for place in np.ndindex(rows.shape):
            batch[place] = _read_image(self.paths[rows[place]], self.size)
        return batch

    def __repr__(self) -> str:
        return f"<ImageFolder of {len(self)} images of {self.size} in {len(self.classes)} classes>"
