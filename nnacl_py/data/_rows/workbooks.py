"""Excel's and LibreOffice's workbooks."""

import warnings
from collections.abc import Iterator
from typing import Any

from ..._base import checks
from ..._base.extras import needs_extra
from .header import MOST_ROWS_ABOVE_HEADER, Row, find_header, records_under, required_header
from .record import Choices, Record, StoredNumber


def _shown(cell: Any) -> str:
    """A workbook stores every number as a float."""
    return StoredNumber(str(cell).removesuffix(".0")) if isinstance(cell, float) else str(cell)


def _visible_sheets(path: str) -> dict[str, list[Row]]:
    with needs_extra("excel", "python-calamine"):
        import python_calamine as calamine
    with open(path, "rb") as file, warnings.catch_warnings():
        # It asks for an argument that its releases for Python 3.10 lack. Either default serves.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        try:
            book = calamine.load_workbook(file)
            sheets = {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            }
        except calamine.CalamineError as error:
            raise ValueError(f"cannot read {path} as a workbook: {error}") from None
    return {
        name: [Row(number, list(map(_shown, cells))) for number, cells in enumerate(rows, 1)]
        for name, rows in sheets.items()
    }


def read_workbook(path: str, choices: Choices) -> Iterator[Record]:
    """Reads the one sheet that has the columns."""
    sheets = _visible_sheets(path)
    tops = {name: rows[: MOST_ROWS_ABOVE_HEADER + 2] for name, rows in sheets.items() if rows}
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
    return records_under(name, "row", header, sheets[sheet][header.number :])
