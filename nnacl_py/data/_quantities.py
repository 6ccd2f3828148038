"""A number to a row, as a regression's label."""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from ._label_forms import FEWEST_ROWS
from ._numbers import LARGEST, Notation
from ._rows.record import Record


def are_withheld(values: Array) -> bool:
    """Tells whether a part has -1 in place of all its labels, as GLUE's test parts do."""
    return len(values) >= FEWEST_ROWS and bool((values == -1).all())


class Quantities:
    """Gives a column of float32."""

    def of_records(
        self,
        records: Sequence[Record],
        column: str,
        known: Sequence[str] | None,
        name: str,
        notation: Notation,
    ) -> list[float | None]:
        values = notation.numbers(records, column)
        if are_withheld(values):
            return [None] * len(values)
        return [None if np.isnan(value) else value for value in values]

    def of_array(self, key: str, y: Array, known: Sequence[str] | None) -> Array:
        if y.dtype.kind not in "biuf" or y.shape not in ((y.size,), (y.size, 1)):
            raise ValueError(f"{key} must hold one number for each row, not {y.shape} of {y.dtype}")
        if not (is_fit := abs(y.astype(float).ravel()) <= LARGEST).all():
            raise ValueError(
                f"{key} has NaN or a value beyond ±{LARGEST:g} in row {is_fit.argmin()}"
            )
        return y.astype(np.float32).reshape(-1, 1)

    def names(self, labels: Sequence[float], column: str, name: str) -> list[str]:
        return [column]

    def names_to_test(self, labels: Sequence[float], known: Sequence[str]) -> list[str]:
        return list(known)

    def encoded(
        self, labels: Sequence[float], names: Sequence[str], name: str, notes: list[str]
    ) -> Array:
        return np.array(labels, np.float32).reshape(-1, 1)
