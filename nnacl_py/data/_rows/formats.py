"""Chooses a file's reader by its name or, where that says only "text", by its first lines."""

import os
from collections.abc import Iterator

from . import conll
from .delimited import is_table, read_table
from .json_records import is_json, read_json_records
from .lines import UNPACKERS, Lines
from .parquet import read_parquet
from .record import Choices, Record
from .workbooks import read_workbook

TABLES = (".csv", ".tsv", ".tab")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
CONLL = (".conll", ".iob", ".iob2", ".bio")
ROW_SUFFIXES = (*TABLES, *JSON, *WORKBOOKS, *PARQUET, *CONLL)
DOCUMENTS = (".txt",)
REFUSED = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".zst"), "unpack it first"),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pdf"), "save it as plain text"),
    **dict.fromkeys((".arrow", ".feather", ".pkl"), "save it as Parquet"),
    **dict.fromkeys(
        (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif"),
        "it is a photo, and this model takes text",
    ),
    ".numbers": "export it as CSV",
}


def stem_and_suffix(path: str) -> tuple[str, str]:
    """Gives ``("train", ".csv")`` for ``train.CSV.gz``, and for Notepad's ``train.csv.txt``."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    if suffix.lower() in UNPACKERS or (
        suffix.lower() == ".txt" and stem.lower().endswith(JSON + TABLES)
    ):
        return stem_and_suffix(stem)
    return stem, suffix.lower()


def read_rows(path: str, choices: Choices, encoding: str | None = None) -> Iterator[Record] | Lines:
    """Gives the records, which are read as they are needed; or the lines of plain text."""
    suffix = stem_and_suffix(path)[1]
    if suffix in REFUSED:
        raise ValueError(f"cannot read {path}; {REFUSED[suffix]}")
    if suffix in WORKBOOKS:
        return read_workbook(path, choices)
    if suffix in PARQUET:
        return read_parquet(path)
    lines = Lines(path, encoding)
    if suffix in JSON or is_json(lines):
        return read_json_records(lines, choices)
    if conll.COLUMNS in map(tuple, choices) and (suffix in CONLL or conll.is_conll(lines)):
        return conll.read_conll(lines)
    if suffix in TABLES or is_table(lines, choices):
        return read_table(lines, choices)
    return lines
