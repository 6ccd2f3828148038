"""Tables and JSON Lines, as people and programs save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnacl_py._text.files import read_json_records
from nnacl_py._text.tables import inert, read_table

ROWS = [("fine, really; yes", "a"), ('say "né"', "b")]


@pytest.fixture
def table(tmp_path):
    def read(content, columns=("text", "label"), name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        records = read_table(str(tmp_path / name), [columns])
        return [tuple(map(record.text, columns)) for record in records]

    return read


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"fine, really; yes",a\n"say ""né""",b\n',
        '\ufeffText;LABEL\r\n"fine, really; yes";a\r\n"say ""né""";b',
        'label\ttext\ra\tfine, really; yes\rb\t"say ""né"""\r',
        'label\ttext\na\tfine, really; yes\n\nb\tsay "né"\n',
        'Text, by label,\n\n,\ntext , label\n"fine, really; yes", a \n,\n\nsay "né", b\n,\n',
        'sep=;\n;text;label;;\n0;"fine, really; yes";a;;\n1;"say ""né""";b\n',
        '"text","label"\n"fine, really; yes","a",\ntext,label\n"say ""né""","b"\n',
        'A "title\ntext|label\nfine, really; yes|a\nsay "né"|b\n',
    ],
)
def test_every_form_of_a_table_reads_alike(content, table):
    assert table(content) == ROWS


def test_in_tsv_without_quoting_a_quote_is_text(table):
    rows = table('text\tlabel\n"So" it goes\ta\n"open\tb\nshut"\ta\n')
    assert rows == [('"So" it goes', "a"), ('"open', "b"), ('shut"', "a")]


def test_a_lone_column_keeps_its_commas(table):
    assert table('Text\na, b; c\n"d, e"\ntext\n', ["text"]) == [("a, b; c",), ("d, e",), ("text",)]


def test_a_cell_may_be_a_long_document(table):
    limit = csv.field_size_limit()
    assert table(f"text,label\n{'a' * 200_000},b\n") == [("a" * 200_000, "b")]
    assert csv.field_size_limit() == limit


CELLS = st.text(' ,;|"\nab', max_size=6).map(lambda cell: f"{cell}x".strip())


@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, delimiter, quote_all):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "random.csv"
    writer = csv.writer(text, delimiter=delimiter, quoting=int(quote_all))
    writer.writerows([("text", "label"), *rows])
    path.write_bytes(text.getvalue().encode())
    records = read_table(str(path), [("text", "label")])
    assert [(record.text("text"), record.text("label")) for record in records] == rows


def test_a_quoted_line_break_between_tabs(table):
    assert table('text\tlabel\n"a\nb\tc"\td\n') == [("a\nb\tc", "d")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\n"a\nb",c\nd,e,f\n', "t.csv, line 4: it has 3 cells, and the header 2"),
        ('title\ntext,label\na,b\n"c,d\ne,f\n', "t.csv, line 4: a cell starts with a quote"),
        ("text,label\na,b\nné,c\n".encode("cp1252"), "t.csv, line 3: it is not UTF-8"),
        ("text,label\n".encode("utf-16"), "t.csv, line 1: it is not UTF-8"),
        ("Reviews\nreview;stars\na;1\n", "line 2 has 'review', 'stars'; --text-column"),
        ("text,label,Text\n", "line 1: two columns are named 'text'"),
        ("\n\n", "t.csv is empty"),
    ],
)
def test_what_cannot_be_read_is_named_by_file_and_line(content, message, table):
    with pytest.raises(ValueError, match=message):
        table(content)


def test_a_workbook_gets_its_conversion(table):
    with pytest.raises(ValueError, match="save it as 'CSV UTF-8'"):
        table(b"PK\3\4", name="t.xlsx")


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"text": "a\u2028b"}\r\n\r\n{"Text": "c"}',
        '[\n{"text": "a\u2028b", "TEXT": 1},\n{"text": "c"}]',
    ],
)
def test_json_lines_and_arrays(content, tmp_path):
    (path := tmp_path / "t.json").write_bytes(content.encode())
    assert [record.text("text") for record in read_json_records(str(path))] == ["a\u2028b", "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a",}', "line 3, column 1.: it is not JSON"),
        ('"a"', "line 3: it must be a JSON object"),
        ("[" * 100_000, "line 3: its JSON is nested too deeply"),
        ('{"body": "a"}', "line 3: it has no 'text', only body"),
        ('{"text": null}', "line 3: text must be text, not None"),
        ('{"text": "\\ud83d"}', "line 3: text holds .* not a character"),
    ],
    ids=range(6),
)
def test_bad_json_lines(line, message, tmp_path):
    (path := tmp_path / "t.jsonl").write_text(f'{{"text": "a"}}\n\n{line}\n')
    with pytest.raises(ValueError, match=f"t.jsonl, {message}"):
        [record.text("text") for record in read_json_records(str(path))]


def test_only_formulas_get_an_apostrophe():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", "\uff1d1"]
    assert list(map(inert, formulas)) == [f"'{cell}" for cell in formulas]
    plain = ["a=b", "-1", "+0.5", "", "photos/-a.jpg"]
    assert list(map(inert, plain)) == plain
