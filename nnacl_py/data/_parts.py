"""The names that people give the parts of a data set, and the role that each then has."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

_Part = TypeVar("_Part")

TRAINING = ("train", "training")
VALIDATION = ("val", "valid", "validation", "dev", "eval", "evaluation")
TEST = ("test", "testing", "holdout", "heldout")
HELD_OUT = TEST + VALIDATION
SPLITS = TRAINING + HELD_OUT


def split_of(name: str) -> str | None:
    """Gives the one split that a name such as ``seg_train``, ``TestSet`` or ``val2017`` has."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    words.append("".join(words))
    stems = {re.sub(r"(data|set|images|imgs)+$", "", word.lower()) for word in words}
    splits = stems.intersection(SPLITS)
    return splits.pop() if len(splits) == 1 else None


def ranked(names: Iterable[str], splits: tuple[str, ...]) -> list[str]:
    """Gives the names that speak of these splits, in their order, with bare names first."""
    found = sorted(
        (name.lower() != split, splits.index(split), name)
        for name in names
        if (split := split_of(name)) in splits
    )
    return [name for *_, name in found]


def held_out_parts(
    names: Collection[str], read: Callable[[str], _Part | None], validates: bool
) -> tuple[_Part | None, _Part | None]:
    """Reads the part to test on and, with ``validates``, another to choose an epoch on.

    ``read`` gives None for a part without labels, as competitions publish their tests.
    """
    waiting, test, validation = ranked(names, TEST) + ranked(names, VALIDATION), None, None
    while waiting and test is None:
        test = read(waiting.pop(0))
    waiting = ranked(waiting, VALIDATION) if validates else []
    while waiting and validation is None:
        validation = read(waiting.pop(0))
    return test, validation
