"""One mask's file as an array of values, and back. Needs Pillow.

A pixel's value is its place in the palette, its grey level, or ``COLOURED`` plus its colour.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._base.arrays import Array
from .._base.checks import Pair
from ._images import blaming_image, turned_upright

COLOURED = 1 << 24
MOST_THIN_VALUES = 10


class MaskSurvey(NamedTuple):
    size: Pair
    values: list[int]
    colours: dict[int, tuple[int, ...]]  # of those values, where it has a palette


def _values(image: Image.Image) -> Array:
    if image.mode == "1":
        image = image.convert("L")
    if len(image.getbands()) == 1:
        values = np.asarray(image)
        if not ((values >= 0) & (values < 1 << 16) & (values % 1 == 0)).all():
            raise ValueError("a mask's values must be whole numbers from 0 to 65,535")
        return values.astype(np.int32)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")), -1, 0).astype(np.int32)
    is_grey = (red == green) & (green == blue)
    values = np.where(is_grey, red, COLOURED | red << 16 | green << 8 | blue)
    return np.where(alpha, values, 0)  # nothing was drawn where it is transparent


def _opened(path: str) -> Image.Image:
    with Image.open(path) as stored:
        if stored.format in ("JPEG", "MPO"):
            raise ValueError("JPEG blurs a mask's values; export the masks as PNG")
        stored.load()
        return turned_upright(stored, stored.copy())


def read_mask(path: str, size: Pair | None = None) -> Array:
    """With ``size``, each pixel gets the value under its middle."""
    with blaming_image(path):
        image = _opened(path)
        return _values(image.resize(size[::-1], Image.Resampling.NEAREST) if size else image)


def _distinct(values: Array) -> list[int]:
    """Masks have long runs, so only their starts are sorted."""
    flat = values.ravel()
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]]).tolist()


def survey_mask(path: str) -> MaskSurvey:
    with blaming_image(path):
        values = _values(image := _opened(path))
        corner, distinct = values[1:, 1:], _distinct(values)
        in_block = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
        solid = len(_distinct(corner[in_block & (corner == values[:-1, :-1])]))
        if len(distinct) - solid > max(MOST_THIN_VALUES, solid):
            raise ValueError(
                f"it has {len(distinct)} values, most of them in thin lines, so its edges were "
                "smoothed; export the masks without smoothing, and resize them by nearest neighbour"
            )
    palette = image.getpalette() if image.mode == "P" else None
    colours = {v: tuple(palette[3 * v : 3 * v + 3]) for v in distinct} if palette else {}
    return MaskSurvey((image.height, image.width), distinct, colours)


def encoded_mask(values: Array, highest: int, palette: list[int] | None) -> bytes:
    """Gives a PNG of the form that masks with this highest value have."""
    if highest >= COLOURED:
        colours = np.where(values < COLOURED, values * 0x010101, values)
        image = Image.fromarray(np.stack([colours >> n for n in (16, 8, 0)], -1).astype(np.uint8))
    else:
        image = Image.fromarray(values.astype(np.uint8 if highest < 256 else np.uint16))
        if palette and highest < 256:
            image.putpalette(palette)
    image.save(content := io.BytesIO(), "PNG", bits=8)
    return content.getvalue()


def enlarged_classes(logits: Array, size: Pair) -> Array:
    """Gives each pixel's best class, after the logits are resized bilinearly, one at a time."""
    if logits.shape[:2] == size:
        return logits.argmax(-1).astype(np.int32)
    best, classes = np.full(size, -np.inf, np.float32), np.zeros(size, np.int32)
    for number, plane in enumerate(np.moveaxis(logits, -1, 0)):
        image = Image.fromarray(np.ascontiguousarray(plane))
        scores = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
        classes[scores > best] = number
        np.maximum(best, scores, out=best)
    return classes
