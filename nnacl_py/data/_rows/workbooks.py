"""Excel's and LibreOffice's workbooks."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._base import checks
from ..._base.extras import needs_extra
from .header import MOST_ROWS_ABOVE_HEADER, Row, find_header, records_under, required_header
from .record import Choices, Record, StoredNumber


class _Sheet(NamedTuple):
    rows: list[Row]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]  # corners, as a row and a column from 0


def _shown(cell: Any) -> str:
    """A workbook stores every number as a float."""
    return StoredNumber(str(cell).removesuffix(".0")) if isinstance(cell, float) else str(cell)


def _read_sheet(sheet: Any, lacking: type[Exception]) -> _Sheet:
    cells, merged = sheet.to_python(skip_empty_area=False), None
    with contextlib.suppress(lacking):  # those of an .ods file cannot be read
        merged = sheet.merged_cell_ranges
    return _Sheet([Row(n, list(map(_shown, row))) for n, row in enumerate(cells, 1)], merged or [])


def _visible_sheets(path: str) -> dict[str, _Sheet]:
    with needs_extra("excel", "python-calamine"):
        import python_calamine as calamine
    with open(path, "rb") as file, warnings.catch_warnings():
        # It asks for an argument that its releases for Python 3.10 lack.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        try:
            book = calamine.load_workbook(file)
            return {
                sheet.name: _read_sheet(book.get_sheet_by_name(sheet.name), calamine.CalamineError)
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            }
        except calamine.CalamineError as error:
            raise ValueError(f"cannot read {path} as a workbook: {error}") from None


def _rows_below(header: Row, sheet: _Sheet) -> list[Row]:
    """A cell that is merged over several rows is stored in the first, but holds for them all."""
    for (top, column), (bottom, _) in sheet.merged:
        if top >= header.number:
            for row in sheet.rows[top + 1 : bottom + 1]:
                if row.filled and column < len(row.cells):
                    row.cells[column] = sheet.rows[top].cells[column]
    return sheet.rows[header.number :]


def read_workbook(path: str, choices: Choices) -> Iterator[Record]:
    """Reads the one sheet that has the columns."""
    sheets = _visible_sheets(path)
    tops = {name: rows[: MOST_ROWS_ABOVE_HEADER + 2] for name, (rows, _) in sheets.items() if rows}
    if not tops:
        raise ValueError(f"{path} is empty")
    fitting = [name for name, rows in tops.items() if find_header(rows, choices)]
    if len(fitting) > 1:
        raise ValueError(
            f"{path} has such a table on several sheets, {checks.listing(fitting)}; hide all but "
            "one, or give each a file of its own, such as train.xlsx and test.xlsx in one folder"
        )
    sheet = (fitting or list(tops))[0]
    name = f"{path}, sheet {sheet}" if len(tops) > 1 else path
    header = required_header(name, "row", tops[sheet], choices)
    return records_under(name, "row", header, _rows_below(header, sheets[sheet]))
