"""The parts of a data set of text, as its files' names or its ``split`` column give them."""

from collections.abc import Callable
from typing import TypeVar

from ._parts import HELD_OUT, SPLITS, TRAINING, held_out_parts, ranked
from ._rows.record import Choices, Record, field_key
from ._text_folders import WHOLE, paths_by_part
from ._texts import TextPart, read_part

_Rows = TypeVar("_Rows")

SPLIT_COLUMN = "split"


class TextParts:
    """Holds the parts of the text at a path. Each is read when it is first needed."""

    def __init__(
        self, path: str | None, choices: Choices, encoding: str | None, by_column: bool = True
    ) -> None:
        if path is None:
            raise ValueError("a text model needs --data: a table, JSON Lines or plain text")
        self.path, self._choices, self._encoding = path, choices, encoding
        self.notes: list[str] = []
        self.unlabelled: Choices = [choices[0][:1]]  # the columns of a test part without labels
        self._paths = paths_by_part(path, self.notes)
        self._read: dict[str, TextPart] = {}
        self.names = list(self._paths)
        if by_column and self.names == [WHOLE]:
            self._follow_split_column()

    def _follow_split_column(self) -> None:
        whole, groups = self[WHOLE], dict[str, list[Record]]()
        for record in whole.records:
            groups.setdefault(field_key(str(record.fields.get(SPLIT_COLUMN))), []).append(record)
        if len(groups) < 2 or groups.keys().isdisjoint(HELD_OUT):
            return
        if unknown := [rows[0].place for name, rows in groups.items() if name not in SPLITS]:
            raise ValueError(f"{unknown[0]}: its {SPLIT_COLUMN} must be train, val or test")
        self._read = {
            name: TextPart(f"the {name!r} rows of {whole.name}", records, [])
            for name, records in groups.items()
        }
        self.names = list(groups)

    def __getitem__(self, name: str) -> TextPart:
        if name not in self._read:
            choices = self._choices if name in TRAINING else [*self._choices, *self.unlabelled]
            self._read[name] = read_part(self._paths[name], choices, self._encoding)
        return self._read[name]

    @property
    def training(self) -> TextPart:
        if not (names := ranked(self.names, TRAINING)):
            raise ValueError(
                f"{self.path} has {self[self.names[0]].name}, but no such file as train.csv"
            )
        return self[names[0]]

    def held_out(
        self, rows_of: Callable[[TextPart], _Rows | None], validates: bool
    ) -> tuple[_Rows | None, _Rows | None]:
        return held_out_parts(self.names, lambda name: rows_of(self[name]), validates)

    def to_test(self, rows_of: Callable[[TextPart], _Rows | None]) -> _Rows | None:
        """Gives the test part, or else all that there is."""
        if (test := self.held_out(rows_of, False)[0]) is not None:
            return test
        return next((rows_of(self[name]) for name in ranked(self.names, TRAINING)), None)
