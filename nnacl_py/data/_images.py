"""One image file as upright 8-bit RGB. Needs Pillow."""

import contextlib
import os
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .._base.arrays import Array
from .._base.checks import Pair

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
# Resampling leaves floats beyond black and white, by up to this share of the range.
OVERSHOOT = 0.25
# Fractions above 1 that stay below this are no picture in 0..255: it would be black.
DIMMEST_PEAK = 16
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """ImageOps.exif_transpose also writes the other tags back, and fails on any that is odd."""
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except DAMAGE:  # viewers too show such a picture as it is stored
        return None


def _float_white(values: Array) -> int:
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        raise ValueError("some of its pixels are NaN or infinite")
    white = 1 if high <= 1 + OVERSHOOT else 255
    too_dim = white == 255 and high < DIMMEST_PEAK and (values % 1).any()
    if too_dim or low < -OVERSHOOT * min(high, white) or high > (1 + OVERSHOOT) * white:
        raise ValueError(f"its floats run from {low:g} to {high:g}; scale them to 0..1 or 0..255")
    return white


def _integer_white(values: Array, bits: int) -> int:
    low, high = values.min(), values.max()
    if low < 0 or high > 65535:
        raise ValueError(f"its integers run from {low} to {high}; scale them to 0..255 or 0..65535")
    if bits > 16:  # no picture fills 32 bits; they hold one of 8 or 16
        return 255 if high <= 255 else 65535
    return 2**bits - 1


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """convert() would clip deep grey, not scale it."""
    values, tiff_tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "F":
        levels = (values * (255 / _float_white(values))).round().clip(0, 255)
    else:
        bits = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
        levels = values.astype(np.int32) * 255 // _integer_white(values, bits)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        levels = 255 - levels
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 255
    return Image.fromarray(levels.astype(np.uint8))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bit_grey(image)
    elif image.mode == "La":  # converts to nothing else
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, RuntimeError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "Pillow does not know its format" if unknown else error
        raise ValueError(f"cannot read the image {source}: {cause}") from error


def _fitted(stored: Image.Image, size: Pair) -> Array:
    stored.load()  # turns a TIFF and drops its tag, so the tag is read afterwards
    image, turn = _rgb(stored), _turn(stored)
    if turn is not None:
        image = image.transpose(turn)
    return np.asarray(ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR))


def read_image(source: str | os.PathLike[str] | Image.Image, size: Pair) -> Array:
    """From a file, or from a caller's image, which stays as it is."""
    if isinstance(source, Image.Image):
        with _blaming(source):
            return _fitted(source, size)
    with open(source, "rb") as file, _blaming(source):
        stored = Image.open(file)
        stored.draft(None, (2 * max(size),) * 2)  # JPEG decodes much faster at a lower scale
        return _fitted(stored, size)
