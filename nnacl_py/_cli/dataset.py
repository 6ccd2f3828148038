"""A classifier's data, whatever it was read from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array

MOST_CLASSES_LISTED = 20


class TestSet(NamedTuple):
    x: Any
    labels: Array
    class_names: list[str] | None
    white: float | None
    notes: Sequence[str] = ()


class Dataset(NamedTuple):
    train: tuple[Any, Array]
    test: tuple[Any, Array]
    white: float | None  # the value of a white pixel, where the format says it
    class_names: list[str] | None = None
    notes: Sequence[str] = ()  # what the reader decided, for the user to check

    @property
    def classes(self) -> int:
        return int(max(self.train[1].max(), self.test[1].max())) + 1

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def check_classes(self, path: str) -> None:
        if ((labels := self.train[1]) == labels[0]).all():
            raise ValueError(
                f"the training rows of {path} are of a single class, "
                f"{self.class_name(labels[0])}; a classifier needs two"
            )

    def check_resumable(self, known: Any) -> None:
        if known and self.class_names and known != self.class_names:
            raise ValueError(
                f"the checkpoint was trained on other classes: {checks.listing(known)}"
            )

    def summary(self) -> list[str]:
        train, test = (np.bincount(y, minlength=self.classes) for _, y in (self.train, self.test))
        counts = [f"{self.class_name(c)} ({train[c]}+{test[c]})" for c in range(self.classes)]
        return [
            *self.notes,
            f"{train.sum()} training rows and {test.sum()} test rows, in {self.classes} classes: "
            + checks.listing(counts, MOST_CLASSES_LISTED),
        ]
