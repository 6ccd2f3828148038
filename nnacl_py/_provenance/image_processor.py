"""transformers' ``preprocessor_config.json`` as facts about a model's pixels, and back."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base import checks
from .._base.checks import Pair
from .._base.framing import BICUBIC, BILINEAR, UNSCALED, Framing
from .._base.normalization import statistics
from .._files.json_files import json_bytes, json_object
from .origin import CONFIG

PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"  # may hold the same settings, and then comes first

# What each class assumes for a key that its file leaves out.
_VIT: dict[str, Any] = {
    **{"do_resize": True, "size": 224, "default_to_square": True, "resample": BILINEAR},
    **{"do_center_crop": False, "crop_size": None, "do_rescale": True, "rescale_factor": 1 / 255},
    **{"do_normalize": True, "image_mean": 0.5, "image_std": 0.5},
}
_DEIT = _VIT | {"size": 256, "resample": BICUBIC, "do_center_crop": True, "crop_size": 224}
_CLIP = _DEIT | {
    "size": 224,
    "default_to_square": False,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
DEFAULTS = {"ViT": _VIT, "DeiT": _DEIT, "Bit": _CLIP, "CLIP": _CLIP}
CLASSES_OF_FAMILIES = {"vit": "ViT", "dinov2": "Bit"}


def _object(files: Mapping[str, str | bytes], name: str) -> dict[str, Any]:
    content = files.get(name, "{}")
    return json_object(content.encode() if isinstance(content, str) else content)


def _with_defaults(settings: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    if {"AutoImageProcessor", "AutoFeatureExtractor"} & set(settings.get("auto_map") or ()):
        raise ValueError("auto_map names code of its own, which is never run")
    named = (
        settings.get("image_processor_type")
        or settings.get("feature_extractor_type")
        or config.get("image_processor_type")
        or CLASSES_OF_FAMILIES.get(str(config.get("model_type")))
    )
    kind = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
    if kind not in DEFAULTS:
        raise ValueError(
            f"image_processor_type {named!r:.80} is not implemented; "
            f"there are the processors of {', '.join(DEFAULTS)}"
        )
    given = DEFAULTS[kind] | settings
    if kind == "CLIP" and given.get("use_square_size"):
        given["size"] = [_CLIP["size"]] * 2
    return given


def _sides(key: str, value: Any) -> Pair:
    if isinstance(value, dict):
        if value.keys() != {"height", "width"}:
            raise ValueError(
                f"{key} with the keys {checks.listing(list(value))} is not implemented"
            )
        value = value["height"], value["width"]
    return checks.pair(key, value)


def _scale_to(settings: dict[str, Any]) -> Pair | int | str:
    if not settings["do_resize"]:
        return UNSCALED
    if isinstance(size := settings["size"], dict):
        size = {key: value for key, value in size.items() if value is not None}
        if size.keys() == {"shortest_edge"}:
            return checks.integer("size", size["shortest_edge"])
    is_shortest_edge = isinstance(size, int) and not settings["default_to_square"]
    return size if is_shortest_edge else _sides("size", size)


def _framing(settings: dict[str, Any]) -> Framing:
    scale_to = _scale_to(settings)
    if settings["do_center_crop"]:
        size = _sides("crop_size", settings["crop_size"])
    elif isinstance(scale_to, tuple):
        size = scale_to
    else:
        cause = "do_resize is false" if scale_to == UNSCALED else "size is a shortest edge"
        raise ValueError(f"{cause} and do_center_crop is false, so photos get no one size")
    pad_size = settings.get("pad_size") if settings.get("do_pad") else None
    if pad_size and _sides("pad_size", pad_size) != size:
        raise ValueError("do_pad with a pad_size is not implemented")
    resample = BILINEAR if scale_to == UNSCALED else settings["resample"]
    return Framing.checked({"size": size, "scale_to": scale_to, "resample": resample})


def _normalization(settings: dict[str, Any]) -> Any:
    """Any rescaling becomes part of the statistics, which are for pixels from 0 to 1."""
    factor = settings["rescale_factor"] if settings["do_rescale"] else 1
    white = round(255 * checks.positive("rescale_factor", factor), 12)
    mean, std = settings["image_mean"], settings["image_std"]
    if not settings["do_normalize"]:
        mean, std = 0, 1
    try:
        statistics({"mean": mean, "std": std})
    except ValueError:
        raise ValueError("image_mean and image_std must be numbers, and the std above 0") from None
    return {"mean": np.divide(mean, white).tolist(), "std": np.divide(std, white).tolist()}


def processor_facts(files: Mapping[str, str | bytes]) -> dict[str, Any]:
    """Returns what an image processor's files state, which is nothing if there are none.

    A setting that cannot be followed is an error that names it.
    """
    try:
        settings = _object(files, PROCESSOR).get("image_processor")
        if settings is None and PREPROCESSOR not in files:
            return {}
        settings = _with_defaults(settings or _object(files, PREPROCESSOR), _object(files, CONFIG))
        framing = _framing(settings)
        return {"normalize": _normalization(settings), "size": framing.size, "framing": framing}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot follow {PREPROCESSOR}: {error}") from None


def usable_processor_facts(files: Mapping[str, str | bytes]) -> dict[str, Any]:
    """A processor that is refused matters only to those who would use it."""
    with contextlib.suppress(ValueError):
        return processor_facts(files)
    return {}


def processor_file(framing: Framing, normalization: Any, channels: int) -> bytes:
    """Makes transformers prepare a photo as the model was trained to see it."""
    mean, std = (np.ones(channels) * part for part in statistics(normalization))
    (height, width), scale_to = framing.size, framing.scale_to
    size = {"shortest_edge": scale_to if isinstance(scale_to, int) else max(height, width)}
    if isinstance(scale_to, tuple):
        size = {"height": scale_to[0], "width": scale_to[1]}
    settings = {
        "image_processor_type": "BitImageProcessor",
        "do_resize": scale_to != UNSCALED,
        "size": size,
        "resample": framing.resample,
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_convert_rgb": channels == 3,
        "image_mean": mean.tolist(),
        "image_std": std.tolist(),
    }
    return json_bytes(settings)
