"""How photos, arrays of pixels and rows of features become a model's input."""

from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.checks import Pair
from .._base.framing import COVER, Framing
from .._base.normalization import statistics
from .._model.model import Model
from .._provenance.image_processor import processor_facts
from .._provenance.meaning import meaning_of
from .._provenance.meaning_files import files_of
from ..data import Normalized
from ..data._photos import Photos
from ..data._view import View

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow


def takes_images(model: Model) -> bool:
    return isinstance(model.input_shape, tuple) and len(model.input_shape) == 3


def fixed_size(model: Model) -> Pair | None:
    """Of its images, if its graph allows only one."""
    is_fixed = takes_images(model) and None not in model.input_shape[:2]
    return model.input_shape[:2] if is_fixed else None


def framing_of(model: Model, size: Pair | None = None) -> Framing | None:
    """How it sees photos, if it takes images and their size is known. ``size`` is the user's."""
    if size and fixed_size(model) not in (None, size):
        height, width = model.input_shape[:2]
        raise ValueError(f"--size must be left out: the model takes only {height}×{width} pixels")
    if not takes_images(model):
        return None
    if (meaning := meaning_of(model)).framing is None:
        processor_facts(files_of(model))  # raises, if there is a processor that was refused
    return meaning.with_facts({"size": size or meaning.size}).framing_for(model.input_shape)


class _Framed(View):
    """Arrays of images as an image processor would frame them, which it does in eight bits."""

    def __init__(self, x: Any, framing: Framing, white: float) -> None:
        super().__init__(x)
        self._framing, self._step = framing, np.float32(white / 255)

    def __getitem__(self, index: Any) -> Array:
        from ..data._images import framed_array  # needs Pillow

        levels = (self._x[index] / self._step).round().clip(0, 255).astype(np.uint8)
        return np.stack([framed_array(image, self._framing) for image in levels]) * self._step


def framed(x: Any, framing: Framing | None, scaling: "Scaling") -> Any:
    """Photos are framed as they are read. Other images need it only for an image processor."""
    if framing is None or framing.scale_to == COVER or isinstance(x, Photos) or len(x.shape) != 4:
        return x
    return x if scaling.normalization == "none" else _Framed(x, framing, scaling.white)


class _Scaled(Normalized):
    """Rows whose scale is settled, so that it needs no check and ``fit`` has nothing to record."""

    _preparation = None

    def __init__(self, x: Any, mean: Array, std: Array, size: Pair | None) -> None:
        super().__init__(x, mean, std, size=size)
        self._scale_checked = True


class _Grey(View):
    def __getitem__(self, index: Any) -> Array:
        batch = self._x[index]
        return (batch * LUMA).sum(-1, keepdims=True).round() if batch.shape[-1] == 3 else batch


class Scaling(NamedTuple):
    normalization: Any = "unit"
    white: float = 255  # the value of a white pixel

    def statistics(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, on the scale of ``white``."""
        return statistics(self.normalization, self.white)

    def applied(self, x: Any, size: Pair | None, channels: int | None) -> Normalized:
        """``channels`` are the model's, where it is made already."""
        if channels == 1 and self.white > 1 and x[np.arange(1)].shape[-1] == 3:
            x = _Grey(x)
        mean, std = (np.ones(3 if channels == 3 else 1) * part for part in self.statistics())
        return _Scaled(x, mean, std, size)

    def __str__(self) -> str:
        divisor = self.white / 255 if self.normalization == "none" else self.white
        divided = f"pixels are divided by {divisor:g}"
        scaling = "values are used as they are" if divisor == 1 else divided
        if self.normalization in ("unit", "none"):
            return scaling
        if self.normalization == "imagenet":
            return f"{scaling}, then normalised by ImageNet's mean and std"
        mean, std = (np.round(self.normalization[key], 4).tolist() for key in ("mean", "std"))
        return f"{scaling}, then normalised by mean {mean} and std {std}"
