"""From the labels that people write to a classifier's classes."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import matched, spelling

NO_LABEL = "-1"  # as published data sets mark a row that nobody has labelled
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:\.0*|,00?)?", re.ASCII)
NUMBER = re.compile(r"[+-]?(\d[\d,.]*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d", re.ASCII)
FEW_CLASSES = 20


def label_name(value: str | float) -> str:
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


def are_labels(labels: Sequence[str], known: Sequence[str] | None, name: str) -> list[bool]:
    """Tells which rows have a class. ``known`` are the classes, where they are settled."""
    gaps = {""}
    if NO_LABEL in labels:
        filled = list(filter(None, labels))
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


def check_are_classes(names: Sequence[str], rows: int, name: str) -> None:
    """Refuses measurements and identifiers. Many numbers are classes if they count from 0 or 1."""
    are_numbers = all(map(NUMBER.fullmatch, names))
    if are_numbers and len(names) > FEW_CLASSES:
        numbers = [int(name) if WHOLE_NUMBER.fullmatch(name) else math.inf for name in names]
        if not (min(numbers) in (0, 1) and max(numbers) < 2 * len(names)):
            raise ValueError(
                f"the labels of {name} are {len(names)} different numbers, such as "
                f"{', '.join(names[:3])}, and a classifier cannot predict a quantity; sort them "
                "into a few ranges or, if they are classes, put a letter before each"
            )
    if rows >= FEW_CLASSES and len(names) > rows / 2:
        raise ValueError(
            f"the {rows} rows of {name} have {len(names)} different labels, too many to be "
            "classes; --label-column names another column"
        )


def numbered(labels: Sequence[str], names: Sequence[str], name: str, notes: list[str]) -> Array:
    """Gives each label's place among the training part's class names."""
    places = matched(labels, names)
    if unknown := sorted(set(labels).difference(places)):
        raise ValueError(f"{name} has classes that training lacks: {checks.listing(unknown)}")
    if others := [f"{a!r} as {names[place]!r}" for a, place in places.items() if a != names[place]]:
        notes.append(f"in {name}, these labels are read as one: {checks.listing(others)}")
    return np.array([places[label] for label in labels], np.int64)
