"""From the labels that people write to a classifier's classes; and what any kind of label needs."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Protocol

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import matched, spelling
from ._label_forms import check_are_classes
from ._numbers import MISSING_NUMBERS, Notation, readings
from ._rows.record import Record

NO_LABEL = "-1"  # as published data sets mark a row that nobody has labelled
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:\.0*|,00?)?", re.ASCII)
WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d", re.ASCII)
MOST_CLASSES = 1_000_000


def label_name(value: str | float | Decimal) -> str:
    """A column of whole numbers turns into floats on its way through many programs."""
    name = value.strip() if isinstance(value, str) else str(value).lower()
    digits = unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")
    if WITH_EXPONENT.fullmatch(digits):
        digits = str(float(digits))
    whole = WHOLE_NUMBER.fullmatch(digits)
    return whole[1] if whole else name


def _is_minus_one_a_class(labels: Sequence[str], name: str) -> bool:
    """It is one beside other negative numbers, or opposite a lone 1."""
    counts = Counter(labels)
    others = {int(label) if WHOLE_NUMBER.fullmatch(label) else math.inf for label in counts} - {-1}
    if others == {0, 1} and 5 * counts[NO_LABEL] > len(labels):
        raise ValueError(
            f"in {name}, {counts[NO_LABEL]} of {len(labels)} rows have the label -1, which may be "
            "a class or mean 'no label'; give such a class a name, or else empty those cells"
        )
    return others == {1} or min(others, default=0) < 0


def _missing_numbers(labels: Sequence[str], known: Sequence[str] | None) -> set[str]:
    """Gives the labels such as NA, where all the classes are numbers or truth values.

    Beside names, "NA" may be a class.
    """
    missing = {label for label in set(labels) if label.casefold() in MISSING_NUMBERS}
    classes = set(labels) - missing - {""} if known is None else known
    are_values = (name.casefold() in ("true", "false") or readings(name) for name in classes)
    return missing if missing and all(are_values) else set()


def are_labels(labels: Sequence[str], known: Sequence[str] | None, name: str) -> list[bool]:
    """Tells which rows have a class. ``known`` are the classes, where they are settled."""
    gaps = {"", *_missing_numbers(labels, known)}
    if NO_LABEL in labels:
        filled = [label for label in labels if label not in gaps]
        if not (NO_LABEL in known if known is not None else _is_minus_one_a_class(filled, name)):
            gaps.add(NO_LABEL)
    return [label not in gaps for label in labels]


def class_names(labels: Sequence[str], letters_differ: bool = False) -> list[str]:
    """Gives each class's most frequent spelling. With ``letters_differ``, "A" is not "a"."""
    usual = {}
    for name, _ in sorted(Counter(labels).items(), key=lambda item: item[::-1]):
        usual[name if letters_differ and len(name) == 1 else spelling(name)] = name
    return sorted(usual.values())


def in_order_of_number(names: list[str]) -> list[str]:
    return sorted(names, key=int) if all(map(WHOLE_NUMBER.fullmatch, names)) else names


def numbered(labels: Sequence[str], names: Sequence[str], name: str, notes: list[str]) -> Array:
    """Gives each label's place among the training part's class names."""
    places = matched(labels, names)
    if unknown := sorted(set(labels).difference(places)):
        raise ValueError(f"{name} has classes that training lacks: {checks.listing(unknown)}")
    if others := [f"{a!r} as {names[place]!r}" for a, place in places.items() if a != names[place]]:
        notes.append(f"in {name}, these labels are read as one: {checks.listing(others)}")
    return np.array([places[label] for label in labels], np.int64)


def is_one_hot(y: Array) -> bool:
    is_wide = y.ndim == 2 and y.size > len(y)
    return is_wide and bool(np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def _label(record: Record, column: str) -> str:
    if record.is_blank(column):
        return ""
    if (value := record.value(column)) in (math.inf, -math.inf):
        raise ValueError(f"{record.place}: its {column} is infinite")
    return label_name(value if isinstance(value, (int, float, Decimal)) else record.text(column))


class Labelling(Protocol):
    """Reads one kind of labels. ``known`` names the outputs, where they are settled."""

    def of_records(
        self,
        records: Sequence[Record],
        column: str,
        known: Sequence[str] | None,
        name: str,
        notation: Notation,
    ) -> list[Any]:
        """Gives each row's label, or None where it has none."""

    def of_array(self, key: str, y: Array, known: Sequence[str] | None) -> Array:
        """Checks the labels of an ``.npz``."""

    def names(self, labels: Sequence[Any], column: str, name: str) -> list[str]:
        """Names the outputs, from the training part's labels."""

    def names_to_test(self, labels: Sequence[Any], known: Sequence[str]) -> list[str]: ...

    def encoded(
        self, labels: Sequence[Any], names: Sequence[str], name: str, notes: list[str]
    ) -> Array: ...


class Classes:
    """Gives each row's class number."""

    encoded = staticmethod(numbered)

    def of_records(
        self,
        records: Sequence[Record],
        column: str,
        known: Sequence[str] | None,
        name: str,
        notation: Notation,
    ) -> list[str | None]:
        labels = [_label(record, column) for record in records]
        return [
            label if is_one else None
            for label, is_one in zip(labels, are_labels(labels, known, name))
        ]

    def of_array(self, key: str, y: Array, known: Sequence[str] | None) -> Array:
        """Gives class numbers, or names."""
        in_a_column = y.size > 0 and y.shape in ((y.size,), (y.size, 1))
        if y.dtype.kind in "SU" and in_a_column:
            return (np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y).reshape(-1)
        if y.dtype.kind in "biuf":
            is_in_range = in_a_column and -1 <= float(y.min()) <= float(y.max()) < MOST_CLASSES
            if is_in_range and (y.dtype.kind != "f" or not (y % 1).any()):
                return y.reshape(-1).astype(np.int64)
            if is_one_hot(y):
                return y.argmax(1)
        raise ValueError(f"{key} must hold one class number, from 0, or one name for each row")

    def names(self, labels: Sequence[str], column: str, name: str) -> list[str]:
        names = in_order_of_number(class_names(labels))
        check_are_classes(names, len(labels), name)
        return names

    def names_to_test(self, labels: Sequence[str], known: Sequence[str]) -> list[str]:
        """The labels keep their spellings, to be matched to the model's."""
        return in_order_of_number(sorted(set(labels)))


CLASSES = Classes()
