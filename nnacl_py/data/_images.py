"""One image file as upright 8-bit RGB. Needs Pillow."""

import contextlib
import hashlib
import os
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .._base.arrays import Array
from .._base.checks import Pair
from .._base.framing import COVER, Framing

with contextlib.suppress(ImportError):  # the error for such a photo says what to install
    import pillow_heif

    pillow_heif.register_heif_opener()

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = [UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]
WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
# Resampling leaves floats beyond black and white, by up to this share of the range.
OVERSHOOT = 0.25
# Fractions above 1 that stay below this are no picture in 0..255: it would be black.
DIMMEST_PEAK = 16
MOST_SCALED_PIXELS = 1 << 26
DIGEST_SIDE = 64  # the least to which a JPEG is decoded, to tell it from others
PHOTO_FORMATS = {"JPEG", "MPO", "PNG", "GIF", "WEBP", "TIFF", "BMP", "HEIF", "AVIF"}
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)


class UnreadableImageError(ValueError):
    def __init__(self, source: object, cause: str) -> None:
        super().__init__(source, cause)
        self.source, self.cause = source, cause

    def __str__(self) -> str:
        return f"cannot read the image {self.source}: {self.cause}"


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
def blaming_image(source: object) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, RuntimeError, Image.DecompressionBombError) as error:
        cause = str(error)
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "Pillow does not know its format"
            if str(source).lower().endswith((".heic", ".heif")) and "HEIF" not in Image.OPEN:
                cause = "it needs nnacl_py's 'heic' extra: run `pip install pillow-heif`"
        raise UnreadableImageError(source, cause) from error


def _scaled_size(image: Image.Image, scale_to: Pair | int | str) -> Pair:
    """Returns the height and the width, rounded as transformers rounds them."""
    if isinstance(scale_to, str):
        return image.height, image.width
    if isinstance(scale_to, tuple):
        return scale_to
    longer = int(scale_to * max(image.size) / min(image.size))
    if longer * scale_to > MOST_SCALED_PIXELS:
        raise ValueError(f"at {image.width}×{image.height} it is too narrow to scale")
    return (longer, scale_to) if image.width <= image.height else (scale_to, longer)


def _framed(image: Image.Image, framing: Framing) -> Array:
    (height, width), resample = framing.size, Image.Resampling(framing.resample)
    if framing.scale_to == COVER:
        return np.asarray(ImageOps.fit(image, (width, height), resample))
    image = image.resize(_scaled_size(image, framing.scale_to)[::-1], resample)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return np.asarray(image.crop((left, top, left + width, top + height)))  # black beyond its edge


def framed_array(pixels: Array, framing: Framing) -> Array:
    """Frames an image of uint8 with the channels last."""
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0)]
    return np.stack([_framed(plane, framing) for plane in planes], -1)


def turned_upright(stored: Image.Image, image: Image.Image) -> Image.Image:
    """Turns ``image`` as the tags of ``stored`` say, which must have been loaded."""
    return image if (turn := _turn(stored)) is None else image.transpose(turn)


def _upright(stored: Image.Image) -> Image.Image:
    stored.load()  # turns a TIFF and drops its tag, so the tag is read afterwards
    return turned_upright(stored, _rgb(stored))


def upright_size(source: str | Image.Image) -> Pair:
    """Gives the height and the width with which a photo is shown."""
    with contextlib.ExitStack() as stack, blaming_image(source):
        stored = stack.enter_context(Image.open(source)) if isinstance(source, str) else source
        if stored.format == "TIFF":
            stored.load()
        return stored.size if _turn(stored) in SIDEWAYS else stored.size[::-1]


def read_image(source: str | os.PathLike[str] | Image.Image, framing: Framing) -> Array:
    """Reads an image from a file, or from a caller's image, which stays as it is."""
    if isinstance(source, Image.Image):
        with blaming_image(source):
            return _framed(_upright(source), framing)
    with open(source, "rb") as file, blaming_image(source):
        stored = Image.open(file)
        # JPEG decodes much faster at a lower scale, but not to an image processor's pixels.
        if framing.scale_to == COVER:
            stored.draft(None, (2 * max(framing.size),) * 2)
        return _framed(_upright(stored), framing)


def pixel_digest(path: str) -> bytes:
    """Gives what a photo shares with its copies, whatever their names and tags."""
    with blaming_image(path), open(path, "rb") as file:
        if not file.peek(1):
            raise ValueError("it is empty")
        stored = Image.open(file)
        stored.draft(None, (DIGEST_SIDE, DIGEST_SIDE))
        content = _upright(stored).tobytes()
        if stored.format in ("HEIF", "AVIF"):  # their decoders' rounding changes between versions
            file.seek(0)
            content = file.read()
        return hashlib.blake2b(content).digest()


def is_photo(path: str) -> bool:
    """Tells by a file's first bytes."""
    try:
        with Image.open(path) as image:
            return image.format in PHOTO_FORMATS
    except Image.DecompressionBombError:
        return True
    except (*DAMAGE, RuntimeError):
        return False
