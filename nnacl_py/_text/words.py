"""Where a text's words lie among its characters and its tokens, and windows over long texts.

A word ends at a space, and each punctuation mark or Chinese character is one, as BERT has it.
From 1.0 on the tokenizers package gives no offsets, so the places come from encoding the starts.
"""

import functools
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .tokenizer import Tokenizer

CHINESE = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")
UNSPACED = re.compile(r"\S+")
MOST_WORDS_JOINED = 32  # a run without spaces is encoded once for each of its words
OVERLAP = 8  # a window reads this part of its length beyond each end of what it answers for


class Words(NamedTuple):
    """Holds a text's tokens, without special ones, and a row for each of its words."""

    ids: Array
    starts: Array  # among the characters
    ends: Array
    firsts: Array  # the place of its first token


class Window(NamedTuple):
    """Holds a row of tokens to run, and says which words it answers for."""

    ids: Array
    words: slice
    places: Array  # of those words' first tokens in ``ids``


@functools.cache
def _stands_alone(character: str) -> bool:
    is_mark = character in string.punctuation or unicodedata.category(character)[0] == "P"
    return is_mark or bool(CHINESE.match(character))


def _runs(text: str) -> Iterator[list[int]]:
    """Gives the borders of the words in each run that has no spaces."""
    for run in UNSPACED.finditer(text):
        start, end = run.span()
        alone = [n for n in range(start, end) if _stands_alone(text[n])]
        borders = sorted({start, end, *alone, *(n + 1 for n in alone)})
        for first in range(0, len(borders) - 1, MOST_WORDS_JOINED):
            yield borders[first : first + MOST_WORDS_JOINED + 1]


def _starts_of_run(text: str, borders: Sequence[int]) -> list[str]:
    space = " " if text[borders[0] - 1 : borders[0]].isspace() else ""
    return [space + text[borders[0] : end] for end in borders[1:]]


def _words(text: str, runs: Sequence[Sequence[int]], encoded: dict[str, list[int]]) -> Words:
    ids, rows = list[int](), list[list[int]]()
    for borders in runs:
        *starts, whole = (encoded[start] for start in _starts_of_run(text, borders))
        if not whole:
            continue
        rows.append([borders[0], borders[-1], len(ids)])
        for border, start in zip(borders[1:], starts):
            # No word ends within a token, and each has one.
            if rows[-1][2] - len(ids) < len(start) < len(whole) and whole[: len(start)] == start:
                rows[-1][1] = border
                rows.append([border, borders[-1], len(ids) + len(start)])
        ids += whole
    return Words(np.array(ids, np.int32), *np.array(rows, np.int32).reshape(-1, 3).T)


def words_of(texts: Sequence[str], tokenizer: Tokenizer) -> list[Words]:
    runs = [list(_runs(text)) for text in texts]
    pairs = ((text, run) for text, own in zip(texts, runs) for run in own)
    distinct = list({start: None for text, run in pairs for start in _starts_of_run(text, run)})
    encoded = {start: ids.tolist() for start, ids in zip(distinct, tokenizer.encode(distinct))}
    return [_words(text, own, encoded) for text, own in zip(texts, runs)]


def windows_of(words: Words, tokenizer: Tokenizer, longest: int) -> Iterator[Window]:
    """Gives rows of at most ``longest`` tokens. Each word is answered by exactly one of them."""
    if (room := longest - len(tokenizer.prefix) - len(tokenizer.suffix)) < 1:
        raise ValueError(f"a length of {longest} leaves no room beside the special tokens")
    firsts, margin, done = words.firsts, room // OVERLAP, 0
    while done < len(firsts):
        start = firsts[np.searchsorted(firsts, firsts[done] - margin)]
        end = start + room
        last = len(firsts) if end >= len(words.ids) else int(np.searchsorted(firsts, end - margin))
        ids = np.array([*tokenizer.prefix, *words.ids[start:end], *tokenizer.suffix], np.int32)
        yield Window(ids, slice(done, last), firsts[done:last] - start + len(tokenizer.prefix))
        done = last
