"""Text files, and records from JSON."""

import json
import re
from typing import Any, NamedTuple

from .._base import checks

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")
# NUL, and what stands for bytes that were not UTF-8, in a file or in a program's arguments.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Record(NamedTuple):
    """A table's row or a JSON object."""

    place: str  # such as "reviews.csv, line 7"
    fields: dict[str, Any]  # by field_key()

    def __contains__(self, name: object) -> bool:
        return field_key(str(name)) in self.fields

    def value(self, name: str) -> Any:
        if name not in self:
            found = checks.listing(list(self.fields))
            raise ValueError(f"{self.place}: it has no {name!r}, only {found or 'nothing'}")
        return self.fields[field_key(name)]

    def text(self, name: str) -> str:
        return checked_text(f"{self.place}: {name}", self.value(name))


def field_key(name: str) -> str:
    return name.strip().casefold()


def checked_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {value!r:.60}")
    if odd := NOT_TEXT.search(value):
        raise ValueError(f"{name} holds {odd[0]!r}, which is not a character of UTF-8 text")
    return value


def read_text(path: str) -> str:
    """With ``\\n`` for every line break, and without a byte-order mark."""
    if path.lower().endswith(SPREADSHEET_SUFFIXES):
        raise ValueError(f"cannot read {path}; save it as 'CSV UTF-8'")
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read()
    if odd := NOT_TEXT.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        cause = ", for it has a NUL" if odd[0] == "\0" else ""
        raise ValueError(
            f"{path}, line {line}: it is not UTF-8 text{cause}; "
            "save the file as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
        )
    return text


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise ValueError(f"{path}, {place}: it is not JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise ValueError(
            f"{path}, line {first_line}: its JSON is nested too deeply, or has too long a number"
        ) from None


def _record(place: str, value: Any) -> Record:
    if not isinstance(value, dict):
        raise ValueError(f"{place}: it must be a JSON object, not {value!r:.60}")
    # Of "Text" and "text", the second wins.
    keys = sorted(value, key=lambda key: key == field_key(key))
    return Record(place, {field_key(key): value[key] for key in keys})


def read_json_records(path: str) -> list[Record]:
    """JSON Lines, or one array of objects."""
    text = read_text(path)
    if re.match(r"\s*\[\s*[{\]]", text):
        items = enumerate(parse_json(text, path), 1)
        return [_record(f"{path}, item {number}", item) for number, item in items]
    return [
        _record(f"{path}, line {number}", parse_json(line, path, number))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
