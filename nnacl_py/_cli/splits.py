"""The names that people give to the parts of a data set."""

import re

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
