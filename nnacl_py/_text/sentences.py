"""Texts as an embedding model reads them, and batches of anchors with their answers."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._provenance.sentence_settings import DEFAULT, body_settings, prompts_of
from .._training.contrastive import ANCHOR, NEGATIVE, POSITIVE
from .batches import TokenBatches
from .tokenizer import Tokenizer


class SentenceEncoder:
    """Gives the ids that sentence-transformers does. ``longest`` is where it cuts a text."""

    def __init__(self, tokenizer: Tokenizer, longest: int) -> None:
        self._tokenizer, self.longest = tokenizer, longest
        self._prompts = prompts_of(tokenizer.files)
        self._lowers = bool(body_settings(tokenizer.files)[1].get("do_lower_case"))

    def prompt(self, name: str | None) -> str:
        if (name or DEFAULT) not in self._prompts:
            known = checks.listing(list(filter(None, self._prompts)))
            raise ValueError(f"{self._tokenizer.source} has no prompt {name!r:.60}, only {known}")
        return self._prompts[name or DEFAULT]

    def prompt_for(self, role: int) -> str:
        """Returns the prompt of a text in training: a query's or a document's, if it has any."""
        query, document = self.prompt("query"), self.prompt("document")
        if not (query or document):
            return self.prompt(None)
        return query if role == ANCHOR else document

    def encode(self, texts: Sequence[str], prompt: str) -> tuple[list[Array], int]:
        """Returns the rows, and how many were cut short."""
        texts = [prompt + text for text in texts]
        if self._lowers:  # letter by letter, as the tokenizer would: a final sigma is no other
            texts = ["".join(map(str.lower, text)) for text in texts]
        return self._tokenizer.encode_framed(texts, self.longest)


class Match(NamedTuple):
    """Holds an anchor and its answers, each as its place in a list of distinct texts."""

    anchor: int
    positive: int
    negatives: Sequence[int]


class MatchTargets:
    """Is the ``y`` of matches. A batch has a row for each of their texts, as the loss reads it."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self.matches = matches

    def __len__(self) -> int:
        return len(self.matches)

    def __getitem__(self, rows: Array) -> dict[str, Array]:
        table = [
            (place, role, text, anchor)
            for place, (anchor, positive, negatives) in enumerate(self.matches[row] for row in rows)
            for role, texts in ((ANCHOR, [anchor]), (POSITIVE, [positive]), (NEGATIVE, negatives))
            for text in texts
        ]
        return dict(zip(("match", "role", "text", "anchor"), np.array(table, np.int32).T))


class MatchBatches:
    """Is their ``x``. ``ids`` has each text's as an anchor, then each text's as an answer."""

    def __init__(self, targets: MatchTargets, ids: Sequence[Array], keys: Collection[str]) -> None:
        self.targets, self.texts = targets, TokenBatches(ids, keys)

    def __len__(self) -> int:
        return len(self.targets)

    def as_answers(self, texts: Array) -> Array:
        """Returns the rows of ``texts`` that have these texts with an answer's prompt."""
        return texts + len(self.texts) // 2

    def __getitem__(self, rows: Array) -> dict[str, Array]:
        batch = self.targets[rows]
        texts = batch["text"]
        return self.texts[np.where(batch["role"] == ANCHOR, texts, self.as_answers(texts))]
