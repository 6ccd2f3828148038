"""Finds a table's header below any titles, and names the cells under it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..._base import checks
from .record import Choices, Record, field_key

MOST_ROWS_ABOVE_HEADER = 100
MOST_WIDE_TITLES = 2
FENCE = "```"  # around a table that was copied from Markdown
NO_ROW = re.compile(rf"{FENCE}|# |sep=")  # how a line above the header may start


class _Absent(str):
    """Reads as an empty cell, but tells a reader who asks that the row ended before it."""


ABSENT = _Absent()
AGAIN = " (again)"  # ends the key of a column whose title an earlier one has


class Row(NamedTuple):
    number: int  # of its line, or of its row in a sheet
    cells: list[str]
    delimiter: str = ""

    @property
    def names(self) -> list[str]:
        return [field_key(cell) for cell in self.cells]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def _is_below_titles(row: Row, rows: Sequence[Row]) -> bool:
    """A title fills fewer cells than the header, or is one of a few that stand apart from it."""
    alike = [other for other in rows if other.delimiter == row.delimiter]
    place = alike.index(row)
    wide = [
        other
        for other in alike[:place]
        if other.filled >= row.filled and not NO_ROW.match(other.cells[0])
    ]
    if not wide:
        return True
    is_double_spaced = not any(other.filled for other in alike[place + 1 : place + 2])
    return len(wide) <= MOST_WIDE_TITLES and wide[-1] != alike[place - 1] and not is_double_spaced


def find_header(rows: Sequence[Row], choices: Choices) -> Row | None:
    """Gives the first of ``rows`` that has the best set of columns which any has."""
    for columns in choices:
        for row in rows:
            # A row of data may well hold one word such as "text", but hardly two.
            if set(map(field_key, columns)) <= set(row.names) and (
                len(columns) > 1 or _is_below_titles(row, rows)
            ):
                return row
    return None


def required_header(name: str, unit: str, rows: Sequence[Row], choices: Choices) -> Row:
    """Finds the header as ``find_header`` does, or says what is wrong.

    ``unit`` is what the rows' numbers count.
    """
    if header := find_header(rows, choices):
        wanted = {field_key(column) for columns in choices for column in columns}
        if twice := [n for n in header.names if n in wanted and header.names.count(n) > 1]:
            raise ValueError(f"{name}, {unit} {header.number}: two columns are named {twice[0]!r}")
        return header
    if not (filled := [row for row in rows if row.filled]):
        raise ValueError(f"{name} is empty")
    # A header's cells are short, and a title fills only one.
    likely = min(filled, key=lambda row: sum(0 < len(name) < 40 for name in row.names) < 2)
    sets = ", or ".join(" and ".join(map(repr, columns)) for columns in choices)
    raise ValueError(
        f"{name} needs a header with {sets}, but {unit} {likely.number} has "
        f"{checks.listing([f'{name!r:.40}' for name in likely.names])}; "
        "name other columns with --text-column and --label-column, or put the header first"
    )


def records_under(name: str, unit: str, header: Row, rows: Iterable[Row]) -> Iterator[Record]:
    names, width, keys = header.names, len(header.cells), dict[str, None]()
    for key in names:
        while key in keys:
            key += AGAIN
        keys[key] = None
    for row in rows:
        place = f"{name}, {unit} {row.number}"
        if "".join(row.cells[width:]).strip():
            raise ValueError(
                f"{place}: it has {len(row.cells)} cells, and the header {width}; "
                f"put a cell that holds {header.delimiter!r} in quotes"
            )
        is_header_again = width > 1 and row.names == names
        if row.filled and not is_header_again and row.cells != [FENCE]:
            yield Record(place, dict(zip(keys, row.cells + [ABSENT] * width)))
