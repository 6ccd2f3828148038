"""Data sets, their augmentation, and the scaling of their pixels."""

from .._base.normalization import IMAGENET_MEAN, IMAGENET_STD
from ._augmented import Augmented
from ._digits import load_digits
from ._idx import load_idx_dataset
from ._image_folder import ImageFolder
from ._normalized import Normalized

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Augmented",
    "ImageFolder",
    "Normalized",
    "load_digits",
    "load_idx_dataset",
]
