"""What a language model learns from: rows of ids, and the tokens among them that count."""

import datetime
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from ..data._rows.record import Record
from .chat import Chat, Row
from .chat_template import templates_of
from .layouts import Continuation, Conversation, answers_of, content_of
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
    """Ends the ids with one token that ends a text, whether or not ``text`` is written with one."""
    for end in tokenizer.end_ids:
        if end in ids and text.rstrip().endswith(tokenizer.token(end)):
            return ids[: np.flatnonzero(ids == end)[-1] + 1]
    return np.append(ids, tokenizer.end_id()).astype(np.int32)


def running_text(text: str, tokenizer: Tokenizer) -> Array:
    """Returns the ids of a whole document, from its first special token to its last."""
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


class _Encoder:
    def __init__(
        self, tokenizer: Tokenizer, longest: int, today: datetime.date | None, keeps_ends: bool
    ) -> None:
        self._tokenizer, self._longest, self._today = tokenizer, longest, today
        self._keeps_ends, self._has_template = keeps_ends, bool(templates_of(tokenizer))

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(self._tokenizer, self._today)

    def examples(self, content: Conversation | Continuation | None, place: str) -> list[Example]:
        """Gives at least one, with no ids if nothing counts."""
        if isinstance(content, Continuation) and content.prompt is not None and self._has_template:
            content = content.as_conversation()
        try:
            if isinstance(content, Continuation):
                rows, start = [_joined(content, self._tokenizer)], len(self._tokenizer.prefix)
            elif content is not None and content.answers:
                enough = None if self._keeps_ends else self._longest + 1
                rows, start = self._chat.rows(content, enough), 0
            else:
                return [Example(np.zeros(0, np.int32), np.zeros(0, np.int32), place=place)]
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        kept_start = start if self._keeps_ends else None
        return [_example(row, place, self._longest, kept_start) for row in rows]


def examples(
    records: Iterable[Record],
    text_column: str,
    tokenizer: Tokenizer,
    longest: int,
    today: datetime.date | None = None,
) -> Iterator[Example]:
    """Gives at least one for each record, with no ids if nothing in it counts."""
    encoder = _Encoder(tokenizer, longest, today, tokenizer.keeps_ends)
    for record in records:
        yield from encoder.examples(content_of(record, text_column), record.place)


def answer_pairs(
    records: Iterable[Record], tokenizer: Tokenizer, longest: int, today: datetime.date | None
) -> Iterator[list[Example]]:
    """Gives each record's chosen and rejected answers.

    A long one loses its end whatever the tokenizer says, so that both follow the same prompt.
    """
    encoder = _Encoder(tokenizer, longest, today, keeps_ends=False)
    for record in records:
        yield [encoder.examples(one, record.place)[0] for one in answers_of(record) or (None, None)]
