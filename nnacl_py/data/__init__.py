"""Data sets, their augmentation, and the scaling of their pixels."""

from ._augmented import Augmented
from ._digits import load_digits
from ._idx import load_idx_dataset
from ._image_folder import ImageFolder
from ._normalized import IMAGENET_MEAN, IMAGENET_STD, Normalized

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Augmented",
    "ImageFolder",
    "Normalized",
    "load_digits",
    "load_idx_dataset",
]
