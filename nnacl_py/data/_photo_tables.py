"""Photos that a table lists, with their labels beside their names."""

import os
from collections.abc import Sequence

from .._base.arrays import Array
from .._base.framing import Framing
from ._dataset import Rows
from ._image_folder import EXTENSIONS
from ._labelled_rows import kept
from ._numbers import Notation
from ._photo_sets import photo_keys
from ._photos import Photos
from ._rows.record import Record
from ._texts import WEIGHTS, TextPart, checked_for_unread

PHOTO_COLUMNS = ("image", "file_name", "filename", "file", "path", "image_path", "photo")
ROWS_TRIED = 100


def photo_column(part: TextPart) -> str | None:
    """Finds the column that names photos."""
    for name in PHOTO_COLUMNS:
        cells = (
            str(record.fields.get(name)).strip().lower() for record in part.records[:ROWS_TRIED]
        )
        if any(cell.endswith(EXTENSIONS) for cell in cells):
            return name
    return None


class ListedPhotos:
    """``data`` is the table or its folder, from where the photos' names start."""

    def __init__(self, data: str, framing: Framing, notation: Notation) -> None:
        self._folder = data if os.path.isdir(data) else os.path.dirname(data)
        self._framing, self._notation, self._column = framing, notation, ""

    def records(self, part: TextPart, notes: list[str]) -> list[Record]:
        if (column := photo_column(part)) is None:
            raise ValueError(
                f"the model takes photos, but {part.name} has no column 'image' with their files"
            )
        self._column = column
        records = list(checked_for_unread(part.records, [column], WEIGHTS))
        return kept(records, [not record.is_blank(column) for record in records], "photo", notes)

    def notation(self, records: Sequence[Record]) -> Notation:
        return self._notation

    def _path(self, record: Record) -> str:
        name = record.text(self._column).strip()
        for written in (name, name.replace("\\", "/")):  # the second as from Windows
            if os.path.isfile(path := os.path.join(self._folder, written)):
                return path
        raise ValueError(f"{record.place}: there is no photo {path}")

    def rows(self, name: str, records: list[Record], labels: Array) -> Rows:
        photos = Photos([self._path(record) for record in records], self._framing)
        return Rows(name, photos, labels, photo_keys({name: photos})[name], "images")
