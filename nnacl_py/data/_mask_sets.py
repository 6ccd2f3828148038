"""Photos with masks as a data set. Every file is read once, before training. Needs Pillow."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.runtime import get_num_threads
from ._dataset import Dataset, Rows
from ._fingerprint import keys_of
from ._images import pixel_digest, upright_size
from ._mask_files import MaskSurvey, survey_mask
from ._mask_folders import Folders, mask_folders, matched_files
from ._masks import MOST_CLASSES, Coding, value_name
from ._parts import TRAINING, held_out_parts, ranked
from ._photos import MOST_DECODERS
from ._rows.lines import Lines

NAMES_FILE = "classes.txt"


class Masked(NamedTuple):
    photo: str
    mask: str
    survey: MaskSurvey


def _checked(files: tuple[str, str]) -> tuple[Masked, bytes] | ValueError:
    photo, mask = files
    try:
        digest, size, survey = pixel_digest(photo), upright_size(photo), survey_mask(mask)
    except ValueError as error:
        return error
    if survey.size != size:
        sides = ["{1}×{0}".format(*own) for own in (survey.size, size)]
        return ValueError(f"{mask} has {sides[0]} pixels, but {photo} has {sides[1]}")
    return Masked(photo, mask, survey), digest


def _rows(folders: Folders) -> Rows:
    from tqdm import tqdm  # slow to import

    files, name = matched_files(folders), folders[0]
    decoders = ThreadPoolExecutor(min(get_num_threads(), MOST_DECODERS), "nnacl_py decoder")
    try:
        results = decoders.map(_checked, files)
        found = list(tqdm(results, f"checking {name}", len(files), False, disable=None, delay=2))
    finally:
        decoders.shutdown(cancel_futures=True)
    if errors := [str(error) for error in found if isinstance(error, ValueError)]:
        raise ValueError(f"mend or remove these files: {checks.listing(errors, 5)}")
    masked, digests = zip(*(item for item in found if not isinstance(item, ValueError)))
    return Rows(name, list(masked), np.zeros(len(masked), np.int64), keys_of(digests), "images")


def _parts(folder: str | None) -> dict[str, Folders]:
    if not (parts := mask_folders(folder)):
        raise ValueError(f"segmenting needs --data with images/ and masks/, unlike {folder}")
    return parts


def read_masked(folder: str | None, validates: bool) -> Dataset:
    if not (training := ranked(parts := _parts(folder), TRAINING)):
        raise ValueError(f"{folder} has {checks.listing(list(parts))}, but no part named train")
    train = _rows(parts[training[0]])
    return Dataset(train, *held_out_parts(parts, lambda name: _rows(parts[name]), validates))


def read_masked_test(folder: str | None) -> Rows:
    parts = _parts(folder)
    test, _ = held_out_parts(parts, lambda name: _rows(parts[name]), False)
    return test or _rows(next(iter(parts.values())))


def values_in(files: Iterable[Masked]) -> set[int]:
    return {value for file in files for value in file.survey.values}


def _palette(files: Sequence[Masked]) -> list[int] | None:
    """Programs that shrink a PNG number each file's colours anew, which would mix the classes."""
    firsts: dict[int, tuple[tuple[int, ...], str]] = {}
    for file in files:
        for value, colour in file.survey.colours.items():
            first, path = firsts.setdefault(value, (colour, file.mask))
            if first != colour:
                raise ValueError(
                    f"{path} and {file.mask} give the value {value} different colours; save the "
                    "masks with one palette, or as RGB if it is the colours that count"
                )
    colours = (firsts[value][0] if value in firsts else () for value in range(256))
    return [level for colour in colours for level in colour or (0, 0, 0)] if firsts else None


def coding_for(files: Sequence[Masked], ignored: int | None, name: str) -> Coding:
    values = sorted(values_in(files) - {ignored})
    if not 2 <= len(values) <= MOST_CLASSES:
        raise ValueError(
            f"the masks of {name} must have 2 to {MOST_CLASSES:,} values beside the ignored one, "
            f"not {len(values):,}: {checks.listing([value_name(value) for value in values])}"
        )
    return Coding(values, ignored, _palette(files))


def listed_names(folder: str, values: Sequence[int]) -> list[str] | None:
    """Reads the names' file, if any: a line for each value in order, or for each number from 0."""
    if not os.path.isfile(path := os.path.join(folder, NAMES_FILE)):
        return None
    names = [line.strip() for line in "".join(Lines(path)).strip().splitlines()]
    if len(names) != len(values) and values[-1] < len(names):
        names = [names[value] for value in values]
    if len(names) != len(values) or len(set(filter(None, names))) != len(names):
        raise ValueError(
            f"{path} must have a line with a name of its own for each of the masks' values: "
            f"{checks.listing([value_name(value) for value in values], 30)}"
        )
    return names
