"""The masks that a model gives, and their scores. Needs Pillow."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._base import checks
from ..._base.arrays import Array
from ..._base.checks import Pair
from ..._base.tables import Table
from ..._model.model import Model
from ..._predicting.pipeline import Pipeline
from ..._predicting.segmenting import Segmenter, mask_paths, squeezed
from ..._training.progress import say
from ...data._dataset import TestSet
from ...data._images import UnreadableImageError
from ...data._mask_sets import Masked, read_masked_test
from ...data._masks import Coding, Masks
from ...data._photos import Photos
from ..holding_out import fair_rows
from ..kind import Line, Result
from ..options import TABLE_FLAGS, TEXT_FLAGS, Options, refuse
from ..panels import overlays

PHOTOS_SHOWN = 4
OTHERS_FLAGS = (*TEXT_FLAGS, *TABLE_FLAGS, "label_column", "encoding", "decimal", "white")


class MaskTargets(Masks):
    """Also names the photos, since a model is scored on the files at their own sizes."""

    def __init__(self, files: Sequence[Masked], size: Pair, coding: Coding) -> None:
        super().__init__([file.mask for file in files], size, coding)
        self.photos = [file.photo for file in files]


def _scored(segmenter: Segmenter, test: MaskTargets) -> Result:
    """The score is the mean over the classes that the masks have, or that the model answers."""
    true, found, right = segmenter.pixel_counts(test.photos, test)
    if not (present := np.flatnonzero(true + found)).size:
        raise ValueError("all the pixels of the test masks have the ignored value")
    scores = right[present] / (true + found - right)[present]
    rows = [("Class", "IoU", "Pixels")]
    rows += [
        (segmenter.classes[n], f"{iou:.3f}", f"{true[n]:,}") for n, iou in zip(present, scores)
    ]
    shown = np.unique(np.linspace(0, len(test) - 1, PHOTOS_SHOWN).astype(int))
    photos = Photos([test.photos[row] for row in shown], squeezed(segmenter.size))
    masks = {"True": list(test[shown]), "Predicted": list(segmenter.masks(photos.paths))}
    details = [
        *Table(rows, 1).as_text().splitlines(),
        f"pixel accuracy {right.sum() / true.sum():.4f}",
    ]
    return Result(
        f"test iou {scores.mean():.4f}", details, (), overlays(photos[:], masks, segmenter.classes)
    )


class MaskAnswerer:
    def __init__(self, model: Model, options: Options) -> None:
        refuse(options, OTHERS_FLAGS, "is not for masks")
        given = {"normalize": options.normalize, "size": options.size}
        self.segmenter = Segmenter(Pipeline(model, options.model, options.precision, **given))
        self.classes, self._model, self._options = self.segmenter.classes, model, options

    def of_items(self, items: list[Any]) -> list[Array]:
        return list(self.segmenter.masks(items))

    def of_files(self) -> Iterator[Line]:
        """One broken photo does not cost the masks of the others."""
        if not self._options.answers_path:
            raise ValueError("predict writes a mask for each photo; give --output FOLDER")
        paths, unread = mask_paths(self._options.inputs, self._options.answers_path), []
        yield Line(["input", "mask", *self.classes])
        for path, photo in paths.items():
            try:
                (mask,) = self.segmenter.masks([photo])
            except UnreadableImageError as error:
                say(str(error))
                unread.append(photo)
                continue
            self.segmenter.write(mask, path)
            shares = np.bincount(mask.ravel(), minlength=len(self.classes)) / mask.size
            yield Line([photo, path], [f"{share:.4f}" for share in shares])
        if unread:
            raise ValueError(f"these files could not be read: {checks.listing(unread)}")

    def evaluated(self) -> Result:
        segmenter, options = self.segmenter, self._options
        rows = fair_rows(TestSet(read_masked_test(options.data), None), self._model, options)
        return self.scored(MaskTargets(rows.x, segmenter.size, segmenter.coding))

    def scored(self, test: MaskTargets) -> Result:
        return _scored(self.segmenter, test)
