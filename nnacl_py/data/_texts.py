"""The texts in files and folders: to classify, or to learn from."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._base import checks
from ._rows.delimited import has_columns, read_table
from ._rows.formats import read_rows
from ._rows.lines import Lines
from ._rows.record import Choices, Record, field_key
from ._text_folders import files_under

PAIR_COLUMN = "text_pair"
# A row means something else with these than without, so they are never passed over.
SECOND_TEXTS = (PAIR_COLUMN, "text_b", "text2", "sentence2", "question2", "hypothesis")
WEIGHTS = ("sample_weight",)

Text = str | tuple[str, str]  # or a pair of them


class Columns(NamedTuple):
    text: str
    label: str

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Columns":
        return cls(*(str(settings.get(f"{name}_column") or name) for name in cls._fields))


class Document(NamedTuple):
    """Is a file of plain text."""

    path: str
    subfolder: str | None  # of the part's folder
    text: str


class TextPart(NamedTuple):
    """Holds what the files of one part hold: records, or else documents."""

    name: str
    records: list[Record]
    documents: list[Document]


def read_part(paths: Sequence[str], choices: Choices, encoding: str | None) -> TextPart:
    """``paths`` are files, or folders of them."""
    part = TextPart(checks.listing(paths, 1), [], [])
    for path in paths:
        for file in files_under(path) if os.path.isdir(path) else [path]:
            if not isinstance(rows := read_rows(file, choices, encoding), Lines):
                part.records.extend(rows)
            elif (text := "".join(rows)).strip():
                folders = os.path.relpath(file, path).split(os.sep)[:-1]
                part.documents.append(Document(file, folders[0] if folders else None, text))
    if part.records and part.documents:
        raise ValueError(
            f"{part.documents[0].path} is plain text, but other files have rows, as in "
            f"{part.records[0].place}; move one kind away"
        )
    if not (part.records or part.documents):
        raise ValueError(f"{part.name} has no rows")
    return part


def columns_of(part: TextPart, choices: Choices) -> Sequence[str] | None:
    """Gives the first of these sets of columns that the part's first row has."""
    first = part.records[:1]
    return next((c for c in choices for row in first if all(name in row for name in c)), None)


def checked_for_unread(
    records: Iterable[Record], read: Sequence[str], meaningful: Sequence[str]
) -> Iterator[Record]:
    """Passes the records on, unless one fills a meaningful column that nothing reads."""
    unread = [name for name in meaningful if name not in map(field_key, read)]
    for record in records:
        for name in unread:
            if name in record.fields and not record.is_blank(name):
                pairing = f"; for pairs, give --pair-column {name}" * (name in SECOND_TEXTS)
                raise ValueError(
                    f"{record.place}: it has a {name!r}, which would not be read; "
                    f"remove or rename that column to go on without it{pairing}"
                )
        yield record


def _text_or_nothing(record: Record, column: str) -> str:
    return "" if column in record and record.is_blank(column) else record.text(column)


def _file_texts(
    path: str, column: str, pair: str | None, encoding: str | None, is_document: bool
) -> Iterator[tuple[Sequence[str], Text]]:
    rows = read_rows(path, [[column]], encoding)
    if isinstance(rows, Lines):
        if is_document:
            yield [path], "".join(rows).strip()
            return
        if not has_columns(rows):
            yield from (([line], line) for line in map(str.strip, rows) if line)
            return
        rows = read_table(rows, [[column]])
    for number, record in enumerate(
        checked_for_unread(rows, [column, pair or PAIR_COLUMN], SECOND_TEXTS)
    ):
        if number == 0 and not pair and column != PAIR_COLUMN and not record.is_blank(PAIR_COLUMN):
            pair = PAIR_COLUMN
        text = _text_or_nothing(record, column)
        if pair:
            yield (both := (text, _text_or_nothing(record, pair))), both
        elif column != PAIR_COLUMN and not record.is_blank(PAIR_COLUMN):
            raise ValueError(f"{record.place}: it has a {PAIR_COLUMN!r}, unlike the first row")
        else:
            yield [text], text


def texts_to_classify(
    path: str, column: str, encoding: str | None = None, pair: str | None = None
) -> Iterator[tuple[Sequence[str], Text]]:
    """Gives each text's name and the text, as they are read. A pair's name is its two texts.

    A text is a table's row, a plain file's line, or a whole plain file in a folder. Without the
    column ``pair``, a table has pairs if its first row has a ``text_pair``.
    """
    is_folder, is_empty = os.path.isdir(path), True
    for file in files_under(path) if is_folder else [path]:
        for item in _file_texts(file, column, pair, encoding, is_folder):
            is_empty = False
            yield item
    if is_empty:
        raise ValueError(f"{path} has no {'tables or .txt files' if is_folder else 'texts'}")
