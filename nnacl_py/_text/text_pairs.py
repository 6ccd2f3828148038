"""Two texts in one row, as a reranker or a classifier of pairs reads them."""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .tokenizer import Tokenizer


def _shares(first: int, second: int, room: int) -> tuple[int, int]:
    """Cuts the longer text first, and then both alike, as transformers' ``longest_first`` does."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    return (longer, shorter) if first > second else (shorter, longer)


def encode_pairs(
    tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]], longest: int
) -> tuple[list[Array], Array, int]:
    """Gives the rows, the place in each from which tokens are of type 1, and how many were cut."""
    before, between, after, of_first_type = tokenizer.pair_frame()
    if (room := longest - len(before) - len(between) - len(after)) < 2:
        raise ValueError(f"a length of {longest} leaves no room for two texts")
    rows, second_starts, cut = [], [], 0
    for texts in zip(*(tokenizer.encode(side) for side in zip(*pairs))):
        first, second = (
            ids[len(ids) - share :] if tokenizer.keeps_ends else ids[:share]
            for ids, share in zip(texts, _shares(len(texts[0]), len(texts[1]), room))
        )
        row = [*before, *first.tolist(), *between, *second.tolist(), *after]
        rows.append(np.array(row or tokenizer.end_ids[:1] or [0], np.int32))  # it needs a token
        start = longest if of_first_type is None else len(before) + len(first) + of_first_type
        second_starts.append(start)
        cut += sum(map(len, texts)) > room
    return rows, np.array(second_starts), cut
