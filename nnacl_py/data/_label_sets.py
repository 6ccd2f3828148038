"""Several labels to a row: a list, or names joined by semicolons or bars."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from ._labels import class_names, in_order_of_number, label_name, numbered
from ._numbers import Notation, cells_of
from ._rows.record import Record, checked_text

SEPARATOR = re.compile("[;|]")


def is_set(cell: Any) -> bool:
    """Tells whether a cell looks like several labels."""
    is_joined = isinstance(cell, str) and bool(SEPARATOR.search(cell) or _is_printed_list(cell))
    return is_joined or isinstance(cell, list)


def _is_printed_list(text: str) -> bool:
    return text.lstrip()[:1] + text.rstrip()[-1:] == "[]"


def _parts(cell: Any, name: str) -> list[Any]:
    if isinstance(cell, str) and _is_printed_list(cell):  # as pandas writes a list to CSV
        try:
            # NumPy prints no commas, and Python would join 'a' 'b' into one name.
            cell = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell.strip()))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = re.split(r"[,;|]" if re.search("[,;|]", cell) else r"\s", cell.strip()[1:-1])
    if isinstance(cell, str):
        return SEPARATOR.split(cell)
    parts = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(part, (str, int, float)) and part == part for part in parts):
        raise ValueError(f"{name} must be a list of names, not {cell!r:.60}")
    return parts


def _are_marks(rows: Sequence[Sequence[str]]) -> bool:
    """Tells whether each row has a 0 or a 1 for each label, in place of names."""
    is_binary = all(name in ("0", "1") for row in rows for name in row)
    return is_binary and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1


def _names_of_marks(count: int, known: Sequence[str] | None, name: str) -> list[str]:
    if known is not None and len(known) != count:
        raise ValueError(f"{name} has {count} marks to a row, but there are {len(known)} labels")
    return list(known or map(str, range(count)))


class LabelSets:
    """Gives a row of booleans for each row. An empty cell has no labels, and null is unknown."""

    def __init__(self) -> None:
        self._marked: list[str] = []  # the labels of rows of marks, of which some may never be set

    def of_records(
        self,
        records: Sequence[Record],
        column: str,
        known: Sequence[str] | None,
        name: str,
        notation: Notation,
    ) -> list[list[str] | None]:
        sets: list[list[str] | None] = []
        for record, cell in zip(records, cells_of(records, column)):
            place = f"{record.place}: its {column}"
            if cell is None or cell != cell:
                sets.append(None)
                continue
            names = (checked_text(place, label_name(part)) for part in _parts(cell, place))
            sets.append(list(filter(None, names)))
        if not any(sets):  # as a competition's test part
            return [None] * len(sets)
        if not _are_marks(marked := [row for row in sets if row is not None]):
            return sets
        self._marked = _names_of_marks(len(marked[0]), known, name)
        return [row and [n for n, mark in zip(self._marked, row) if mark == "1"] for row in sets]

    def of_array(self, key: str, y: Array, known: Sequence[str] | None) -> Array:
        if y.dtype.kind not in "biuf" or y.ndim != 2 or y.shape[1] < 2:
            raise ValueError(f"{key} must have a column for each label, not shape {y.shape}")
        if not (is_mark := np.isin(y, (0, 1)).all(1)).all():
            raise ValueError(f"{key} must hold only 0 and 1, unlike its row {is_mark.argmin()}")
        _names_of_marks(y.shape[1], known, key)
        return y.astype(bool)

    def names(self, labels: Sequence[list[str]], column: str, name: str) -> list[str]:
        found = self._marked or [label for row in labels for label in row]
        names = in_order_of_number(class_names(found))
        if len(names) < 2:
            raise ValueError(
                f"{name} has a single label, {names[0]}; write it and its absence as two classes, "
                "for --task classify"
            )
        return names

    def names_to_test(self, labels: Sequence[list[str]], known: Sequence[str]) -> list[str]:
        return list(known)

    def encoded(
        self, labels: Sequence[list[str]], names: Sequence[str], name: str, notes: list[str]
    ) -> Array:
        marks = np.zeros((len(labels), len(names)), bool)
        rows = np.repeat(np.arange(len(labels)), [len(row) for row in labels])
        marks[rows, numbered([label for row in labels for label in row], names, name, notes)] = True
        return marks
