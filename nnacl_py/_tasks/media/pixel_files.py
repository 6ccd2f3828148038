"""Answers for photos and ``.npy`` files, and for the folders that hold them."""

import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from ..._base import checks
from ..._base.arrays import Array
from ..._base.batches import batch_ranges
from ..._predicting.pipeline import ROWS_AT_ONCE, Pipeline
from ..._training.progress import say
from ...data._image_folder import images_under
from ...data._npz import read_npy

Results = Iterator[tuple[str, Array]]  # each input's name, and its answer


def _photo_results(pipeline: Pipeline, paths: Sequence[str], unread: list[str]) -> Results:
    """One broken photo does not cost the answers for the others."""
    for start, end in batch_ranges(0, len(paths), ROWS_AT_ONCE):
        photos, pixels = pipeline.photos(paths[start:end]), {}
        try:
            pixels = dict(enumerate(photos[:]))
        except (ValueError, OSError):
            for number, path in enumerate(photos.paths):
                try:
                    pixels[number] = photos[number]
                except (ValueError, OSError) as error:
                    say(str(error))
                    unread.append(path)
        if pixels:
            answers = pipeline.of_photos(np.stack(list(pixels.values())))
            yield from zip((photos.paths[number] for number in pixels), itertools.chain(*answers))


def _array_results(pipeline: Pipeline, path: str) -> Results:
    rows = read_npy(path)
    answers = itertools.chain.from_iterable(pipeline.of_rows(rows, pipeline.scaling(rows, path)))
    return ((f"{path}[{number}]", answer) for number, answer in enumerate(answers))


def _files(path: str) -> list[str]:
    if not (files := list(images_under(path)) if os.path.isdir(path) else [path]):
        raise ValueError(f"{path} has no images")
    return files


def file_answers(pipeline: Pipeline, inputs: Sequence[str]) -> Results:
    """Fails only at the end if some photos could not be read."""
    files, unread = [file for path in inputs for file in _files(path)], list[str]()
    for are_arrays, group in itertools.groupby(files, lambda file: file.lower().endswith(".npy")):
        if are_arrays:
            yield from (result for path in group for result in _array_results(pipeline, path))
        else:
            yield from _photo_results(pipeline, list(group), unread)
    if unread:
        raise ValueError(f"these files could not be read: {checks.listing(unread)}")
