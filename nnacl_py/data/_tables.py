"""Tables of numbers and categories: which columns count, and their cells as rows of numbers."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.columns import Column
from .._base.spelling import spelling
from ._dataset import Rows
from ._fingerprint import keys_of
from ._label_forms import FEW_CLASSES
from ._labels import label_name
from ._numbers import Notation, cells_of, is_gap, readings
from ._rows.header import ABSENT, AGAIN
from ._rows.record import Record, checked_text, field_key
from ._text_parts import SPLIT_COLUMN
from ._texts import WEIGHTS, TextPart, checked_for_unread

# What numbers the rows, or divides them. In a table sorted by label, it would give the label away.
BOOKKEEPING = re.compile(
    rf"({re.escape(AGAIN)})*|id|index|row|unnamed: \d+|__index_level_\d+__|{SPLIT_COLUMN}"
)
MOST_CATEGORIES = 1000  # of a column; rarer ones count as unseen
UNSEEN = -1  # the code of a category that training lacked
WORDS_ADVICE = "; mend the cell, or name its column in --categories or --ignore-columns"
CHANCE_SHARE = 0.25  # of a row's equals; if chance explains as many, they are no copies
COARSE = 20  # rows for each different one, in a table where no equal rows are copies


def _category(cell: Any) -> str:
    """Gives its name. A gap is the category with the empty name."""
    return "" if cell is None or cell != cell else label_name(cell)


def _holds_numbers(cells: Sequence[Any]) -> bool:
    """A few words among numbers are mistakes, which reading then reports."""
    counts = Counter(cell for cell in cells if not is_gap(cell))
    return 2 * sum(count for cell, count in counts.items() if readings(cell)) > counts.total()


def _why_useless(name: str, cells: Sequence[Any], holds_numbers: bool) -> str | None:
    if BOOKKEEPING.fullmatch(name):
        return "as it is no measurement"
    if all(map(is_gap, cells)):
        return "as it is empty"
    if holds_numbers:
        first = 1 if _category(cells[0]) == "1" else 0
        in_turn = (_category(cell) == str(number) for number, cell in enumerate(cells, first))
        is_counting = len(cells) >= FEW_CLASSES and all(in_turn)
        return "as it counts the rows" if is_counting else None
    filled = list(filter(None, map(_category, cells)))
    is_distinct = len(filled) >= FEW_CLASSES and len(set(filled)) > len(filled) / 2
    return "as most of its cells differ, like names or sentences" if is_distinct else None


def _plain_cells(records: Sequence[Record], name: str) -> list[Any]:
    cells = cells_of(records, name)
    for record, cell in zip(records, cells):
        if isinstance(cell, (list, dict, bytes)):
            raise ValueError(
                f"{record.place}: its {name} must be a number or a name, not {cell!r:.60}"
            )
    return [
        cell if isinstance(cell, (str, int, float, type(None))) else str(cell) for cell in cells
    ]


def found_columns(
    part: TextPart,
    label: str,
    categories: Collection[str],
    ignored: Collection[str],
    notes: list[str],
) -> list[Column]:
    """Tells which columns a new model reads, and which are categories. It scales and codes none."""
    records = part.records
    names = list(dict.fromkeys(name for record in records for name in record.fields))
    if unknown := [name for name in (*categories, *ignored) if name not in names]:
        raise ValueError(f"{part.name} has no column {unknown[0]!r}, only {checks.listing(names)}")
    columns = []
    for name in (
        name
        for name in names
        if name != field_key(label) and name.replace(AGAIN, "") not in ignored
    ):
        if name.endswith(AGAIN) and (title := name.replace(AGAIN, "")):
            raise ValueError(f"{part.name} has two columns named {title!r}")
        if name in WEIGHTS:
            list(checked_for_unread(records, [], [name]))
        cells = _plain_cells(records, name)
        holds_numbers = name not in categories and _holds_numbers(cells)
        if name not in categories and (reason := _why_useless(name, cells, holds_numbers)):
            notes.append(f"the column {name!r} is left out, {reason}")
        else:
            columns.append(Column(name, categories=None if holds_numbers else ()))
    return columns


def _tag(name: str) -> float:
    """Stands for a category in any file, until training has given it a code."""
    digest = hashlib.blake2b(spelling(name).encode(), digest_size=6).digest()
    return float(int.from_bytes(digest, "little"))


def _keys(cells: Array) -> Array:
    """Equal rows are copies, unless the table has so few values that chance makes them equal.

    Each of those gets a key of its own, by which it is known again only in the same table.
    """
    keys = keys_of(row.tobytes() for row in np.where(np.isnan(cells), np.inf, cells + 0.0))
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    equals, expected = sizes[group], np.full(len(keys), float(len(keys)))
    for column in np.nan_to_num(cells, nan=np.inf).T:
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[value] - equals) / len(keys)
    is_chance = (expected >= CHANCE_SHARE * equals) | (len(sizes) * COARSE <= len(keys))
    table, keys = keys_of([keys.tobytes()]).tobytes(), keys.copy()
    rows = np.flatnonzero(is_chance)
    keys[rows] = keys_of(table + str(row).encode() for row in rows.tolist())
    return keys


class TableCells:
    """Reads these columns as float64: numbers with NaN for gaps, and a tag for each category."""

    def __init__(self, columns: Sequence[Column], notation: Notation, label: str = "") -> None:
        self.columns, self._notation, self._label = list(columns), notation, label
        self._names: dict[float, str] = {}  # of the tags, as they were first written

    def records(self, part: TextPart, notes: list[str]) -> list[Record]:
        if part.documents:
            raise ValueError(f"{part.name} is plain text, but the model reads a table")
        self.check(part.records, is_start=True)
        return list(part.records)

    def check(self, records: Sequence[Record], is_start: bool) -> None:
        """JSON may leave out a row's gaps, but no whole column. A short line may have slipped."""
        for column in self.columns if is_start else ():
            if not any(column.name in record.fields for record in records):
                records[0].value(column.name)  # an absent column has its own error
        for record in records:
            titled = (
                cell for key, cell in reversed(record.fields.items()) if key.replace(AGAIN, "")
            )
            if next(titled, None) is ABSENT:
                raise ValueError(f"{record.place}: it has fewer cells than the header")

    def notation(self, records: Sequence[Record]) -> Notation:
        names = [column.name for column in self.columns if column.categories is None]
        return self._notation.seeing(records, [*names, self._label])

    def _tags(self, records: Sequence[Record], column: str) -> list[float]:
        tags, names = dict[str, float](), list(map(_category, _plain_cells(records, column)))
        for record, name in zip(records, names):
            if name not in tags:
                tags[name] = _tag(checked_text(f"{record.place}: {column}", name))
                self._names.setdefault(tags[name], name)
        return [tags[name] for name in names]

    def of(self, records: Sequence[Record], notation: Notation) -> Array:
        cells = np.empty((len(records), len(self.columns)))
        for place, (name, *_, categories) in enumerate(self.columns):
            if categories is None:
                cells[:, place] = notation.numbers(records, name, WORDS_ADVICE).astype(np.float32)
            else:
                cells[:, place] = self._tags(records, name)
        return cells

    def rows(self, name: str, records: list[Record], labels: Array) -> Rows:
        cells = self.of(records, self.notation(records))
        return Rows(name, cells, labels, _keys(cells))

    def _coded_column(self, name: str, tags: Array) -> Column:
        found, counts = np.unique(tags, return_counts=True)
        usual = found[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]
        return Column(name, categories=tuple(sorted(self._names[tag] for tag in usual.tolist())))

    def fit(self, cells: Array) -> None:
        """Takes the scaling and the codes from these rows."""
        self.columns = [
            (scaled_column if column.categories is None else self._coded_column)(column.name, own)
            for column, own in zip(self.columns, cells.T)
        ]

    def coded(self, cells: Array) -> Array:
        """Gives what the model takes: float32, with each category's code."""
        self._names.clear()  # only fit() needs them, and a stream of rows must not pile them up
        x = cells.astype(np.float32)
        for place, column in enumerate(self.columns):
            if column.categories is not None:
                codes = {_tag(name): code for code, name in enumerate(column.categories)}
                x[:, place] = [codes.get(tag, UNSEEN) for tag in cells[:, place].tolist()]
        return x

    def unseen(self, x: Array) -> Iterator[tuple[str, int]]:
        """Counts, in coded rows, each column's cells whose category training lacked."""
        for column, codes in zip(self.columns, x.T):
            if column.categories is not None and (count := int((codes == UNSEEN).sum())):
                yield column.name, count


def scaled_column(name: str, values: Array) -> Column:
    if not len(known := values[~np.isnan(values)].astype(float)):
        return Column(name)
    std = float(known.std()) if np.ptp(known) > np.finfo(np.float32).tiny ** 0.5 else 0.0
    return Column(name, float(known.mean()), std, len(known) < len(values))
