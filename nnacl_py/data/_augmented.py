"""Random flips and crops that follow from the trainer's seed."""

import numbers
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from .._base.reading import current_purpose
from ._view import View

USUAL_CROP = 0.125  # four pixels of CIFAR's 32
STREAM = 1  # apart from the shuffle's numbers


def _checked_crop(crop: Any) -> int | float:
    if crop is None or isinstance(crop, (bool, np.bool_)):
        return USUAL_CROP if crop else 0
    if isinstance(crop, numbers.Integral):
        return checks.integer("crop", crop, 0)
    if not 0 <= (share := checks.real("crop", crop)) < 1:
        raise ValueError(f"crop must be a share of the side below 1, or whole pixels, not {crop}")
    return share


def _windows(size: int, crop: int | float, draws: Array) -> Array:
    """Returns the pixels along one axis, for each draw. Beyond its edges the image is mirrored."""
    reach = crop if isinstance(crop, int) else round(crop * size)
    shifts = (draws * (2 * reach + 1)).astype(np.int64) - reach
    places = (np.arange(size) + shifts[:, None]) % (2 * size)
    return np.minimum(places, 2 * size - 1 - places)


class Augmented(View):
    """Gives ``fit`` images that are flipped and cropped at random, and differently in each epoch.

    What happens to a row follows from the trainer's seed, the epoch and the row's number, so a
    resumed run is exact. ``evaluate``, ``report`` and ``predict`` see the images unchanged. Pixels
    are only moved, so wrap per-pixel labels too, with the same arguments: they then move alike.

    Parameters
    ----------
    x : images of shape (rows, height, width) or (rows, height, width, channels).
    flip : mirror half of them, left to right. Turn it off for digits and writing.
    crop : how far a window of the image's own size may move each way: whole pixels, or a share of
        the side. What it finds beyond the edge is the image's reflection.
    seed : for indexing in a loop of your own, which draws anew each time.

    >>> photos = ImageFolder("photos", 96)
    >>> trainer.fit(Normalized(Augmented(photos)), photos.labels, epochs=10)
    """

    def __init__(
        self, x: Any, *, flip: bool = True, crop: float = USUAL_CROP, seed: int = 0
    ) -> None:
        super().__init__(x)
        self._flip, self._crop = checks.flag("flip", flip), _checked_crop(crop)
        self._rng = np.random.default_rng(checks.seed(seed))
        self._epoch_draws: tuple[Any, Array] = None, np.empty((0, 3))

    @property
    def _is_random(self) -> bool:
        return self._flip or self._crop > 0

    @property
    def _preparation(self) -> Any:
        return getattr(self._x, "_preparation", None)

    def _draws(self, purpose: tuple[int, int] | None, rows: Array) -> Array:
        if purpose is None:
            return self._rng.random((rows.size, 3))
        key, draws = self._epoch_draws
        if key != (purpose, len(self)):
            draws = np.random.default_rng([*purpose, STREAM]).random((len(self), 3))
            self._epoch_draws = (purpose, len(self)), draws
        return draws[rows.ravel()]

    def __getitem__(self, index: Any) -> Array:
        is_numbers = isinstance(index, np.ndarray) and index.dtype.kind in "iu"
        rows = index if is_numbers else np.arange(len(self))[index]
        batch = real_array("x", self._x[index])
        if len(shape := batch.shape[rows.ndim :]) not in (2, 3):
            raise ValueError(f"Augmented needs images, but the rows of x have shape {shape}")
        if (purpose := current_purpose()) == "inference" or not self._is_random:
            return batch
        down, across, mirror = self._draws(purpose, rows).T
        lines, columns = (_windows(n, self._crop, d) for n, d in zip(shape, (down, across)))
        if self._flip:
            columns = np.where(mirror[:, None] < 0.5, columns[:, ::-1], columns)
        images = batch.reshape(rows.size, *shape)
        moved = np.empty(images.shape, images.dtype)
        for i, image in enumerate(images):
            image.take(lines[i], 0).take(columns[i], 1, moved[i], "clip")  # "clip" needs no buffer
        return moved.reshape(batch.shape)
