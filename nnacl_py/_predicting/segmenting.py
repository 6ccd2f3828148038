"""A model that labels pixels at work: masks at the photos' own sizes, their files and scores."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.checks import Pair
from .._base.framing import Framing
from .._base.system import path_key
from .._files.replacing import replace_file
from ..data._image_folder import images_under
from ..data._images import upright_size
from ..data._mask_files import encoded_mask, enlarged_classes
from ..data._masks import IGNORED, Coding, Masks
from ..data._photos import Photos
from .pipeline import Pipeline

PHOTOS_AT_ONCE = 4  # each has a logit for every pixel and class


def squeezed(size: Pair) -> Framing:
    """Gives the framing that keeps all of a photo, so that every pixel gets an answer."""
    return Framing(size, size)


def mask_paths(inputs: Sequence[str], folder: str) -> dict[str, str]:
    """Maps each mask's file to its photo's. None may exist: it might be a mask drawn by hand."""
    photos: dict[str, str] = {}
    owners: dict[str, str] = {}
    for given in inputs:
        base = given if (is_folder := os.path.isdir(given)) else os.path.dirname(given) or os.curdir
        if not (found := list(images_under(given)) if is_folder else [given]):
            raise ValueError(f"{given} has no images")
        for photo in found:
            path = os.path.join(folder, f"{os.path.splitext(os.path.relpath(photo, base))[0]}.png")
            if (owner := owners.setdefault(path_key(path), photo)) != photo:
                raise ValueError(f"{owner} and {photo} would both get the mask {path}")
            photos[path] = photo
    if taken := list(filter(os.path.lexists, photos)):
        raise ValueError(f"these exist, so name another --output: {checks.listing(taken, 3)}")
    return photos


class Segmenter:
    def __init__(self, pipeline: Pipeline) -> None:
        shape, meaning = pipeline.model.output_shape, pipeline.meaning
        if not isinstance(shape, tuple) or len(shape) != 3 or shape[2] == 1:
            raise ValueError(f"{pipeline.source} does not give each pixel a logit for each class")
        self._pipeline, self.size = pipeline, pipeline.framing().size
        self.classes = list(meaning.classes or map(str, range(shape[2])))
        if len(self.classes) != shape[2]:
            raise ValueError(f"{pipeline.source} must name {shape[2]} classes, not {self.classes}")
        stored = meaning.masks or Coding(list(range(shape[2])))._asdict()
        self.coding = Coding.restored(stored, shape[2])

    def masks(self, items: Sequence[Any]) -> Iterator[Array]:
        """Gives the number of each pixel's class, for paths or PIL images."""
        sources = self._pipeline.photos(items).paths
        for start, end in batch_ranges(0, len(sources), PHOTOS_AT_ONCE):
            photos = Photos(sources[start:end], squeezed(self.size), cache_bytes=0)
            (batch,) = self._pipeline.of_photos(photos[:])
            for source, logits in zip(photos.paths, batch):
                yield enlarged_classes(logits, upright_size(source))

    def write(self, mask: Array, path: str) -> None:
        """Writes it in the form of the masks that the model was trained on."""
        values, _, palette = self.coding
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, [encoded_mask(np.array(values, np.int32)[mask], values[-1], palette)])

    def pixel_counts(self, photos: Sequence[str], masks: Masks) -> Array:
        """Gives three rows by class: the true pixels, the answered ones, and their overlap."""
        counts = np.zeros((3, len(self.classes)), np.int64)
        for row, found in enumerate(self.masks(photos)):
            true = masks.at_own_size(row)
            true, found = true[true != IGNORED], found[true != IGNORED]
            for total, labels in zip(counts, (true, found, true[true == found])):
                total += np.bincount(labels, minlength=len(total))
        return counts
