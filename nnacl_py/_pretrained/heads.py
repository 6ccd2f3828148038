"""Which head a checkpoint has, and whether it serves."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import matched
from .._provenance.origin import WITH_CLASSES
from . import settings
from .checkpoint import Checkpoint
from .families import TIED_HEAD, family_of

CLASSIFIERS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
MAX_NAME_BYTES = 6 << 20  # of all classes; a saved file's header may hold them twice


def checked_classes(classes: Any, task: str) -> int | list[str] | None:
    if classes is None:
        return None
    if task not in WITH_CLASSES:
        raise ValueError(f"classes is for the tasks 'classify' and 'tag', not {task!r}")
    if not checks.is_sequence(classes):
        return checks.integer("classes", classes, 1, settings.MAX_CLASSES)
    checks.integer("the number of classes", len(classes), 1, settings.MAX_CLASSES)
    if len(set(names := [str(name) for name in classes])) < len(names):
        raise ValueError("the names in classes must differ")
    check_savable(names)
    return names


def check_savable(names: Sequence[str]) -> None:
    """Refuse before training what no file could hold after it. A header has JSON within JSON."""
    if len(json.dumps(json.dumps(list(names)))) > MAX_NAME_BYTES:
        raise ValueError(
            f"the names of the {len(names):,} classes take over {MAX_NAME_BYTES >> 20} MiB in a "
            "saved model; give them shorter ones"
        )


def own_classes(config: Mapping[str, Any], checkpoint: Checkpoint, task: str) -> list[str] | None:
    """Returns the classes of the checkpoint's head, if it has one for this task."""
    head = next((name for name in CLASSIFIERS if name in checkpoint), None)
    kind = str(config.get("architectures"))
    if head is None or "ForMultiple" in kind or ("ForToken" in kind) != (task == "tag"):
        return None
    if config.get("id2label") is not None or "num_labels" in config:
        return settings.class_names(config)
    return settings.class_names({"num_labels": (*checkpoint.shape(head), 0)[0]})


class Choice(NamedTuple):
    names: list[str]
    rows: dict[int, int]  # for a class that the checkpoint's head knows, its number there
    own_count: int

    @property
    def is_known(self) -> bool:
        """Tells whether the checkpoint's head has a row for every class."""
        return len(self.rows) == len(self.names)


def known_rows(asked: Sequence[str], own: Sequence[str]) -> dict[int, int]:
    """Maps each asked class that a head with the ``own`` ones can serve to its number there.

    Classes may be in another order, left out or added. If both lists have names that the other
    lacks, the task is another one, and a name that they share is chance.
    """
    if list(own) in (list(asked), settings.numbered_classes(len(asked))):
        return {row: row for row in range(len(asked))}
    found = matched(asked, own)
    rows = {row: found[name] for row, name in enumerate(asked) if name in found}
    is_one_to_one = len(set(rows.values())) == len(rows)
    return rows if is_one_to_one and len(rows) in (len(asked), len(own)) else {}


def chosen_classes(asked: int | list[str] | None, own: list[str] | None) -> Choice:
    if own and asked in (None, len(own)):
        asked = own
    if asked is None:
        raise ValueError("it has no head that classifies; pass classes= for a new one")
    if isinstance(asked, int):
        return Choice(settings.numbered_classes(asked), {}, len(own or ()))
    return Choice(asked, known_rows(asked, own or ()), len(own or ()))


def copy_rows(rows: Mapping[int, int], source: Array, target: Array) -> None:
    """The classes are on the last axis of a head's weight, and of its bias."""
    target[..., list(rows)] = source[..., list(rows.values())]


def is_tied(config: Mapping[str, Any], checkpoint: Checkpoint) -> bool:
    """Tells whether a language model's head is its embedding.

    Either name may hold a tied weight. If the two differ, transformers leaves them apart.
    """
    family = family_of(config)
    if not (family.generate and settings.settings_of(config, family).tie_word_embeddings):
        return False
    table, head = f"{family.token_table}.weight", f"{TIED_HEAD}.weight"
    if head in checkpoint and table not in checkpoint:
        checkpoint.rename(head, table)
    elif head in checkpoint:
        if not checkpoint.are_equal(table, head):
            return False
        checkpoint.unread.discard(head)
    return True
