"""Workbooks read as the clean CSV does.

LibreOffice 7.4 saved those in tests/data. Each has a merged title, cells formatted as percentages
and dates, a formula, two equal rows and a hidden sheet.
"""

from pathlib import Path

import numpy as np
import openpyxl
import pytest

from nnacl_py.data._numbers import Notation
from nnacl_py.data._rows.formats import read_rows

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = '''text,label,price,share,code,day,paid
"Crème brûlée, 很好",1,1.234,0.15,007,2024-03-01,True
"Two
lines,  ""quoted""",0,980,0.5,12,2024-03-02,False
" spaced  out",1,,0.025,A1,1999-12-31,True
2024,0,122.5,1,4111111111,2024-02-29,False
same,1,-1e-07,0,x,,True
same,1,-1e-07,0,x,,True
'''
each_workbook = pytest.mark.parametrize("name", ["orders.xls", "orders.ods"])


def records_in(path):
    return list(read_rows(str(Path(__file__).parent / "data" / path), [["text", "label"]]))


@each_workbook
def test_cells_are_those_of_the_clean_table(name, tmp_path):
    (clean := tmp_path / "orders.csv").write_bytes(CLEAN.encode())
    found, expected = records_in(name), records_in(clean)
    assert [record.fields for record in found] == [record.fields for record in expected]
    assert found[0].place.endswith(f"{name}, row 4")


@each_workbook
@pytest.mark.parametrize("notation", [Notation(), Notation("comma"), Notation(trained="comma")])
def test_a_stored_number_is_the_same_under_either_decimal_mark(name, notation):
    prices = notation.numbers(records_in(name)[:3], "price")
    np.testing.assert_array_equal(prices, [1.234, 980, np.nan])


@each_workbook
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    content = (Path(__file__).parent / "data" / name).read_bytes()
    (path := tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match=r"cannot read .* as a workbook"):
        records_in(path)


def test_a_cell_that_is_merged_over_rows_holds_for_each(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["text", "label"], ["in words"], ["a", "x"], ["b"], [], ["c", "y"], ["d"]):
        sheet.append(row)
    for cells in ("B1:B2", "B3:B5", "D6:D9"):  # the first is a title, and the last is empty
        sheet.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    labels = [record.fields["label"] for record in records_in(tmp_path / "t.xlsx")]
    assert labels == ["", "x", "x", "y", ""]
