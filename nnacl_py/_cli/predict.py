"""``predict``."""

import csv
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._predicting.carried import takes_text
from .._predicting.predictor import ROWS_AT_ONCE, Predictor
from .._text.files import read_text
from .._text.tables import inert
from ..data._image_folder import _visible, images_under
from .arguments import refuse
from .job import say, settings_of
from .npz import read_npy
from .sources import takes_fractions_for_pixels, white_for
from .text_job import cut_note
from .texts import Columns, read_records

Results = Iterable[tuple[str, Array]]  # each input's name, and its probabilities


def _documents_under(folder: str) -> Iterator[str]:
    for inner, folders, names in os.walk(folder):
        folders[:] = sorted(filter(_visible, folders))
        texts = [name for name in sorted(names) if _visible(name) and name.lower().endswith(".txt")]
        yield from (os.path.join(inner, name) for name in texts)


def _named_texts(path: str, column: str) -> list[tuple[str, str]]:
    if os.path.isdir(path):
        found = [(name, read_text(name).strip()) for name in _documents_under(path)]
    elif (records := read_records(path, [[column]])) is not None:
        found = [(record.text(column),) * 2 for record in records]
    else:
        found = [(line, line) for line in map(str.strip, read_text(path).split("\n")) if line]
    if not found:
        raise ValueError(f"{path} has no {'.txt files' if os.path.isdir(path) else 'texts'}")
    return found


def _text_results(predictor: Predictor, args: Namespace) -> Results:
    refuse(args, ("normalize",), "is not for text models")
    column = Columns.of(settings_of(args, predictor.model.metadata)).text
    items = [item for path in args.inputs for item in _named_texts(path, column)]
    names, texts = zip(*items, *((text, text) for text in args.text or ()))
    probabilities, cut = predictor._of_texts(texts)
    if cut:
        say(cut_note(cut, len(texts), predictor.model, advise=False))
    return zip(names, probabilities)


def _photo_results(predictor: Predictor, paths: Sequence[str], unread: list[str]) -> Results:
    """One broken photo does not cost the answers for the others."""
    for start, end in batch_ranges(0, len(paths), ROWS_AT_ONCE):
        photos, pixels = predictor._photos(paths[start:end]), {}
        try:
            pixels = dict(enumerate(photos[:]))
        except (ValueError, OSError):
            for number, path in enumerate(photos.paths):
                try:
                    pixels[number] = photos[number]
                except (ValueError, OSError) as error:
                    checks.warn(str(error))
                    unread.append(path)
        if pixels:
            probabilities = predictor._of_pixels(np.stack(list(pixels.values())))
            yield from zip((photos.paths[number] for number in pixels), probabilities)


def _array_results(predictor: Predictor, path: str) -> Results:
    metadata = predictor.model.metadata
    rows, white = read_npy(path, takes_fractions_for_pixels(metadata))
    probabilities = predictor._of_pixels(rows, white_for(metadata, white))
    return ((f"{path}[{number}]", row) for number, row in enumerate(probabilities))


def _files(path: str) -> list[str]:
    os.stat(path)  # a mistyped name is an error before any result
    if not (files := list(images_under(path)) if os.path.isdir(path) else [path]):
        raise ValueError(f"{path} has no images")
    return files


def _pixel_results(predictor: Predictor, args: Namespace, unread: list[str]) -> Results:
    refuse(args, ("text", "text_column"), f"is for text models, which {args.model} is not")
    files = [file for path in args.inputs for file in _files(path)]
    for are_arrays, group in itertools.groupby(files, lambda file: file.lower().endswith(".npy")):
        if are_arrays:
            yield from (result for path in group for result in _array_results(predictor, path))
        else:
            yield from _photo_results(predictor, list(group), unread)


def _cell(text: str) -> str:
    """A file's name need not be UTF-8."""
    return inert(text.encode(errors="backslashreplace").decode())


def predict(args: Namespace) -> None:
    if not (args.inputs or args.text):
        raise ValueError("predict needs files, folders or --text")
    predictor, unread = Predictor(args.model, normalize=args.normalize), list[str]()
    if takes_text(predictor.model):
        results = _text_results(predictor, args)
    else:
        results = _pixel_results(predictor, args, unread)
    plain = csv.writer(sys.stdout, lineterminator="\n")
    # A spreadsheet that splits at semicolons or tabs would find a formula within a bare cell.
    quoting = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for number, (name, probabilities) in enumerate(results):
        if number == 0:
            plain.writerow(("input", "label", "probability"))
        cells = _cell(name), _cell(predictor.classes[probabilities.argmax()])
        if set(";\t\r").isdisjoint("".join(cells)):
            plain.writerow((*cells, f"{probabilities.max():.4f}"))
        else:
            quoting.writerow((*cells, round(float(probabilities.max()), 4)))
    if unread:
        raise ValueError(f"these files could not be read: {checks.listing(unread)}")
