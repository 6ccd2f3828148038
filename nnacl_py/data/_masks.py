"""Masks as a data set, and what their values stand for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Pair, Shape
from ._mask_files import COLOURED, read_mask
from ._mask_folders import IGNORED
from ._photos import CACHE_BYTES

USUALLY_IGNORED = 255
MOST_CLASSES = 1024


def value_name(value: int) -> str:
    return f"#{value - COLOURED:06x}" if value >= COLOURED else str(value)


def value_named(name: str) -> int | None:
    """Reads ``--ignore-value``."""
    if name.lower() == "none":
        return None
    if name.isdecimal():
        return int(name)
    if len(name) != 7 or name[0] != "#" or name[1:].lower().strip("0123456789abcdef"):
        raise ValueError(
            f"--ignore-value must be a number, a colour as #e0e0c0, or none, not {name!r}"
        )
    colour = int(name[1:], 16)
    return colour & 255 if colour == (colour & 255) * 0x010101 else COLOURED + colour


def usually_ignored(values: Collection[int]) -> int | None:
    """255 marks pixels without a label, unless it is white: opposite black, or among colours."""
    is_white = set(values) <= {0, USUALLY_IGNORED} or max(values) > USUALLY_IGNORED
    return None if is_white else USUALLY_IGNORED


class Coding(NamedTuple):
    """Says which value in a mask's file stands for each class."""

    values: list[int]  # ascending
    ignored: int | None = None
    palette: list[int] | None = None

    @classmethod
    def restored(cls, stored: Mapping[str, Any], classes: int) -> "Coding":
        try:
            values = [checks.integer("a value", v, 0, 2 * COLOURED) for v in stored["values"]]
            if values != sorted(set(values)) or len(values) != classes:
                raise ValueError(f"it must have {classes} ascending values")
            ignored = None if stored["ignored"] is None else int(stored["ignored"])
            return cls(values, ignored, stored["palette"] and list(bytes(stored["palette"])))
        except (TypeError, ValueError, KeyError) as error:
            raise ValueError(f"the model's record of its masks is damaged: {error}") from None

    def labels(self, values: Array, path: str) -> Array:
        known = np.array(self.values)
        labels = np.searchsorted(known, values).clip(max=len(known) - 1).astype(np.int16)
        is_ignored = values == (-1 if self.ignored is None else self.ignored)
        if (unknown := values[(known[labels] != values) & ~is_ignored]).size:
            raise ValueError(
                f"{path} has the value {value_name(int(unknown[0]))}, but the model knows only "
                f"{checks.listing([value_name(value) for value in self.values])}"
            )
        labels[is_ignored] = IGNORED
        return labels


class Masks:
    """Gives labels lazily, squeezed to ``size`` as their photos are."""

    def __init__(self, paths: Sequence[str], size: Pair, coding: Coding) -> None:
        self.paths, self._size, self._coding = paths, size, coding
        self._cache: dict[int, Array] = {}

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def shape(self) -> Shape:
        return (len(self), *self._size)

    def _origins(self) -> list[Any]:
        return []

    def _labels(self, row: int) -> Array:
        if (labels := self._cache.get(row)) is None:
            labels = self._coding.labels(read_mask(self.paths[row], self._size), self.paths[row])
            if (len(self._cache) + 1) * labels.nbytes <= CACHE_BYTES:
                self._cache[row] = labels
        return labels

    def __getitem__(self, rows: Array) -> Array:
        return np.array([self._labels(row) for row in rows.tolist()], np.int32)

    def at_own_size(self, row: int) -> Array:
        return self._coding.labels(read_mask(self.paths[row]), self.paths[row])
