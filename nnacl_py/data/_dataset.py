"""A data set in parts, whatever it was read from."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from ._fingerprint import Fingerprint


@dataclasses.dataclass(frozen=True)
class Rows:
    """Is one part of a data set."""

    name: str
    x: Any  # an array, a list or a folder of photos
    labels: Array  # classes, or a row of numbers or marks for each; all 0 where there are none
    keys: Array  # equal for copies
    unit: str = "rows"

    def __len__(self) -> int:
        return len(self.keys)

    def taking(self, is_kept: Array) -> "Rows":
        if is_kept.all():
            return self
        x: Any
        if isinstance(self.x, list):
            x = list(itertools.compress(self.x, is_kept))
        elif isinstance(self.x, np.ndarray):
            x = self.x[is_kept]
        else:
            x = self.x.subset(np.flatnonzero(is_kept))
        return dataclasses.replace(self, x=x, labels=self.labels[is_kept], keys=self.keys[is_kept])


class TestSet(NamedTuple):
    rows: Rows
    class_names: list[str] | None
    notes: Sequence[str] = ()
    white: float | None = None


class Dataset(NamedTuple):
    """A reader gives the parts that it finds; ``split`` gives those to use."""

    train: Rows
    test: Rows | None = None
    validation: Rows | None = None  # to choose an epoch on
    class_names: list[str] | None = None
    notes: Sequence[str] = ()  # what was decided, for the user to check
    white: float | None = None  # the value of a white pixel, where the format says it
    is_running_text: bool = False  # whose rows belong together in their order
    fingerprint: Fingerprint | None = None

    @property
    def parts(self) -> dict[str, Rows]:
        """Gives the parts that there are, by their role."""
        parts = {"training": self.train, "validation": self.validation, "test": self.test}
        return {role: rows for role, rows in parts.items() if rows is not None}

    @property
    def classes(self) -> int:
        if self.class_names:
            return len(self.class_names)
        return max(int(rows.labels.max()) for rows in self.parts.values()) + 1

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def check_classes(self) -> None:
        if ((labels := self.train.labels) == labels[0]).all():
            raise ValueError(
                f"the training rows of {self.train.name} are of a single class, "
                f"{self.class_name(labels[0])}; a classifier needs two"
            )

    def sizes(self) -> str:
        *first, last = [f"{len(rows)} {role} rows" for role, rows in self.parts.items()]
        return f"{', '.join(first)}{' and ' * bool(first)}{last}"
