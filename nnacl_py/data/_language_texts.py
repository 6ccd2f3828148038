"""A language model's data as rows that can be held out: records, or passages of running text."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ._dataset import Dataset, Rows, TestSet
from ._fingerprint import text_keys
from ._rows.record import Record
from ._text_parts import TextParts
from ._texts import Document, TextPart

# A line or a sentence, or a thousand characters where there is neither.
PASSAGE = re.compile(r"[^\n]{0,1000}?(?:[.!?]\s+|\u3002\s*|\n\s*)|[^\n]{1,1000}\S{0,100}\s*")
TELLING_LENGTH = 40  # a shorter passage is a copy only where what precedes it is one too

# What a record teaches, without its layout, so that a chat is known again in any other.
Words = Callable[[Record], str]


class Passage(NamedTuple):
    path: str
    text: str


def _with_what_precedes(passages: Sequence[str]) -> Iterator[str]:
    for end in range(len(passages)):
        text, start = passages[end], end
        while start and len(text) < TELLING_LENGTH:
            start -= 1
            text = passages[start] + text
        yield text


def _passages(name: str, documents: Sequence[Document]) -> Rows:
    cut = [PASSAGE.findall(document.text) for document in documents]
    passages = [Passage(d.path, text) for d, texts in zip(documents, cut) for text in texts]
    keys = text_keys(itertools.chain(*map(_with_what_precedes, cut)))
    return Rows(name, passages, np.zeros(len(keys), np.int64), keys, "passages")


def documents_of(passages: Sequence[Passage]) -> list[str]:
    """Joins what a part has of each file."""
    groups = itertools.groupby(passages, lambda passage: passage.path)
    return ["".join(passage.text for passage in group) for _, group in groups]


def _rows_of(part: TextPart, words: Words) -> Rows:
    if part.documents:
        return _passages(part.name, part.documents)
    keys = text_keys(map(words, part.records))
    return Rows(part.name, part.records, np.zeros(len(keys), np.int64), keys)


def language_dataset(parts: TextParts, words: Words, validates: bool) -> Dataset:
    train, is_running_text = _rows_of(parts.training, words), bool(parts.training.documents)
    held_out = parts.held_out(lambda part: _rows_of(part, words), validates)
    return Dataset(train, *held_out, None, parts.notes, is_running_text=is_running_text)


def language_test_set(parts: TextParts, words: Words) -> TestSet:
    rows = parts.to_test(lambda part: _rows_of(part, words))
    assert rows is not None  # text needs no labels
    return TestSet(rows, None, parts.notes)
