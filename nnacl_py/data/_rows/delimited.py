"""CSV and TSV, as spreadsheets save and open them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..._base import checks
from .header import MOST_ROWS_ABOVE_HEADER, Row, find_header, records_under, required_header
from .lines import Lines
from .record import Choices, Record

DELIMITERS = ",;\t|"
NO_DELIMITER = "\udc00"  # no decoder gives this character
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
STARTS_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _parsed(lines: Iterable[str], delimiter: str, **dialect: bool) -> Iterator[list[str]]:
    """A cell may have any length. The limit is global, so it is lifted only while we parse."""
    reader = csv.reader(lines, delimiter=delimiter, **dialect)  # type: ignore[arg-type]
    while True:
        limit = csv.field_size_limit(checks.MAX_SETTING)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield cells


def _top_rows(lines: Lines) -> list[Row]:
    """Gives each line that may be the header, under each delimiter: in order, the widest first."""
    top, found = list(itertools.islice(lines, MOST_ROWS_ABOVE_HEADER + 2)), []
    for delimiter in DELIMITERS:
        rows = _rows_as_written(top, delimiter, strict=False)
        found += [Row(end, cells, delimiter) for end, cells, _ in rows]
    return sorted(found, key=lambda row: (row.number, -len(row.cells)))


def _rows_as_written(
    lines: Iterable[str], delimiter: str, strict: bool
) -> Iterator[tuple[int, list[str], str]]:
    """Gives the number of each row's last line, its cells and its text."""
    count, written = 0, list[str]()

    def noted() -> Iterator[str]:
        for line in lines:
            written.append(line)
            yield line

    # A quote opens a cell also after the space that people type behind a comma.
    for cells in _parsed(noted(), delimiter, skipinitialspace=True, strict=strict):
        count += len(written)
        yield count, cells, "".join(written)
        written.clear()


def _with_own_spaces(cells: list[str], written: str, delimiter: str) -> list[str]:
    """Programs do not quote a cell for the space that it starts with."""
    if f"{delimiter} " not in delimiter + written:
        return cells
    spaced = next(_parsed([written], delimiter))
    if len(spaced) != len(cells):
        return cells
    return [
        own if own.lstrip(" ") == cell.lstrip(" ") else cell for own, cell in zip(spaced, cells)
    ]


def _unpadded(cells: list[str], written: str, titles: Sequence[str]) -> list[str]:
    """An unquoted cell loses the spaces that stand around its title in the header too."""
    for place, (cell, title) in enumerate(zip(cells, titles)):
        if title != title.strip(" ") and '"{}"'.format(cell.replace('"', '""')) not in written:
            before = min(len(text) - len(text.lstrip(" ")) for text in (title, cell))
            cells[place] = cell[before:].rstrip(" " if title.endswith(" ") else "")
    return cells


def _quoted_rows(lines: Lines, header: Row, titles: Sequence[str]) -> Iterator[Row]:
    number, body = header.number + 1, itertools.islice(lines, header.number, None)
    try:
        for end, cells, written in _rows_as_written(body, header.delimiter, strict=True):
            cells = _with_own_spaces(cells, written, header.delimiter)
            yield Row(number, _unpadded(cells, written, titles))
            number = header.number + end + 1
    except csv.Error:
        raise ValueError(
            f"{lines.path}, line {number}: a cell starts with a quote, but does not end with one; "
            'put the whole cell in quotes, and write each " in it as ""'
        ) from None


def _tabbed_rows(lines: Lines, header: Row, titles: Sequence[str]) -> Iterator[Row]:
    """Each line is a row. Many programs write TSV with no quoting, so quotes may be text."""
    for number, line in itertools.islice(enumerate(lines, 1), header.number, None):
        cells = _unpadded(line.rstrip("\n").split("\t"), "", titles)
        yield Row(
            number, [m[1].replace('""', '"') if (m := QUOTED.fullmatch(c)) else c for c in cells]
        )


def _has_a_row_to_a_line(lines: Lines, header: Row) -> bool:
    body = itertools.islice(lines, header.number, None)
    return all(line.count("\t") + 1 == len(header.cells) for line in body if line.strip())


def read_table(lines: Lines, choices: Choices) -> Iterator[Record]:
    header = required_header(lines.path, "line", _top_rows(lines), choices)
    if len(header.cells) == 1:  # a program quotes only its own delimiter, which we cannot tell
        header = header._replace(delimiter=NO_DELIMITER)
    written = next(itertools.islice(lines, header.number - 1, None))
    titles = written.rstrip("\n").split(header.delimiter)
    is_tabbed = header.delimiter == "\t" and _has_a_row_to_a_line(lines, header)
    rows = (_tabbed_rows if is_tabbed else _quoted_rows)(lines, header, titles)
    return records_under(lines.path, "line", header, rows)


def is_table(lines: Lines, choices: Choices) -> bool:
    """Tells a table with these columns from prose, which may have "text" between two commas."""
    rows = _top_rows(lines)
    if (header := find_header(rows, choices)) is None:
        return False
    if len(header.cells) == 1:
        return header.number == 1
    below = [r for r in rows if r.delimiter == header.delimiter and r.number > header.number]
    fits = [len(row.cells) == len(header.cells) for row in below if row.filled]
    return sum(fits) > len(fits) / 2


def has_columns(lines: Lines) -> bool:
    """Tells whether tabs cut the first lines alike, as in a table with any header or none."""
    top = itertools.islice(lines, MOST_ROWS_ABOVE_HEADER)
    tabs = [line.strip().count("\t") for line in top if line.strip()]
    return len(tabs) > 1 and min(tabs) == max(tabs) > 0


def inert(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if STARTS_A_FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
