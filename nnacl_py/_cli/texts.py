"""What ``--data`` may be for a text model, and what it is for: classifying, or generating."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._text.files import Record, read_text
from ..data._rows.formats import DOCUMENTS, ROW_SUFFIXES, read_rows
from ..data._rows.lines import Lines
from .splits import HELD_OUT, TRAINING, ranked

TEXT_SUFFIXES = ROW_SUFFIXES + DOCUMENTS
WHOLE_NUMBER = re.compile(r"-?\d{1,18}")


class Columns(NamedTuple):
    text: str
    label: str

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Columns":
        return cls(*(str(settings.get(f"{name}_column") or name) for name in cls._fields))


class TextFile(NamedTuple):
    path: str
    records: list[Record]  # none for plain text
    text: str = ""


def text_files(path: str | None) -> tuple[str | None, str | None]:
    """The files to train on and to test on. A lone file is the first."""
    if path is None:
        raise ValueError("a text model needs --data: CSV, TSV, JSON Lines or plain text")
    if not os.path.isdir(path):
        return path, None
    names = [n for n in sorted(os.listdir(path)) if n.lower().endswith(TEXT_SUFFIXES)]
    stems = {os.path.splitext(name)[0]: os.path.join(path, name) for name in reversed(names)}
    train, test = (next(iter(ranked(stems, splits)), None) for splits in (TRAINING, HELD_OUT))
    if not (train or test):
        raise ValueError(
            f"the model reads text, but {path} has no such file as train.csv or test.jsonl"
        )
    return stems.get(train or ""), stems.get(test or "")


def read_records(path: str, choices: Sequence[Sequence[str]]) -> list[Record] | None:
    """None for plain text. ``choices`` are the columns that a table may have."""
    rows = read_rows(path, choices)
    return None if isinstance(rows, Lines) else list(rows)


def read_text_file(path: str, columns: Columns) -> TextFile:
    records = read_records(path, [columns, ("prompt", "completion"), ("messages",)])
    file = TextFile(path, [], read_text(path)) if records is None else TextFile(path, records)
    if not (file.records or file.text.strip()):
        raise ValueError(f"{path} has no rows")
    return file


def has_labels(file: TextFile, columns: Columns) -> bool:
    return any(columns.label in record and columns.text in record for record in file.records)


def _label(record: Record, column: str) -> str:
    value = record.value(column)
    if isinstance(value, int) or (isinstance(value, float) and np.isfinite(value)):
        name = str(value).lower()
    else:
        name = "" if value is None else record.text(column).strip()
    if not name:
        raise ValueError(f"{record.place}: its {column} is empty")
    # A column of whole numbers turns into floats on its way through many programs.
    return re.sub(r"^(-?\d+)\.0$", r"\1", name)


def labelled_texts(file: TextFile, columns: Columns) -> tuple[list[str], list[str]]:
    if not file.records:
        raise ValueError(f"{file.path} is plain text; a classifier needs a table or JSON Lines")
    kept = [record for record in file.records if record.text(columns.text).strip()]
    if not kept:
        raise ValueError(f"no row of {file.path} has any {columns.text}")
    if left_out := len(file.records) - len(kept):
        first = next(record for record in file.records if not record.text(columns.text).strip())
        checks.warn(f"{left_out} rows have no text, and are left out; the first is {first.place}")
    return [r.text(columns.text) for r in kept], [_label(r, columns.label) for r in kept]


def _spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def class_names(labels: Sequence[str]) -> list[str]:
    names = sorted(set(labels))
    alike = {_spelling(name): name for name in names}
    if twin := next((name for name in names if alike[_spelling(name)] != name), None):
        checks.warn(f"{twin!r} and {alike[_spelling(twin)]!r} look alike, but are two classes")
    return sorted(names, key=int) if all(map(WHOLE_NUMBER.fullmatch, names)) else names


def numbered(labels: Sequence[str], names: Sequence[str]) -> Array:
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers[label] for label in labels])
