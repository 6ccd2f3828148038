"""One row of a file, with the place that an error names."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base import checks

# NUL, and what stands for bytes that were not UTF-8 in a program's arguments.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# The sets of columns that a reader can use, the best first. A table needs all of one set.
Choices = Sequence[Sequence[str]]


class StoredNumber(str):
    """Is the text of a cell that its file holds as a number, so that 1.234 is no thousand."""


class Record(NamedTuple):
    """Is a table's row or a JSON object."""

    place: str  # such as "reviews.csv, line 7"
    fields: dict[str, Any]  # by field_key()

    @classmethod
    def of(cls, place: str, value: Any) -> "Record":
        if not isinstance(value, dict):
            raise ValueError(f"{place}: it must be a JSON object, not {value!r:.60}")
        # Of "Text" and "text", the second wins.
        keys = sorted(value, key=lambda key: key == field_key(key))
        return cls(place, {field_key(key): value[key] for key in keys})

    def __contains__(self, name: object) -> bool:
        return field_key(str(name)) in self.fields

    def value(self, name: str) -> Any:
        if name not in self:
            found = checks.listing(list(self.fields))
            raise ValueError(f"{self.place}: it has no {name!r}, only {found or 'nothing'}")
        return self.fields[field_key(name)]

    def text(self, name: str) -> str:
        return checked_text(f"{self.place}: {name}", self.value(name))

    def is_blank(self, name: str) -> bool:
        """Tells whether the field is absent, null, only spaces, or NaN, as pandas writes a gap."""
        value = self.fields.get(field_key(name))
        if isinstance(value, str):
            return not value.strip()
        return value is None or (isinstance(value, float) and math.isnan(value))


def field_key(name: str) -> str:
    return name.strip().casefold()


def checked_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {value!r:.60}")
    if odd := NOT_TEXT.search(value):
        raise ValueError(f"{name} holds {odd[0]!r}, which is not a character of UTF-8 text")
    return value
