"""CSV and TSV, as spreadsheets save and open them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._base import checks
from .files import Record, field_key, read_text

DELIMITERS = ",;\t|"
NO_DELIMITER = "\udc00"  # read_text() gives no such character
MOST_ROWS_ABOVE_HEADER = 100
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
STARTS_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")

Row = tuple[int, list[str]]  # with the number of its first line


class Header(NamedTuple):
    delimiter: str
    lines: int  # up to its end
    names: list[str]


def _keys(cells: Sequence[str]) -> list[str]:
    return [field_key(cell) for cell in cells]


def _top_rows(lines: Sequence[str]) -> list[Header]:
    """Each row that may be the header, under each delimiter: from the top, the widest first."""
    found = []
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for cells in itertools.islice(reader, MOST_ROWS_ABOVE_HEADER + 1):
            found.append(Header(delimiter, reader.line_num, _keys(cells)))
    return sorted(found, key=lambda header: (header.lines, -len(header.names)))


def _find_header(path: str, lines: Sequence[str], choices: Sequence[Sequence[str]]) -> Header:
    rows = _top_rows(lines)
    for columns in map(_keys, choices):
        matches = [row for row in rows if set(columns) <= set(row.names)]
        if not matches:
            continue
        header = matches[0]
        if twice := [name for name in columns if header.names.count(name) > 1]:
            raise ValueError(f"{path}, line {header.lines}: two columns are named {twice[0]!r}")
        # In a lone column, a program quotes only its own delimiter, which we cannot tell.
        return header if len(header.names) > 1 else header._replace(delimiter=NO_DELIMITER)
    if not any(any(row.names) for row in rows):
        raise ValueError(f"{path} is empty")
    # A header's cells are short, and a title fills only one.
    likely = min(rows, key=lambda row: sum(0 < len(name) < 40 for name in row.names) < 2)
    wanted = ", or ".join(" and ".join(map(repr, columns)) for columns in choices)
    raise ValueError(
        f"{path} needs a header with {wanted}, but line {likely.lines} has "
        f"{checks.listing([f'{name!r:.40}' for name in likely.names])}; "
        "--text-column and --label-column name other columns"
    )


def _tabbed_rows(lines: Sequence[str], header: Header) -> list[Row] | None:
    """If each line is a row. Many programs write TSV with no quoting, so quotes may be text."""
    rows = [(n, line.rstrip("\n").split("\t")) for n, line in enumerate(lines, header.lines + 1)]
    if any(len(cells) != len(header.names) for _, cells in rows if "".join(cells).strip()):
        return None

    def unquoted(cell: str) -> str:
        return match[1].replace('""', '"') if (match := QUOTED.fullmatch(cell)) else cell

    return [(number, list(map(unquoted, cells))) for number, cells in rows]


def _quoted_rows(path: str, lines: Sequence[str], header: Header) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    number = header.lines + 1
    try:
        for cells in reader:
            yield number, cells
            number = header.lines + reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{path}, line {number}: a cell starts with a quote, but does not end with one; "
            'put the whole cell in quotes, and write each " in it as ""'
        ) from None


def _records(path: str, lines: Sequence[str], header: Header) -> Iterator[Record]:
    body, width = lines[header.lines :], len(header.names)
    rows = _tabbed_rows(body, header) if header.delimiter == "\t" else None
    for number, cells in rows or _quoted_rows(path, body, header):
        place = f"{path}, line {number}"
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"{place}: it has {len(cells)} cells, and the header {width}; "
                f"put a cell that holds {header.delimiter!r} in quotes"
            )
        is_header_again = width > 1 and _keys(cells) == header.names
        if "".join(cells).strip() and not is_header_again:
            stripped = [cell.strip() for cell in cells] + [""] * width
            yield Record(place, dict(zip(header.names, stripped)))


def read_table(path: str, choices: Sequence[Sequence[str]]) -> list[Record]:
    """The rows under a header that has the first of these sets of columns that any has."""
    lines = io.StringIO(read_text(path)).readlines()
    limit = csv.field_size_limit(checks.MAX_SETTING)
    try:
        return list(_records(path, lines, _find_header(path, lines, choices)))
    finally:
        csv.field_size_limit(limit)


def inert(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if STARTS_A_FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
