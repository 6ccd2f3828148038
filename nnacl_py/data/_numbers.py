"""Numbers as spreadsheets and people write them: with decimal commas, groups, currencies, gaps."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from ._rows.record import Record, StoredNumber, field_key

MARKS = {"point": ".", "comma": ","}
# As R, Excel, pandas and databases write a missing number.
MISSING_NUMBERS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
GAPS = MISSING_NUMBERS | {"", "none", "?", "-", "–", "—", "."}
LARGEST = 1e15  # whose square, and sums of such, float32 still holds
EXPONENT = r"(?:e[+-]?\d+)?"
PLAIN = re.compile(rf"[+-]?(?:\d+\.?\d*|\.\d+){EXPONENT}", re.ASCII | re.IGNORECASE)
GROUPING = " '\N{RIGHT SINGLE QUOTATION MARK}"  # beside the mark that is not the decimal one
# For each decimal mark: the digits, whose thousands may be set apart.
FORMS = {
    mark: re.compile(
        rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)"
        + EXPONENT,
        re.ASCII | re.IGNORECASE,
    )
    for mark, gap in ((".", f"[,{GROUPING}]"), (",", f"[.{GROUPING}]"))
}
CURRENCY = r"(?:[$€£¥₹] ?)?"
DECORATED = re.compile(rf"([+-]?){CURRENCY}([+-]?)(.*?) ?{CURRENCY}(%?)", re.DOTALL)
MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}", re.ASCII)


def is_gap(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in GAPS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def readings(cell: Any) -> dict[str, float]:
    """Gives a cell's value under each decimal mark with which it is a number."""
    if isinstance(cell, StoredNumber):
        return dict.fromkeys(".,", float(cell))
    if not isinstance(cell, str):
        is_number = not isinstance(cell, bool) and hasattr(cell, "__float__")
        return dict.fromkeys(".,", float(str(cell))) if is_number else {}
    if PLAIN.fullmatch(cell) and not MAY_BE_THOUSANDS.fullmatch(cell):
        return dict.fromkeys("." if "." in cell else ".,", float(cell))
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()
    text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text  # as accountants write it
    before, after, digits, percent = DECORATED.fullmatch(text).groups()  # type: ignore[union-attr]
    factor = (-1 if "-" in before + after else 1) / (100 if percent else 1)
    return {
        mark: factor * float(re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(mark, "."))
        for mark, form in FORMS.items()
        if form.fullmatch(digits) and not (before and after)
    }


def cells_of(records: Iterable[Record], column: str) -> list[Any]:
    key = field_key(column)
    return [record.fields.get(key) for record in records]


def _shown_marks(cells: Iterable[Any]) -> set[str]:
    """Gives the marks that some cell must have: 1,5 shows a comma, and 1,500 nothing."""
    texts, shown = [cell for cell in cells if isinstance(cell, str)], set[str]()
    for sign in ".,":  # the first telling cell with each sign stands for the others
        found = (readings(text) for text in texts if sign in text)
        shown.update(next((marks for marks in found if len(marks) == 1), ()))
    return shown


class Notation(NamedTuple):
    """Settles cells such as 1,500 and 1.500, which are numbers under either decimal mark."""

    given: str | None = None  # the user's word, as a key of MARKS
    shown: frozenset[str] = frozenset()  # the marks that the table's other cells must have
    trained: str | None = None  # the mark in the model's training rows

    def seeing(self, records: Sequence[Record], columns: Iterable[str]) -> "Notation":
        shown = (mark for name in columns for mark in _shown_marks(cells_of(records, name)))
        return self._replace(shown=frozenset(shown))

    @property
    def name(self) -> str | None:
        """Gives the key of the one mark that the table has, if that is known."""
        return self.given or next((n for n, mark in MARKS.items() if self.shown == {mark}), None)

    def _mark(self, cells: Sequence[Any]) -> str | None:
        if self.given:
            return MARKS[self.given]
        if shown := _shown_marks(cells) or self.shown:
            return next(iter(shown)) if len(shown) == 1 else None
        texts = [cell.strip() for cell in cells if isinstance(cell, str)]
        if any("," in text for text in texts):
            return MARKS.get(self.trained or "")
        # 1.250 beside 980 is likelier a thousand than a fraction.
        has_hundreds = any(len(text) == 3 and text.isdigit() for text in texts)
        return None if self.trained == "comma" or (has_hundreds and not self.trained) else "."

    def numbers(self, records: Sequence[Record], column: str, advice: str = "") -> Array:
        """Gives a column as float64, with NaN for gaps. ``advice`` is for a cell of words."""
        cells, values = cells_of(records, column), np.full(len(records), np.nan)
        doubtful = []
        for row, cell in enumerate(cells):
            if is_gap(cell):
                continue
            if not (found := readings(cell)):
                raise ValueError(
                    f"{records[row].place}: its {column} must be a number, not {cell!r:.60}{advice}"
                )
            if len(distinct := set(found.values())) > 1:
                doubtful.append((row, found))
            values[row] = distinct.pop()
        mark = self._mark(cells) if doubtful else None
        for row, found in doubtful:
            if mark is None:
                raise ValueError(
                    f"{records[row].place}: its {column}, {cells[row]!r}, may be {found['.']:g} "
                    f"or {found[',']:g}; give --decimal point or --decimal comma"
                )
            values[row] = found[mark]
        for row in np.flatnonzero(abs(values) > LARGEST)[:1]:
            raise ValueError(
                f"{records[row].place}: its {column}, {cells[row]!r:.60}, is beyond ±{LARGEST:g}"
            )
        return values
