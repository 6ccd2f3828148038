"""The parts of a data set: the names that people give them, and a split where there is none."""

import re
from collections.abc import Iterable

import numpy as np

from .._base.arrays import Array

TRAINING = ("train", "training")
HELD_OUT = (
    *("test", "val", "valid", "validation", "testing"),
    *("dev", "eval", "evaluation", "holdout", "heldout"),
)
SPLITS = TRAINING + HELD_OUT


def split_of(name: str) -> str | None:
    """The one split that a name such as ``seg_train``, ``TestSet`` or ``val2017`` speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    words.append("".join(words))
    stems = {re.sub(r"(data|set|images|imgs)+$", "", word.lower()) for word in words}
    splits = stems.intersection(SPLITS)
    return splits.pop() if len(splits) == 1 else None


def ranked(names: Iterable[str], splits: tuple[str, ...]) -> list[str]:
    """The names that speak of these splits, in their order, with bare names first."""
    found = sorted(
        (name.lower() != split, splits.index(split), name)
        for name in names
        if (split := split_of(name)) in splits
    )
    return [name for *_, name in found]


def every_fifth(labels: Array, path: str, kind: str) -> tuple[Array, Array]:
    """The rows to train on and to test on. In order of class, every fifth is a fair sample."""
    if len(labels) < 5:
        raise ValueError(
            f"{path} has only {len(labels)} {kind}; a fifth are held out, so it needs 5"
        )
    is_test = np.zeros(len(labels), bool)
    is_test[np.argsort(labels, kind="stable")[4::5]] = True
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)
