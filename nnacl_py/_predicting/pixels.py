"""How pixels become a model's input."""

import json
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array, float_array
from .._base.checks import Pair
from .._model.model import Model
from .._text.files import parse_json
from ..data import IMAGENET_MEAN, IMAGENET_STD, Normalized
from ..data._view import View
from .carried import files_of

PREPROCESSOR = "preprocessor_config.json"
USUAL_SIZE = 224
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow


def _preprocessor(model: Model) -> dict[str, Any]:
    settings = parse_json(files_of(model).get(PREPROCESSOR, "{}"), PREPROCESSOR)
    if not isinstance(settings, dict):
        raise ValueError(f"{PREPROCESSOR} must hold a JSON object")
    return settings


def normalization_of(model: Model) -> Any:
    """``"unit"``, ``"imagenet"``, a dict of ``"mean"`` and ``"std"``, or None if it is unknown."""
    if "normalize" in model.metadata or not (settings := _preprocessor(model)):
        return model.metadata.get("normalize")
    if not settings.get("do_normalize", True):
        return "unit"
    return {"mean": settings.get("image_mean", 0.5), "std": settings.get("image_std", 0.5)}


def size_of(model: Model) -> Pair | None:
    """Of the images that it takes, if it takes images."""
    if not isinstance(shape := model.input_shape, tuple) or len(shape) != 3:
        return None
    if None not in shape[:2]:
        return shape[:2]
    settings = _preprocessor(model)
    cropped = settings.get("do_center_crop") and settings.get("crop_size")
    size = model.metadata.get("size") or cropped or settings.get("size") or USUAL_SIZE
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    try:
        height, width = checks.pair("the size of its images", size)
    except TypeError as error:
        raise ValueError(error) from None
    return shape[0] or height, shape[1] or width


class _Grey(View):
    def __getitem__(self, index: Any) -> Array:
        batch = self._x[index]
        return (batch * LUMA).sum(-1, keepdims=True).round() if batch.shape[-1] == 3 else batch


class Scaling(NamedTuple):
    normalization: Any
    white: float = 255  # the value of a white pixel

    def statistics(self, channels: int = 1) -> tuple[Array, Array]:
        """The mean and the standard deviation, on the scale of ``white``."""
        if self.normalization == "unit":
            return np.zeros(channels), np.full(channels, self.white)
        if self.normalization == "imagenet":
            mean, std = np.array([IMAGENET_MEAN, IMAGENET_STD]) * self.white / 255
            return mean, std
        try:
            mean, std = (float_array(key, self.normalization[key]) for key in ("mean", "std"))
        except (TypeError, LookupError):
            raise ValueError(
                "normalize must be 'unit', 'imagenet' or a dict of 'mean' and 'std' for pixels "
                f"from 0 to 1, not {self.normalization!r:.60}"
            ) from None
        return np.ones(channels) * mean * self.white, np.ones(channels) * std * self.white

    def applied(self, x: Any, size: Pair | None, channels: int | None) -> Normalized:
        """``channels`` are the model's, where it is made already."""
        if channels == 1 and self.white > 1 and x[np.arange(1)].shape[-1] == 3:
            x = _Grey(x)
        return Normalized(x, *self.statistics(3 if channels == 3 else 1), size=size)

    def __str__(self) -> str:
        divided = f"pixels are divided by {self.white:g}"
        scaling = "values are used as they are" if self.white == 1 else divided
        if self.normalization == "unit":
            return scaling
        if self.normalization == "imagenet":
            return f"{scaling}, then normalised by ImageNet's mean and std"
        mean, std = (self.normalization[key] for key in ("mean", "std"))
        return f"{scaling}, then normalised by mean {mean} and std {std}"


def preprocessor_file(size: Pair, normalization: Any) -> bytes:
    """Makes transformers prepare a photo as we do: scaled to cover the size, and cropped."""
    mean, std = Scaling(normalization, 1).statistics(3)
    settings = {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": max(size)},
        "resample": 2,  # bilinear
        "do_center_crop": True,
        "crop_size": {"height": size[0], "width": size[1]},
        "image_mean": mean.round(7).tolist(),
        "image_std": std.round(7).tolist(),
    }
    return json.dumps(settings, indent=2).encode()
