"""What an array's numbers are divided by, since unlike a photo it does not say what white is.

Training settles that from all its rows, and the model records it. Later arrays are held to the
record, so that no row's answer depends on the rows beside it: one that may well be on another
scale is refused.
"""

from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.normalization import statistics
from .._provenance.meaning import Meaning
from ..data._normalized import SCALED_PEAK, UNSCALED_PEAK
from .pixels import Scaling

UNDERSHOOT = -0.25  # resampling leaves pixels in 0..1 this far below black
VALUES_AT_ONCE = 1 << 20


class Values(NamedTuple):
    """All that matters of an array."""

    low: float
    high: float
    are_whole: bool
    dtype: np.dtype
    are_images: bool

    @classmethod
    def of(cls, x: Array) -> "Values":
        parts = batch_ranges(0, len(x), max(VALUES_AT_ONCE // x[0].size, 1))
        are_whole = x.dtype.kind != "f" or not any((x[a:b] % 1).any() for a, b in parts)
        return cls(float(x.min()), float(x.max()), are_whole, x.dtype, x.ndim > 2)

    @property
    def are_within_unit(self) -> bool:
        """Whether they may be pixels from 0 to 1. Integers of 0 and 1 are more likely a mask."""
        return self.dtype.kind == "f" and self.low >= UNDERSHOOT and self.high <= SCALED_PEAK

    @property
    def may_be_pixels(self) -> bool:
        """Of the usual kind, from 0 to 255."""
        return self.low >= 0 and 1 < self.high <= 255

    def white(self) -> float:
        """The value of white, if these are training's rows; or 1, where they are no pixels."""
        if self.dtype.kind in "iu":
            return 1 if self.high <= 1 else max(255, self.high)
        is_picture = self.are_images and self.high >= UNSCALED_PEAK
        return 255 if self.may_be_pixels and (self.are_whole or is_picture) else 1

    def refusal(self, name: str, source: str, trained: float | None) -> ValueError:
        training = f"{source} does not say what its training rows were divided by"
        if trained is not None:
            use = "used as they are" if trained == 1 else f"divided by {trained:g}"
            training = f"the training rows of {source} were {use}"
        return ValueError(
            f"{name} has values from {self.low:g} to {self.high:g}, and {training}; "
            "say what to divide these by, as with --white 255, or give --normalize none to use "
            "them as they are"
        )


def _white_of_images(values: Values, trained: float | None) -> float | None:
    """An image's type, or its fractions, may show that it is on the other usual scale."""
    if trained and 1 < trained < values.high / 2:
        return None
    if values.dtype.kind != "f":
        if trained == 1:
            return None if values.high == 1 else 255
        return trained or 255
    if trained == 1:
        return None if values.are_whole and values.may_be_pixels else 1
    if values.low < UNDERSHOOT and not values.are_whole:
        return None if trained else 1
    if values.high > (1 if values.are_whole else SCALED_PEAK) or values.high == 0:
        return trained or 255
    return None if values.are_whole else 1


def _white_of_rows(values: Values, trained: float | None) -> float | None:
    """Features may have any values, so they get the model's scale or a question."""
    if trained is None:
        return 255 if values.dtype == np.uint8 else None if values.may_be_pixels else 1
    if trained == 1:
        return None if values.dtype == np.uint8 and values.high >= 128 else 1
    return None if values.low >= 0 and values.high <= 1 and not values.are_whole else trained


def _unknown_scaling(source: str) -> ValueError:
    return ValueError(
        f"{source} does not say how its pixels were scaled; give --normalize unit, imagenet, none "
        "or MEAN/STD (in Python, normalize=), or set metadata['normalize'] before saving it"
    )


def scaling_for(
    x: Any,
    name: str,
    source: str,
    meaning: Meaning,
    white: float | None = None,
    given_white: float | None = None,
) -> Scaling:
    """For the rows ``name``, and the model ``source``, which has this meaning.

    ``white`` is what the rows' format says, as a photo's does; ``given_white`` is the user's word.
    """
    normalization, trained = meaning.normalize, meaning.white
    if white and given_white:
        raise ValueError(f"--white is for .npy and .npz files, and not for {name}")
    are_pixels = white or (x.ndim > 2 and x.dtype == np.uint8)
    if are_pixels and normalization and (statistics(normalization)[1] >= UNSCALED_PEAK).all():
        raise ValueError("normalize takes a mean and a std for pixels from 0 to 1; divide by 255")
    if white or given_white:
        if white and normalization is None:
            raise _unknown_scaling(source)
        return Scaling(normalization or "unit", white or given_white or 1)
    values = Values.of(x)
    if normalization is None:
        is_picture = values.are_images and values.white() > 1 and trained is None
        if is_picture or (values.dtype == np.uint8 and values.high > 1):
            raise _unknown_scaling(source)
        return Scaling("unit", trained or 1)
    if normalization == "none":
        return Scaling(normalization, 255)
    if trained is None and normalization != "unit" and values.low < UNDERSHOOT:
        raise values.refusal(name, source, trained)  # they would be normalised twice
    if white := (_white_of_images if values.are_images else _white_of_rows)(values, trained):
        return Scaling(normalization, white)
    raise values.refusal(name, source, trained)
