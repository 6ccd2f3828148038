"""JSON Lines, and the shapes in which programs write a table as one JSON value."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..._base import checks
from .lines import Lines
from .record import Choices, Record, field_key

STARTS_WITH_AN_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
WORD_LISTS = ("tokens", "words")
SPACE = re.compile(r"\s*")


@contextlib.contextmanager
def _blaming(path: str, first_line: int) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise ValueError(f"{path}, {place}: it is not JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise ValueError(
            f"{path}, line {first_line}: its JSON is nested too deeply, or has too long a number"
        ) from None


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    with _blaming(path, first_line):
        return json.loads(text)


def _values(text: str, path: str) -> Iterator[tuple[int, Any]]:
    """Gives each value with its line. They may follow each other, as jq prints them."""
    line, previous, end, decoder = 1, 0, 0, json.JSONDecoder()
    while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        with _blaming(path, 1):
            value, end = decoder.raw_decode(text, start)
        line, previous = line + text.count("\n", previous, start), start
        yield line, value


def _are_all(values: Iterable[Any], kind: type) -> bool:
    return {type(value) for value in values} == {kind}


def _are_words(cells: Any) -> bool:
    """Tells one sentence from a column of sentences."""
    return isinstance(cells, list) and not any(type(c) is list or " " in str(c) for c in cells)


def _transposed(path: str, columns: dict[str, Any]) -> list[dict[str, Any]]:
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError(f"{path}: its columns, {checks.listing(list(columns))}, differ in length")
    return [dict(zip(columns, cells)) for cells in zip(*columns.values())]


def _rows_in(path: str, value: dict[str, Any], choices: Choices) -> list[Any] | None:
    """Gives None for one row. A table may be stored by columns, by index, or wrapped."""
    wanted = {field_key(column) for columns in choices for column in columns}
    known = [field for key, field in value.items() if field_key(key) in wanted]
    if _are_all(value.values(), dict):
        if not known:
            return list(value.values())
        index = dict.fromkeys(itertools.chain(*value.values()))
        return [{name: column.get(row) for name, column in value.items()} for row in index]
    if known:
        if any(field_key(key) in WORD_LISTS and _are_words(cells) for key, cells in value.items()):
            return None
        # A list of objects is one chat's messages.
        are_columns = _are_all(value.values(), list) and not any(_are_all(k, dict) for k in known)
        return _transposed(path, value) if are_columns else None
    names, rows = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(rows, list) and _are_all(rows, list):
        return [dict(zip(map(str, names), cells)) for cells in rows]
    tables = [key for key, rows in value.items() if type(rows) is list and _are_all(rows, dict)]
    if len(tables) > 1:
        raise ValueError(
            f"{path} holds several lists of rows, {checks.listing(tables)}; "
            "give each a file of its own, such as train.json and test.json in one folder"
        )
    return value[tables[0]] if tables else None


def _has_an_object_to_a_line(lines: Lines) -> bool:
    top = list(itertools.islice(filter(str.strip, lines), 2))
    try:
        return len(top) == 2 and isinstance(json.loads(top[0]), dict)
    except (ValueError, RecursionError):
        return False


def read_json_records(lines: Lines, choices: Choices) -> Iterator[Record]:
    path = lines.path
    if _has_an_object_to_a_line(lines):
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield Record.of(f"{path}, line {number}", parse_json(line.rstrip(), path, number))
        return
    values = list(_values("".join(lines), path))
    only = values[0][1] if len(values) == 1 else None
    if isinstance(rows := _rows_in(path, only, choices) if type(only) is dict else only, list):
        yield from (Record.of(f"{path}, item {number}", row) for number, row in enumerate(rows, 1))
    else:
        yield from (Record.of(f"{path}, line {number}", row) for number, row in values)


def is_json(lines: Lines) -> bool:
    return bool(STARTS_WITH_AN_OBJECT.match("".join(itertools.islice(filter(str.strip, lines), 3))))
