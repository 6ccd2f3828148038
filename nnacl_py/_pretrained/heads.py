"""Which head a checkpoint has, and whether it serves."""

import re
from collections.abc import Mapping
from typing import Any

from .._base import checks
from . import settings
from .checkpoint import Checkpoint

CLASSIFIERS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
TIED_HEAD, TIED_TABLES = "lm_head.weight", ("wte.weight", "embed_tokens.weight")


def checked_classes(classes: Any, task: str) -> int | list[str] | None:
    if classes is None:
        return None
    if task != "classify":
        raise ValueError(f"classes is for the task 'classify', not {task!r}")
    if not checks.is_sequence(classes):
        return checks.integer("classes", classes, 1, settings.MAX_CLASSES)
    checks.integer("the number of classes", len(classes), 1, settings.MAX_CLASSES)
    if len(set(names := [str(name) for name in classes])) < len(names):
        raise ValueError("the names in classes must differ")
    return names


def own_classes(config: Mapping[str, Any], checkpoint: Checkpoint) -> list[str] | None:
    """Those of the checkpoint's head, if it has one that classifies whole rows."""
    head = next((name for name in CLASSIFIERS if name in checkpoint), None)
    if head is None or re.search("ForToken|ForMultiple", str(config.get("architectures"))):
        return None
    if "id2label" in config or "num_labels" in config:
        return settings.class_names(config)
    return settings.class_names({"num_labels": (*checkpoint.shape(head), 0)[0]})


def chosen_classes(asked: int | list[str] | None, own: list[str] | None) -> tuple[list[str], bool]:
    """Their names, and whether the checkpoint's head is for them."""
    if own and asked in (None, len(own), own):
        return own, True
    if asked is None:
        raise ValueError("it has no head that classifies; pass classes= for a new one")
    if isinstance(asked, int):
        return settings.numbered_classes(asked), False
    return asked, own == settings.numbered_classes(len(asked))


def ties_head(checkpoint: Checkpoint) -> bool:
    """Either name may hold a tied weight. If the two differ, transformers leaves them apart."""
    if TIED_HEAD not in checkpoint:
        return True
    if table := next((name for name in TIED_TABLES if name in checkpoint), None):
        return checkpoint.are_equal(table, TIED_HEAD)
    checkpoint.rename(TIED_HEAD, TIED_TABLES["wpe.weight" not in checkpoint])
    return True
