"""What a language model learns from: rows of ids, and the tokens among them that count."""

import datetime
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from ..data._rows.record import Record
from .chat import Chat, Row
from .chat_template import templates_of
from .layouts import Continuation, content_of
from .tokenizer import Tokenizer

IGNORED = -100
# A long text is encoded in passages, since a tokenizer takes 100 bytes and more for each character.
PASSAGE_CHARACTERS = 4000
BETWEEN_TOKENS = re.compile(r"(?<=\w)(?= \S)|(?<=\S\n)(?=\w)")
CONTEXT_CHARACTERS = 2  # before a passage, so that it is not encoded as the start of a text


class Example(NamedTuple):
    ids: Array
    targets: Array  # each position's next token, or IGNORED
    was_cut: bool = False
    place: str = ""  # of its record, which may give several examples
    stops: frozenset[int] = frozenset()  # the tokens that end its answers


def _ended(ids: Array, text: str, tokenizer: Tokenizer) -> Array:
    """With one token that ends a text, whether or not ``text`` is written with one."""
    for end in tokenizer.end_ids:
        if end in ids and text.rstrip().endswith(tokenizer.token(end)):
            return ids[: np.flatnonzero(ids == end)[-1] + 1]
    return np.append(ids, tokenizer.end_id()).astype(np.int32)


def running_text(text: str, tokenizer: Tokenizer) -> Array:
    """The ids of a whole document, from its first special token to its last."""
    cuts = [0]
    while found := BETWEEN_TOKENS.search(text, cuts[-1] + PASSAGE_CHARACTERS):
        cuts.append(found.start())
    contexts = [text[max(cut - CONTEXT_CHARACTERS, 0) : cut] for cut in cuts]
    passages = [text[start:end] for start, end in itertools.pairwise([*cuts, len(text)])]
    encoded = tokenizer.encode([context + passage for context, passage in zip(contexts, passages)])
    parts = [ids[len(context) :] for context, ids in zip(tokenizer.encode(contexts), encoded)]
    ids = tokenizer.begun(np.concatenate(parts))
    return _ended(ids, text, tokenizer) if tokenizer.end_ids else ids


def blocks(ids: Array, length: int) -> list[Example]:
    starts = range(0, len(ids) - 1, length)
    return [Example(ids[:-1][n : n + length], ids[1:][n : n + length]) for n in starts]


def _joined(content: Continuation, tokenizer: Tokenizer) -> Row:
    """The prompt and its completion are one text, in which a token that spans both counts."""
    text = (prompt := content.prompt or "") + content.text
    given = tokenizer.begun(tokenizer.encode_prompt(prompt))
    ids = _ended(tokenizer.begun(tokenizer.encode([text])[0]), text, tokenizer)
    counts = np.arange(len(ids)) >= tokenizer.count_within(given, ids)
    return Row(ids, counts, frozenset([int(ids[-1])]))


def _example(row: Row, place: str, longest: int, kept_start: int | None) -> Example:
    """A long row loses its end or, if ``kept_start`` is given, the tokens after that many."""
    ids, counts = row.ids.astype(np.int32), row.counts
    length = np.flatnonzero(counts).max(initial=0) + 1
    kept = np.arange(min(length, longest + 1))
    if kept_start is not None:
        kept[kept_start:] += length - len(kept)
    ids, targets = ids[kept], np.where(counts, ids, IGNORED)[kept].astype(np.int32)
    used = np.flatnonzero(targets != IGNORED).max(initial=0)
    return Example(ids[:used], targets[1 : used + 1], bool(length > len(kept)), place, row.stops)


def examples(
    records: Iterable[Record],
    text_column: str,
    tokenizer: Tokenizer,
    longest: int,
    today: datetime.date | None = None,
) -> Iterator[Example]:
    """Gives at least one for each record, with no ids if nothing in it counts."""
    chat, has_template = None, bool(templates_of(tokenizer))
    for record in records:
        content = content_of(record, text_column)
        if isinstance(content, Continuation) and content.prompt is not None and has_template:
            content = content.as_conversation()
        try:
            if isinstance(content, Continuation):
                rows, kept_start = [_joined(content, tokenizer)], len(tokenizer.prefix)
            elif content is not None and content.answers:
                chat = chat or Chat(tokenizer, today)
                enough = None if tokenizer.keeps_ends else longest + 1
                rows, kept_start = chat.rows(content, enough), 0
            else:
                yield Example(np.zeros(0, np.int32), np.zeros(0, np.int32), place=record.place)
                continue
        except ValueError as error:
            raise ValueError(f"{record.place}: {error}") from None
        for row in rows:
            yield _example(row, record.place, longest, kept_start if tokenizer.keeps_ends else None)
