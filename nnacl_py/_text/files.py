"""Text files, and records from JSON."""

from ..data._rows.json_records import parse_json
from ..data._rows.lines import Lines
from ..data._rows.record import Record, checked_text

__all__ = ["Record", "checked_text", "parse_json", "read_text"]


def read_text(path: str) -> str:
    return "".join(Lines(path))
