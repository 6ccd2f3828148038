"""The ways to state how a model's pixels are scaled, and the statistics that each stands for."""

from typing import Any

import numpy as np

from .arrays import Array

# What torchvision's and timm's ImageNet weights expect, for pixels from 0 to 255.
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
NAMED = {"unit": (0, 255), "imagenet": (IMAGENET_MEAN, IMAGENET_STD), "none": (0, 1)}


def statistics(normalization: Any, white: float = 1) -> tuple[Array, Array]:
    """Returns the mean and the standard deviation, for pixels from 0 to ``white``."""
    try:
        if isinstance(normalization, str):
            mean, std = (np.array(part, float) * white / 255 for part in NAMED[normalization])
        else:
            mean, std = (np.array(normalization[key], float) * white for key in ("mean", "std"))
        if np.isfinite(mean + std).all() and (std > 0).all() and max(mean.ndim, std.ndim) <= 1:
            return np.atleast_1d(mean), np.atleast_1d(std)
    except (TypeError, ValueError, LookupError):
        pass
    raise ValueError(
        "normalize must be 'unit', 'imagenet', 'none' or a dict of 'mean' and 'std' for pixels "
        f"from 0 to 1, not {normalization!r:.60}"
    )


def normalization_of(mean: Array, std: Array, white: float) -> Any:
    """Returns the inverse of :func:`statistics`: a name where there is one."""
    for name in NAMED if white == 255 else ():
        named = [part.astype(np.float32).tolist() for part in statistics(name, white)]
        if [np.ravel(part).astype(np.float32).tolist() for part in (mean, std)] == named:
            return name
    mean, std = (np.ravel(part).astype(float) / white for part in (mean, std))
    return {"mean": mean.tolist(), "std": std.tolist()}
