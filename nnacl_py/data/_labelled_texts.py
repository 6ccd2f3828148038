"""Texts, or pairs of them, as the items of labelled rows."""

from collections.abc import Sequence

from .._base.arrays import Array
from ._dataset import Rows
from ._fingerprint import text_keys
from ._labelled_rows import kept
from ._numbers import Notation
from ._rows.record import Record
from ._texts import (
    PAIR_COLUMN,
    SECOND_TEXTS,
    WEIGHTS,
    Columns,
    Document,
    TextPart,
    checked_for_unread,
)


def _records_by_folder(documents: Sequence[Document], columns: Columns) -> list[Record]:
    """Documents are labelled as photos are, by the folder for their class."""
    return [
        Record.of(path, {columns.text: text.strip(), columns.label: subfolder})
        for path, subfolder, text in documents
    ]


class LabelledTexts:
    """``pair`` is the column of second texts. Without it, the first part that is read decides."""

    def __init__(self, columns: Columns, pair: str | None, notation: Notation) -> None:
        self._columns, self.pair, self._notation = columns, pair, notation
        self._is_settled = pair is not None

    def records(self, part: TextPart, notes: list[str]) -> list[Record]:
        records = part.records or _records_by_folder(part.documents, self._columns)
        may_pair = not self._is_settled and PAIR_COLUMN not in self._columns
        if may_pair and not all(record.is_blank(PAIR_COLUMN) for record in records):
            self.pair = PAIR_COLUMN
        self._is_settled, texts = True, [self._columns.text, *filter(None, [self.pair])]
        read = [*texts, self._columns.label]
        records = list(checked_for_unread(records, read, SECOND_TEXTS + WEIGHTS))
        for column, lacking in zip(texts, ("text", "second text")):
            if all(is_blank := [record.is_blank(column) for record in records]):
                records[0].value(column)  # an absent column has its own error
                raise ValueError(f"no row of {part.name} has any {column}")
            records = kept(records, [not blank for blank in is_blank], lacking, notes)
        return records

    def notation(self, records: Sequence[Record]) -> Notation:
        return self._notation

    def rows(self, name: str, records: list[Record], labels: Array) -> Rows:
        texts = [record.text(self._columns.text) for record in records]
        if self.pair is None:
            return Rows(name, texts, labels, text_keys(texts))
        pairs = list(zip(texts, (record.text(self.pair) for record in records)))
        return Rows(name, pairs, labels, text_keys(map(" \0 ".join, pairs)))
