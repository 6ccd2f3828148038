"""Anchors with the texts that match them, and perhaps some that do not, to learn embeddings."""

import re
from collections.abc import Sequence

import numpy as np

from .._base.spelling import spelling
from ._dataset import Rows
from ._fingerprint import text_keys
from ._rows.record import Record, checked_text
from ._texts import TextPart, columns_of

COLUMNS = (("anchor", "positive"), ("query", "positive"))
NEGATIVE = re.compile(r"negatives?([ _-]?\d+)?")
VERDICTS = ("label", "score")  # which would say that some rows do not match


def _texts(record: Record, columns: Sequence[str]) -> list[str]:
    """Gives the anchor, the positive and the negatives."""
    texts = [record.text(name) for name in columns]
    for name in columns:
        if record.is_blank(name):
            raise ValueError(f"{record.place}: its {name} is empty")
    for name in record.fields:
        if record.is_blank(name):
            continue
        if name in VERDICTS:
            raise ValueError(
                f"{record.place}: it has a {name!r}, but each row is learnt as a match; "
                "keep only the rows that are one, and remove that column"
            )
        if NEGATIVE.fullmatch(name):
            given = value if isinstance(value := record.value(name), list) else [value]
            texts += filter(str.strip, (checked_text(f"{record.place}: {name}", t) for t in given))
    if texts[1] in texts[2:]:
        raise ValueError(f"{record.place}: its {columns[1]} is also its negative")
    return texts


def _pair(texts: Sequence[str]) -> tuple[str, ...]:
    return spelling(texts[0]), spelling(texts[1])


def match_rows(part: TextPart) -> Rows:
    """Rows with one anchor count as copies, and so does a pair with its reverse."""
    if part.documents:
        raise ValueError(
            f"{part.name} has no header with 'anchor' and 'positive', "
            "so it is plain text; embeddings are learnt from a table or JSON Lines"
        )
    columns = columns_of(part, COLUMNS) or COLUMNS[0]
    matches = [_texts(record, columns) for record in part.records]
    pairs = list(map(_pair, matches))
    firsts: dict[str, str] = {}
    for anchor, positive in sorted(set(pairs).intersection(pair[::-1] for pair in pairs)):
        firsts.setdefault(anchor, firsts.get(positive, anchor))
    keys = text_keys(firsts.get(anchor, anchor) for anchor, _ in pairs)
    return Rows(part.name, matches, np.zeros(len(keys), np.int64), keys)


def without_reversed(train: Rows, held_out: Sequence[Rows | None], notes: list[str]) -> Rows:
    """Leaves out the pairs that another part has the other way round, which their keys miss."""
    taken = {_pair(row)[::-1] for rows in held_out if rows for row in rows.x}
    is_kept = np.array([_pair(row) not in taken for row in train.x])
    if not is_kept.any():
        raise ValueError(f"all the pairs of {train.name} are held out too, the other way round")
    if not is_kept.all():
        notes.append(f"{(~is_kept).sum()} rows of {train.name} are left out, as reversed test rows")
    return train.taking(is_kept)
