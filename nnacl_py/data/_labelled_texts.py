"""Texts with labels, as a classifier's data."""

import math
from collections.abc import Sequence
from itertools import compress

from ._dataset import Dataset, Rows, TestSet
from ._fingerprint import text_keys
from ._labels import (
    NO_LABEL,
    WHOLE_NUMBER,
    are_labels,
    check_are_classes,
    class_names,
    in_order_of_number,
    label_name,
    numbered,
)
from ._rows.record import Record
from ._text_parts import TextParts
from ._texts import SECOND_TEXTS, WEIGHTS, Columns, Document, TextPart, checked_for_unread

TOTALS = ("total", "totals", "sum", "grand total")


def has_labels(part: TextPart, columns: Columns) -> bool:
    return any(columns.label in record and columns.text in record for record in part.records)


def _kept(
    records: list[Record], is_kept: Sequence[bool], lacking: str, notes: list[str]
) -> list[Record]:
    if gaps := [record for record, kept in zip(records, is_kept) if not kept]:
        notes.append(
            f"{len(gaps)} rows have no {lacking}, and are left out; the first is {gaps[0].place}"
        )
    return [record for record, kept in zip(records, is_kept) if kept]


def _records_by_folder(documents: Sequence[Document], columns: Columns) -> list[Record]:
    """Documents are labelled as photos are, by the folder for their class."""
    return [
        Record.of(path, {columns.text: text.strip(), columns.label: subfolder})
        for path, subfolder, text in documents
    ]


def _label(record: Record, column: str) -> str:
    if record.is_blank(column):
        return ""
    if (value := record.value(column)) in (math.inf, -math.inf):
        raise ValueError(f"{record.place}: its {column} is infinite")
    return label_name(value if isinstance(value, (int, float)) else record.text(column))


def _ends_in_a_total(last_text: str, labels: Sequence[str]) -> bool:
    """A spreadsheet may add up a column of numbers in a last row."""
    numbers = [int(label) for label in labels if WHOLE_NUMBER.fullmatch(label)]
    is_named = last_text.strip(" :").casefold() in TOTALS
    return is_named and len(numbers) == len(labels) > 2 and sum(numbers[:-1]) == numbers[-1]


def _labelled_texts(
    part: TextPart, columns: Columns, known: Sequence[str] | None, notes: list[str]
) -> tuple[list[str], list[str]]:
    """Gives the texts that have a label, and their labels. ``known`` are the classes, if any."""
    records = part.records or _records_by_folder(part.documents, columns)
    records = list(checked_for_unread(records, columns, SECOND_TEXTS + WEIGHTS))
    if all(record.is_blank(columns.text) for record in records):
        records[0].value(columns.text)  # an absent column has its own error
        raise ValueError(f"no row of {part.name} has any {columns.text}")
    records = _kept(
        records, [not record.is_blank(columns.text) for record in records], "text", notes
    )
    labels = [_label(record, columns.label) for record in records]
    if _ends_in_a_total(records[-1].text(columns.text), labels):
        notes.append(f"{records.pop().place} is the labels' total, and is left out")
        labels.pop()
    is_kept = are_labels(labels, known, part.name)
    lacking = "label" if sum(is_kept) == sum(map(bool, labels)) else f"label, or {NO_LABEL}"
    records = _kept(records, is_kept, lacking, notes)
    return [record.text(columns.text) for record in records], list(compress(labels, is_kept))


def _unlabelled(part: TextPart, columns: Columns) -> ValueError:
    if part.documents:
        return ValueError(
            f"{part.name} has no header with {columns.text!r} and {columns.label!r}, "
            "so it is plain text; a classifier needs a table, JSON Lines, "
            "or a subfolder of .txt files for each class"
        )
    if not has_labels(part, columns):
        part.records[0].value(columns.label)  # an absent column has its own error
    return ValueError(f"no row of {part.name} has a label")


def labelled_dataset(parts: TextParts, columns: Columns, validates: bool) -> Dataset:
    part, notes = parts.training, list(parts.notes)
    texts, labels = _labelled_texts(part, columns, None, notes)
    if not labels:
        raise _unlabelled(part, columns)
    names = in_order_of_number(class_names(labels))
    check_are_classes(names, len(labels), part.name)
    train = Rows(part.name, texts, numbered(labels, names, part.name, notes), text_keys(texts))

    def rows_of(part: TextPart) -> Rows | None:
        texts, labels = _labelled_texts(part, columns, names, notes)
        y = numbered(labels, names, part.name, notes)
        return Rows(part.name, texts, y, text_keys(texts)) if labels else None

    return Dataset(train, *parts.held_out(rows_of, validates), names, notes)


def labelled_test_set(parts: TextParts, columns: Columns, known: Sequence[str]) -> TestSet:
    """``known`` are the model's classes. The labels keep their spellings, to be matched to them."""
    notes = list(parts.notes)

    def test_set(part: TextPart) -> TestSet | None:
        texts, labels = _labelled_texts(part, columns, known, notes)
        names = in_order_of_number(sorted(set(labels)))
        rows = Rows(part.name, texts, numbered(labels, names, part.name, notes), text_keys(texts))
        return TestSet(rows, names, notes) if labels else None

    if (found := parts.to_test(test_set)) is None:
        raise _unlabelled(parts[parts.names[0]], columns)
    return found
