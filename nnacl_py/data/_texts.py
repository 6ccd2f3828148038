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

# A row means something else with these than without, and no classifier here reads them.
SECOND_TEXTS = ("text_pair", "text_b", "text2", "sentence2", "question2", "hypothesis")
WEIGHTS = ("sample_weight",)


class Columns(NamedTuple):
    text: str
    label: str

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Columns":
        return cls(*(str(settings.get(f"{name}_column") or name) for name in cls._fields))


class Document(NamedTuple):
    """A file of plain text."""

    path: str
    subfolder: str | None  # of the part's folder
    text: str


class TextPart(NamedTuple):
    """What the files of one part hold: records, or else documents."""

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


def checked_for_unread(
    records: Iterable[Record], read: Sequence[str], meaningful: Sequence[str]
) -> Iterator[Record]:
    """Passes the records on, unless one fills a meaningful column that nothing reads."""
    unread = [name for name in meaningful if name not in map(field_key, read)]
    for record in records:
        for name in unread:
            if name in record.fields and not record.is_blank(name):
                raise ValueError(
                    f"{record.place}: it has a {name!r}, but a classifier reads only "
                    f"{read[0]!r}; remove or rename that column to go on without it"
                )
        yield record


def _file_texts(
    path: str, column: str, encoding: str | None, is_document: bool
) -> Iterator[tuple[str, str]]:
    rows = read_rows(path, [[column]], encoding)
    if isinstance(rows, Lines):
        if is_document:
            yield path, "".join(rows).strip()
            return
        if not has_columns(rows):
            yield from ((line, line) for line in map(str.strip, rows) if line)
            return
        rows = read_table(rows, [[column]])
    for record in checked_for_unread(rows, [column], SECOND_TEXTS):
        text = "" if column in record and record.is_blank(column) else record.text(column)
        yield text, text


def texts_to_classify(
    path: str, column: str, encoding: str | None = None
) -> Iterator[tuple[str, str]]:
    """Gives each text's name and the text, as they are read.

    A text is a table's row, a plain file's line, or a whole plain file in a folder.
    """
    is_folder, is_empty = os.path.isdir(path), True
    for file in files_under(path) if is_folder else [path]:
        for item in _file_texts(file, column, encoding, is_folder):
            is_empty = False
            yield item
    if is_empty:
        raise ValueError(f"{path} has no {'tables or .txt files' if is_folder else 'texts'}")
