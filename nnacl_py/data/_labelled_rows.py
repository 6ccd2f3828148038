"""Tables whose rows have labels, whatever else they hold and whatever kind the labels are."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Protocol

from .._base.arrays import Array
from ._dataset import Dataset, Rows, TestSet
from ._labels import NO_LABEL, Labelling
from ._numbers import Notation, cells_of, readings
from ._rows.record import Record
from ._text_parts import TextParts
from ._texts import TextPart

TOTALS = ("total", "totals", "sum", "grand total")


class Items(Protocol):
    """Is what the rows hold beside their labels: texts, photos, or numbers and categories."""

    def records(self, part: TextPart, notes: list[str]) -> list[Record]:
        """Gives those that have an item."""

    def notation(self, records: Sequence[Record]) -> Notation:
        """Tells how these write their numbers."""

    def rows(self, name: str, records: list[Record], labels: Array) -> Rows: ...


def kept(
    records: list[Record], is_kept: Sequence[bool], lacking: str, notes: list[str]
) -> list[Record]:
    if gaps := [record for record, stays in zip(records, is_kept) if not stays]:
        notes.append(
            f"{len(gaps)} rows have no {lacking}, and are left out; the first is {gaps[0].place}"
        )
    return list(compress(records, is_kept))


def _ends_in_a_total(records: Sequence[Record], column: str) -> bool:
    """A spreadsheet may add up a column of numbers in a last row."""
    words = (str(cell).strip(" :").casefold() for cell in records[-1].fields.values())
    if len(records) < 3 or not any(word in TOTALS for word in words):
        return False
    found = [readings(cell) for cell in cells_of(records, column)]
    columns = ([values.get(mark, math.nan) for values in found] for mark in ".,")
    return any(math.isclose(sum(rest), last, rel_tol=1e-6) for *rest, last in columns)


class LabelledRows:
    """Reads the parts of a data set. ``column`` has the labels."""

    def __init__(self, parts: TextParts, items: Items, labelling: Labelling, column: str) -> None:
        self._parts, self._items, self._labelling, self._column = parts, items, labelling, column
        self._notes = list(parts.notes)

    def _labelled(
        self, part: TextPart, known: Sequence[str] | None
    ) -> tuple[list[Record], list[Any]]:
        """Gives the records that have a label, and their labels."""
        records, column = self._items.records(part, self._notes), self._column
        if _ends_in_a_total(records, column):
            self._notes.append(f"{records.pop().place} is the labels' total, and is left out")
        notation = self._items.notation(records)
        labels = self._labelling.of_records(records, column, known, part.name, notation)
        is_kept = [label is not None for label in labels]
        gaps = cells_of(compress(records, [not stays for stays in is_kept]), column)
        lacking = f"label, or {NO_LABEL}" if any(map(readings, filter(None, gaps))) else "label"
        return kept(records, is_kept, lacking, self._notes), list(compress(labels, is_kept))

    def _rows(self, name: str, records: list[Record], labels: list[Any], names: list[str]) -> Rows:
        return self._items.rows(
            name, records, self._labelling.encoded(labels, names, name, self._notes)
        )

    def _unlabelled(self, part: TextPart) -> ValueError:
        if part.documents:
            header = " and ".join(map(repr, [*self._parts.unlabelled[0], self._column]))
            return ValueError(
                f"{part.name} has no header with {header}, so it is plain text; a classifier needs "
                "a table, JSON Lines, or a subfolder of .txt files for each class"
            )
        if not any(self._column in record for record in part.records):
            part.records[0].value(self._column)  # an absent column has its own error
        return ValueError(f"no row of {part.name} has a label")

    def dataset(self, validates: bool) -> Dataset:
        records, labels = self._labelled(training := self._parts.training, None)
        if not labels:
            raise self._unlabelled(training)
        names = self._labelling.names(labels, self._column, training.name)
        train = self._rows(training.name, records, labels, names)

        def rows_of(part: TextPart) -> Rows | None:
            records, labels = self._labelled(part, names)
            return self._rows(part.name, records, labels, names) if labels else None

        return Dataset(train, *self._parts.held_out(rows_of, validates), names, self._notes)

    def test_set(self, known: Sequence[str]) -> TestSet:
        """``known`` are the names of the model's outputs."""

        def test_set(part: TextPart) -> TestSet | None:
            records, labels = self._labelled(part, known)
            if not labels:
                return None
            names = self._labelling.names_to_test(labels, known)
            return TestSet(self._rows(part.name, records, labels, names), names, self._notes)

        if (found := self._parts.to_test(test_set)) is None:
            raise self._unlabelled(self._parts[self._parts.names[0]])
        return found
