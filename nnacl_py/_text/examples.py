"""What a language model learns from: rows of ids, and the tokens among them that count."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .chat import Chat, Message, checked_messages, template_of
from .files import Record
from .tokenizer import Tokenizer

IGNORED = -100
# Whole words of about this many characters, since a tokenizer takes 100 bytes and more for each.
PASSAGE = re.compile(r".{1,4000}\S*", re.DOTALL)


class Example(NamedTuple):
    ids: Array
    targets: Array  # each position's next token, or IGNORED
    was_cut: bool = False


def _example(ids: Array, counts: Array, longest: int) -> Example:
    """``counts`` tells which tokens are to be predicted."""
    targets = np.where(counts, ids, IGNORED)[1:].astype(np.int32)
    length = np.flatnonzero(targets != IGNORED).max(initial=-1) + 1
    kept = min(length, longest)
    return Example(ids[:kept].astype(np.int32), targets[:kept], bool(length > longest))


def running_text(text: str, tokenizer: Tokenizer) -> Array:
    """The ids of a whole document, from its first special token to its last."""
    parts = [tokenizer.prefix, *tokenizer.encode(PASSAGE.findall(text)), tokenizer.end_ids[:1]]
    return np.concatenate([np.asarray(part, np.int32) for part in parts])


def blocks(ids: Array, length: int) -> list[Example]:
    starts = range(0, len(ids) - 1, length)
    return [Example(ids[:-1][n : n + length], ids[1:][n : n + length]) for n in starts]


def _messages(record: Record) -> list[Message]:
    if "messages" in record:
        return checked_messages(record.place, record.value("messages"))
    return [
        {"role": "user", "content": record.text("prompt")},
        {"role": "assistant", "content": record.text("completion")},
    ]


def _chats(records: Sequence[Record], tokenizer: Tokenizer, longest: int) -> Iterator[Example]:
    chat = Chat(tokenizer)
    for record in records:
        messages = _messages(record)
        try:
            ids, is_answer = chat.encode(messages, longest + 1)
        except ValueError as error:
            raise ValueError(f"{record.place}: {error}") from None
        yield _example(ids, is_answer, longest)


def _completions(
    prompts: Sequence[str], completions: Sequence[str], tokenizer: Tokenizer, longest: int
) -> Iterator[Example]:
    """The two are encoded apart, as the prompt will be when the model is used."""
    end = tokenizer.end_ids[:1]
    for prompt, completion in zip(tokenizer.encode(prompts), tokenizer.encode(completions)):
        given = [*tokenizer.prefix, *prompt.tolist()]
        ids = np.array([*given, *completion.tolist(), *end], np.int32)
        yield _example(ids, np.arange(len(ids)) >= len(given), longest)


def examples(
    records: Sequence[Record], text_field: str, tokenizer: Tokenizer, longest: int
) -> list[Example]:
    """The first record's fields tell the kind of all."""
    first = records[0]
    if "messages" in first or ("prompt" in first and template_of(tokenizer)):
        return list(_chats(records, tokenizer, longest))
    if "prompt" in first:
        prompts, text_field = [record.text("prompt") for record in records], "completion"
    else:
        prompts = [""] * len(records)
    texts = [record.text(text_field) for record in records]
    return list(_completions(prompts, texts, tokenizer, longest))
