"""The same chats give the same loss, in each layout and from each kind of file."""

import csv
import json

import pytest

from .chat_templates import turns, write_style
from .commands import nnacl, refusal  # noqa: F401
from .test_chat_examples import LAYOUTS, TOOLS, USING_TOOLS
from .test_language_tuning import write_base
from .tokenizer_files import write_bpe, write_json_lines

# ruff: noqa: F811


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        for row in rows:
            writer.writerow({k: json.dumps(v) if type(v) is list else v for k, v in row.items()})


def write_parquet(path, rows):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    columns = {key: [row.get(key) for row in rows] for row in rows for key in row}
    parquet.write_table(arrow.table(columns), path)


def write_workbook(path, rows):
    write_csv(table := path.with_suffix(".cells"), rows)
    book = pytest.importorskip("openpyxl").Workbook()
    for cells in csv.reader(table.read_text().splitlines(keepends=True)):
        book.active.append(cells)
    book.save(path)


WRITERS = {
    "jsonl": write_json_lines,
    "csv": write_csv,
    "parquet": write_parquet,
    "xlsx": write_workbook,
}


@pytest.fixture
def loss(nnacl, tmp_path):
    def of(rows, suffix="jsonl"):
        WRITERS[suffix](tmp_path / f"rows.{suffix}", rows)
        return nnacl(f"evaluate --model base --data rows.{suffix}").out

    write_base(write_style(tmp_path / "base", "chatml"), context=512)
    return of


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_layout(suffix, loss):
    expected = loss([LAYOUTS["capitals"]])
    for name in ("alpaca", "alpaca and its text", "dolly", "sharegpt", "trl", "parts"):
        assert loss([LAYOUTS[name]], suffix) == expected, name


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_keys_that_a_file_fills_in_change_nothing(suffix, loss):
    call = {"type": "function", "function": {"name": "add", "arguments": {"n": 1}}}
    other = [*turns("Sum?"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    rows = [
        {"messages": USING_TOOLS, "tools": TOOLS},
        {"messages": other, "tools": [{"type": "function", "function": {"name": "add"}}]},
        {"messages": turns("hi", "yo"), "system": "Be brief."},
    ]
    assert loss(rows, suffix) == loss(rows)


def test_a_quoted_cell_keeps_its_spaces(loss, nnacl, tmp_path):
    write_base(write_bpe(tmp_path / "base", "byte-level"))
    (tmp_path / "pairs.csv").write_text('prompt,completion\n"The wok is"," round"\n')
    found = nnacl("evaluate --model base --data pairs.csv").out
    assert found == loss([{"prompt": "The wok is", "completion": " round"}])
    assert found != loss([{"prompt": "The wok is", "completion": "round"}])


@pytest.mark.parametrize("suffix", WRITERS)
def test_preferences_are_never_read_as_plain_answers(suffix, loss, nnacl, tmp_path):
    rows = [{"prompt": f"{n}?", "chosen": "yes", "rejected": "no"} for n in range(9)]
    WRITERS[suffix](tmp_path / f"rows.{suffix}", rows)
    error = refusal(nnacl, f"train --model base --data rows.{suffix} --task generate")
    assert f"rows.{suffix}, " in error and "the task 'prefer'" in error
    assert nnacl(f"evaluate --model base --data rows.{suffix}").out.startswith("test accuracy")


def test_a_folder_of_txt_files(loss, nnacl, tmp_path):
    """Each is a document, unless its lines are chats."""
    texts, chats = ["The wok is round.", "It is hot.\nMind it."], [turns("a", "b"), turns("c", "d")]
    for folder in ("documents", "chats"):
        (tmp_path / folder).mkdir()
    for number, (text, chat) in enumerate(zip(texts, chats)):
        (tmp_path / f"documents/{number}.txt").write_text(text)
        write_json_lines(tmp_path / f"chats/{number}.txt", [{"messages": chat}])
    found = [nnacl(f"evaluate --model base --data {name}").out for name in ("documents", "chats")]
    assert found[0] == loss([{"text": text} for text in texts])
    assert found[1] == loss([{"messages": chat} for chat in chats])
