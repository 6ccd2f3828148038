"""Scales pixels one batch at a time, so that a data set can stay uint8 or on disk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, float_array, real_array
from .._base.normalization import normalization_of
from .._base.reading import sources_of
from ._augmented import Augmented
from ._view import View

# Pixels that were never scaled reach the first, and scaled ones stay within the second.
UNSCALED_PEAK = 16
SCALED_PEAK = 2
ROWS_SAMPLED = 32


def _resampled(images: Array, axis: int, size: int) -> Array:
    """Interpolates linearly between pixel centres."""
    old = images.shape[axis]
    if old == size:
        return images
    places = ((np.arange(size) + 0.5) * old / size - 0.5).clip(0, old - 1)
    below = places.astype(np.intp)
    weights = (places - below).astype(np.float32).reshape(-1, *[1] * (-axis - 1))
    lower, upper = images.take(below, axis), images.take(np.minimum(below + 1, old - 1), axis)
    return lower + (upper - lower) * weights


def _check_scale(batch: Array, mean: Array, std: Array) -> None:
    """Refuses statistics for pixels from 0 to 1 on pixels from 0 to 255, and the reverse.

    Where the numbers may be measurements, with a rare peak or a quiet stretch, it only warns.
    """
    low, high = float(batch.min()), float(batch.max())
    may_be_pixels = batch.dtype == np.uint8 or (batch.ndim >= 3 and low >= 0)
    if may_be_pixels and high >= UNSCALED_PEAK and (std < 1).all() and (abs(mean) <= 1).all():
        is_certain = batch.dtype == np.uint8 or batch.mean() >= UNSCALED_PEAK
        advice = (
            f"x has pixels up to {high:g}, but mean and std are for pixels from 0 to 1; "
            "multiply both by 255, as IMAGENET_MEAN and IMAGENET_STD are"
        )
    elif max(-low, high) <= SCALED_PEAK and (std >= UNSCALED_PEAK).all() and (batch % 1).any():
        is_certain = (mean >= UNSCALED_PEAK).all() or (std == 255).all()
        advice = (
            f"x is scaled already, to {low:.3g}..{high:.3g}, but mean and std are for pixels "
            "from 0 to 255; divide both by 255, or pass the pixels unscaled"
        )
    else:
        return
    if is_certain:
        raise ValueError(advice)
    checks.warn(advice)


class Normalized(View):
    """Is a lazy ``(x - mean) / std``, in float32.

    Statistics for pixels from 0 to 1 on pixels from 0 to 255, or the reverse, are an error when
    rows are first read.

    Parameters
    ----------
    x : an array or another data set.
    mean, std : numbers, or one value per channel. Three values turn grey images into RGB.
    size : also resizes images, by linear interpolation without antialiasing.

    >>> pixels = Normalized(ImageFolder("photos", 224), IMAGENET_MEAN, IMAGENET_STD)
    """

    def __init__(
        self, x: Any, mean: Any = 0, std: Any = 255, *, size: int | Sequence[int] | None = None
    ) -> None:
        super().__init__(x)
        self._mean, self._std = float_array("mean", mean), float_array("std", std)
        self._size = None if size is None else checks.pair("size", size)
        if not (np.isfinite(self._mean).all() and (self._std > 0).all()):
            raise ValueError("mean must be finite, and std above 0")
        self._scale_checked = False

    @property
    def _preparation(self) -> dict[str, Any] | None:
        """Returns what a model that is fitted to this records, if ``x`` is photos or an array."""
        size = {"size": self._size} if self._size else {}
        if (inner := getattr(self._x, "_preparation", None)) and inner["normalize"] == "none":
            return inner | size | {"normalize": normalization_of(self._mean, self._std, 255)}
        stored = sources_of(self._x)[0] if isinstance(self._x, Augmented) else self._x
        if not isinstance(stored, np.ndarray):
            return None
        sample, divisor = stored[:ROWS_SAMPLED], float(self._std.max())
        are_pixels = sample.dtype == np.uint8 or (
            sample.ndim > 2 and sample.min() >= 0 and UNSCALED_PEAK <= sample.max() <= 255
        )
        only_divides = not self._mean.any() and (self._std == divisor).all()
        if only_divides and (are_pixels or sample.ndim > 2) and sample.max() <= divisor:
            return size | {"normalize": "unit", "white": divisor}
        white = 255 if are_pixels else 1
        return size | {"normalize": normalization_of(self._mean, self._std, white), "white": white}

    def __getitem__(self, index: Any) -> Array:
        stored = real_array("x", self._x[index])
        batch = float_array("x", stored)
        channels = {batch.shape[-1] if batch.ndim else 1, self._mean.size, self._std.size} - {1}
        if len(channels) > 1:
            raise ValueError(
                f"x has {batch.shape[-1:]} channels, "
                f"but mean has {self._mean.size} and std {self._std.size}"
            )
        if not self._scale_checked and stored.any():  # black says nothing of the scale
            _check_scale(stored, self._mean, self._std)
            self._scale_checked = True
        if self._size is not None:
            if batch.ndim < 3:
                raise ValueError(f"size needs images, but x gave shape {batch.shape}")
            batch = _resampled(_resampled(batch, -2, self._size[1]), -3, self._size[0])
        if batch.ndim < 3:
            return (batch - self._mean) / self._std
        # With a whole line of each, NumPy's inner loop is longer than three channels.
        line = np.broadcast_shapes(batch.shape[-2:], self._mean.shape, self._std.shape)
        mean, std = (np.broadcast_to(a, line).copy() for a in (self._mean, self._std))
        scaled = batch - mean
        scaled /= std
        return scaled
