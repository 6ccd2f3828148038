"""Tags such as B-PER, and the entities that a row of them marks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

OUTSIDE = "O"
# BIO, BIOES and BILOU: begin, inside, end or last, and single or unit.
PREFIXED = re.compile(r"([BIELSU])[-_](\S.*)", re.IGNORECASE)


class Entity(NamedTuple):
    label: str
    start: int
    end: int  # the place after its last


def parts_of(tag: str) -> tuple[str, str]:
    """Gives the prefix and the label. A plain tag goes on where the one before is the same."""
    found = PREFIXED.fullmatch(tag)
    return (found[1].upper(), found[2]) if found else ("I", tag)


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """Reads any scheme as CoNLL's scorer does: an I that continues nothing begins an entity."""
    entities: list[Entity] = []
    is_open = False
    for place, tag in enumerate(tags):
        prefix, label = parts_of(tag)
        if tag == OUTSIDE:
            is_open = False
            continue
        if is_open and prefix in "IEL" and entities[-1].label == label:
            entities[-1] = entities[-1]._replace(end=place + 1)
        else:
            entities.append(Entity(label, place, place + 1))
        is_open = prefix in "BI"
    return entities


def continued(tag: str) -> str:
    """Gives the tag of what follows within the same entity."""
    return f"I-{tag[2:]}" if tag.startswith("B-") else tag


def as_bio(tags: Sequence[str]) -> list[str]:
    """Gives the same entities with a B at the start of each, as transformers' pipeline expects."""
    found = [OUTSIDE] * len(tags)
    for label, start, end in entities_in(tags):
        found[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return found
