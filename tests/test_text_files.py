"""Tables, JSON and plain text, as people and programs save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tracemalloc

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnacl_py.data._rows.delimited import inert
from nnacl_py.data._rows.formats import read_rows
from nnacl_py.data._texts import texts_to_classify

ROWS = [("fine, really; yes", "a"), ('say "né"', "b")]


def rows_in(path, columns=("text", "label"), encoding=None):
    return [
        tuple(map(record.text, columns)) for record in read_rows(str(path), [columns], encoding)
    ]


@pytest.fixture
def table(tmp_path):
    def read(content, columns=("text", "label"), name="t.csv", encoding=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return rows_in(tmp_path / name, columns, encoding)

    return read


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"fine, really; yes",a\n"say ""né""",b\n',
        '\ufeffText;LABEL\r\n"fine, really; yes";a\r\n"say ""né""";b',
        'label\ttext\ra\tfine, really; yes\rb\t"say ""né"""\r',
        'label\ttext\na\tfine, really; yes\n\nb\tsay "né"\n',
        'Text, by label,\n\n,\ntext , label\n"fine, really; yes", a\n,\n\nsay "né", b\n,\n',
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


@pytest.mark.parametrize("top", ["```csv", "sep=,", "# Exported: today\n# Source: a shop"])
def test_what_is_no_row_around_a_lone_column(top, table):
    assert table(f"{top}\ntext\nfine\n```\n", ["text"]) == [("fine",)]


def test_a_cell_may_be_a_long_document(table):
    limit = csv.field_size_limit()
    assert table(f"text,label\n{'a' * 200_000},b\n") == [("a" * 200_000, "b")]
    assert csv.field_size_limit() == limit


CELLS = st.text(' ,;|"\nab', max_size=6).map(lambda cell: f"{cell}x{cell[:1]}")


@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, delimiter, quote_all):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "random.csv"
    writer = csv.writer(text, delimiter=delimiter, quoting=int(quote_all))
    writer.writerows([("text", "label"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert rows_in(path) == rows


def test_a_quoted_line_break_between_tabs(table):
    assert table('text\tlabel\n"a\nb\tc"\td\n') == [("a\nb\tc", "d")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\n"a\nb",c\nd,e,f\n', "t.csv, line 4: it has 3 cells, and the header 2"),
        ('title\ntext,label\na,b\n"c,d\ne,f\n', "t.csv, line 4: a cell starts with a quote"),
        ("text,label\na,b\nné,c\n".encode("cp1252"), "t.csv, line 3: it is not UTF-8.*--encoding"),
        ("text,label\n".encode("utf-16le"), "t.csv, line 1: it has a NUL.*--encoding utf-16le"),
        ("Reviews\nreview;stars\na;1\n", "line 2 has 'review', 'stars'; .*--text-column"),
        ("text,label,Text\n", "line 1: two columns are named 'text'"),
        ("\n\n", "t.csv is empty"),
    ],
)
def test_what_cannot_be_read_is_named_by_file_and_line(content, message, table):
    with pytest.raises(ValueError, match=message):
        table(content)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xlsx", "cannot read .*t.xlsx as a workbook"),
        ("t.parquet", "cannot read .*t.parquet as Parquet"),
        ("t.csv.gz", "cannot read .*t.csv.gz: Not a gzipped file"),
        ("t.zip", "unpack it first"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(name, message, table):
    with pytest.raises(ValueError, match=message):
        table(b"PK\3\4", name=name)


WRITERS = {
    "t.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.csv.gz": lambda frame, path: frame.to_csv(path),
    "t.jsonl.bz2": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.TSV.xz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "unicode.txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "commas.txt": lambda frame, path: frame.to_csv(path),
    "t.jsonl.txt": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "no suffix": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    "wrapped.json": lambda frame, path: path.write_text(
        json.dumps({"version": 1, "rows": frame.to_dict("records")}, indent=2)
    ),
    "jq.json": lambda frame, path: path.write_text(
        "\n".join(json.dumps(row, indent=2) for row in frame.to_dict("records"))
    ),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_clean_tables_rows(name, tmp_path):
    WRITERS[name](pd.DataFrame(ROWS, columns=["Text", "label"]), tmp_path / name)
    assert rows_in(tmp_path / name) == ROWS


def test_the_encoding_is_named_unless_a_mark_names_it(table):
    content, rows = "text,label\r\nit\u2019s caf\xe9,a\r\n", [("it\u2019s caf\xe9", "a")]
    for written in ("cp1252", "utf-16", "utf-8-sig"):
        assert table(content.encode(written), encoding="windows-1252") == rows
    with pytest.raises(ValueError, match="--encoding must be a name such as"):
        table(content, encoding="klingon")


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"The wok is"," round"\n',
        "text,label\nThe wok is, round\n",
        'text , label\nThe wok is  , " round"\n',
        "text, label\nThe wok is,  round\n",
        'text\tlabel\nThe wok is\t" round"\n',
    ],
)
def test_a_cell_keeps_its_own_spaces(content, table):
    assert table(content) == [("The wok is", " round")]


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize("rest", [["It leaks,text", "Love it,email"], ["a,b", "c,d", "e,text"]])
def test_a_row_of_data_is_not_taken_for_the_header(gap, rest, table):
    with pytest.raises(ValueError, match="line 1 has 'message', 'channel'"):
        table(gap.join(["message,channel", *rest]), ["text"])
    assert table("Reviews, March\n\nid,text\n1,fine\n", ["text"]) == [("fine",)]


def test_a_workbook_is_read_from_the_one_sheet_that_fits(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["notes"])
    for name in ("March", "April"):
        sheet = book.create_sheet(name)
        for row in (["text", "label"], [name, 1], [], [2.5, 10]):
            sheet.append(row)
    book.save(path)
    with pytest.raises(ValueError, match="several sheets, March, April"):
        rows_in(path)
    book["March"].sheet_state = "hidden"
    book.save(path)
    assert rows_in(path) == [("April", "1"), ("2.5", "10")]


CHAT = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}


def test_chats_stay_nested_in_every_format(tmp_path):
    (frame := pd.DataFrame([CHAT])).to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "columns.json")
    (tmp_path / "one.jsonl").write_text(json.dumps(CHAT))
    for path in tmp_path.iterdir():
        assert [record.fields for record in read_rows(str(path), [["messages"]])] == [CHAT]


def texts_in(path):
    return [text for _, text in texts_to_classify(str(path), "text")]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id\ttext\n1\tThe lid broke\n2\t\n", ["The lid broke", ""]),
        ("Text\nfine\n", ["fine"]),
        ('{"text": "fine"}\n{"text": null}\n', ["fine", ""]),
        ("images, text, and more\nfine\n\ntext\n", ["images, text, and more", "fine", "text"]),
        ("{curly} words\n[1] a note\n", ["{curly} words", "[1] a note"]),
    ],
)
def test_a_txt_file_is_read_as_what_it_is(content, texts, tmp_path):
    (tmp_path / "t.txt").write_text(content)
    assert texts_in(tmp_path / "t.txt") == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\treview\n1\tfine\n", "line 1 has 'id', 'review'"),
        ("text,text_b\na,b\n", "line 2: it has a 'text_b'"),
        ("text,text_pair\na,\nb,c\n", "line 3: it has a 'text_pair', unlike the first row"),
    ],
)
def test_a_table_is_never_classified_as_something_else(content, message, tmp_path):
    (tmp_path / "t.txt").write_text(content)
    with pytest.raises(ValueError, match=message):
        texts_in(tmp_path / "t.txt")


def test_a_folder_gives_its_tables_rows_and_its_documents(tmp_path):
    (tmp_path / "inner").mkdir()
    for name, module in (("a.csv.gz", gzip), ("b.csv.bz2", bz2), ("inner/c.csv.xz", lzma)):
        (tmp_path / name).write_bytes(module.compress(f"text\n{name}\n".encode()))
    (tmp_path / "letter.txt").write_text("Dear all,\n\nhello\n")
    (tmp_path / "README.txt").write_text("What these are")
    assert texts_in(tmp_path) == ["a.csv.gz", "b.csv.bz2", "inner/c.csv.xz", "Dear all,\n\nhello"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.txt"])
def test_texts_to_classify_are_not_all_held_at_once(name, tmp_path):
    line = {"t.jsonl": '{"text": "%s"}\n', "t.tsv": "%s\t1\n"}.get(name, "%s\n") % ("a" * 2000)
    header = {"t.csv": "text\n", "t.tsv": "text\tid\n"}.get(name, "")
    (path := tmp_path / name).write_text(header + line * 2500)
    next(texts_to_classify(str(path), "text"))  # does the imports
    tracemalloc.start()
    try:
        assert sum(1 for _ in texts_to_classify(str(path), "text")) == 2500
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"text": "a\u2028b"}\r\n\r\n{"Text": "c"}',
        '[\n{"text": "a\u2028b", "TEXT": 1},\n{"text": "c"}]',
    ],
)
def test_json_lines_and_arrays(content, tmp_path):
    (path := tmp_path / "t.json").write_bytes(content.encode())
    assert rows_in(path, ["text"]) == [("a\u2028b",), ("c",)]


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
        rows_in(path, ["text"])


def test_only_formulas_get_an_apostrophe():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", "\uff1d1"]
    assert list(map(inert, formulas)) == [f"'{cell}" for cell in formulas]
    plain = ["a=b", "-1", "+0.5", "", "photos/-a.jpg"]
    assert list(map(inert, plain)) == plain
