"""``predict``: each answer is printed as it comes, so memory does not grow with the inputs."""

import csv
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._predicting.answers import Answers
from .._predicting.opening import open_model
from .._predicting.pipeline import ROWS_AT_ONCE, Pipeline
from ..data._image_folder import images_under
from ..data._npz import read_npy
from ..data._rows.delimited import inert
from ..data._texts import texts_to_classify
from .arguments import refuse
from .job import pipeline_of, say

Results = Iterator[tuple[str, Array]]  # each input's name, and its answer

TEXTS_AT_ONCE = 1024  # which are sorted by length, so that a batch has little padding


def _text_results(pipeline: Pipeline, args: Namespace) -> Results:
    column = args.text_column or pipeline.meaning.text_column or "text"
    items = itertools.chain(
        *(texts_to_classify(path, column, args.encoding) for path in args.inputs),
        ((text, text) for text in args.text or ()),
    )
    count = cut = 0
    while part := list(itertools.islice(items, TEXTS_AT_ONCE)):
        names, texts = zip(*part)
        answers, cut_here = pipeline.of_texts(texts)
        count, cut = count + len(part), cut + cut_here
        yield from zip(names, answers)
    if cut:
        say(pipeline.cut_note(cut, count))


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


def _pixel_results(pipeline: Pipeline, args: Namespace, unread: list[str]) -> Results:
    refuse(
        args, ("text", "text_column", "encoding"), f"is for text models, which {args.model} is not"
    )
    files = [file for path in args.inputs for file in _files(path)]
    for are_arrays, group in itertools.groupby(files, lambda file: file.lower().endswith(".npy")):
        if are_arrays:
            yield from (result for path in group for result in _array_results(pipeline, path))
        else:
            yield from _photo_results(pipeline, list(group), unread)


def _cell(text: str) -> str:
    """A file's name need not be UTF-8."""
    return inert(text.encode(errors="backslashreplace").decode())


def _print_row(texts: Sequence[str], numbers: Sequence[str] = ()) -> None:
    cells = [_cell(text) for text in texts]
    if set(";\t\r").isdisjoint("".join(cells)):
        csv.writer(sys.stdout, lineterminator="\n").writerow((*cells, *numbers))
    else:  # a spreadsheet that splits at semicolons or tabs would find a formula in a bare cell
        quoting = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        quoting.writerow((*cells, *map(float, numbers)))


def _print(results: Results, answers: Answers) -> None:
    for number, (name, answer) in enumerate(results):
        if number == 0:
            _print_row(("input", *answers.header))
        texts, numbers = answers.cells(answer)
        _print_row((name, *texts), numbers)


def predict(args: Namespace) -> None:
    if not (args.inputs or args.text):
        raise ValueError("predict needs files, folders or --text")
    for path in args.inputs:
        os.stat(path)  # a mistyped name is an error before any result
    pipeline, unread = pipeline_of(open_model(args.model), args), list[str]()
    if pipeline.tokenizer:
        _print(_text_results(pipeline, args), pipeline.answers)
    else:
        _print(_pixel_results(pipeline, args, unread), pipeline.answers)
    if unread:
        raise ValueError(f"these files could not be read: {checks.listing(unread)}")
