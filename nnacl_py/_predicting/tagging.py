"""A token classifier at work, and the rows that it learns from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.spelling import matched
from .._base.tags import OUTSIDE, continued, entities_in
from .._text.batches import PaddedRows, TokenBatches
from .._text.examples import IGNORED
from .._text.words import Window, Words, windows_of, words_of
from ..data._tagged_texts import Sentence
from .pipeline import ROWS_AT_ONCE, Pipeline
from .text_models import check_rows

SENTENCES_AT_ONCE = 1024


class TagTargets(PaddedRows):
    """Is the ``y`` of sentences, which it keeps to be scored by their entities."""

    def __init__(self, rows: Sequence[Array], sentences: Sequence[Sentence]) -> None:
        super().__init__(rows, IGNORED)
        self.sentences = sentences


def _owners(sentence: Sentence, words: Words) -> tuple[Array, Array]:
    """Gives the given word that each of ours lies in, and whether it is the first there."""
    starts = np.cumsum([0, *(len(word) + 1 for word in sentence.words)])
    owners = np.searchsorted(starts, words.starts, "right") - 1
    return owners, np.diff(owners, prepend=-1) > 0


class Tagger:
    """A word has the tag of its first token. ``length`` is that of a window."""

    def __init__(self, pipeline: Pipeline, classes: Sequence[str], length: int) -> None:
        assert pipeline.tokenizer is not None
        self._pipeline, self._tokenizer = pipeline, pipeline.tokenizer
        self._classes, self._length = classes, length

    def _read(self, texts: Sequence[str]) -> tuple[list[Words], list[tuple[int, Window]]]:
        """Gives each text's words; and all the windows, each with its text's number."""
        words = words_of(texts, self._tokenizer)
        windows = [
            (number, window)
            for number, own in enumerate(words)
            for window in windows_of(own, self._tokenizer, self._length)
        ]
        rows, named = [window.ids for _, window in windows], [texts[n] for n, _ in windows]
        check_rows(rows, named, self._pipeline.model)
        return words, windows

    def examples(self, sentences: Sequence[Sentence]) -> tuple[TokenBatches, TagTargets]:
        """Gives a row for each window. A given word such as U.S. is learnt as plain text has it."""
        words, windows = self._read([" ".join(sentence.words) for sentence in sentences])
        tags = {tag for sentence in sentences for tag in sentence.tags}
        numbers = matched([*tags, *map(continued, tags)], self._classes)
        labels = [
            [
                numbers.get(sentence.tags[n] if is_first else continued(sentence.tags[n]), IGNORED)
                for n, is_first in zip(*_owners(sentence, own))
            ]
            for sentence, own in zip(sentences, words)
        ]
        targets = [np.full(len(window.ids), IGNORED, np.int32) for _, window in windows]
        for target, (number, window) in zip(targets, windows):
            target[window.places] = labels[number][window.words]
        x = TokenBatches([window.ids for _, window in windows], self._pipeline.model.input)
        return x, TagTargets(targets, sentences)

    def _tagged(self, texts: Sequence[str]) -> list[tuple[Words, list[str], Array]]:
        """Gives each text's words, their tags, and those tags' probabilities."""
        words, windows = self._read(texts)
        best, scores = ([np.empty(len(w.starts), kind) for w in words] for kind in (int, float))
        windows.sort(key=lambda item: len(item[1].ids))
        x = TokenBatches([window.ids for _, window in windows], self._pipeline.model.input)
        for start, end in batch_ranges(0, len(x), ROWS_AT_ONCE):
            batch = self._pipeline.of_batch(x[np.arange(start, end)])
            for row, (number, window) in zip(batch, windows[start:end]):
                logits = row[window.places].astype(float)
                best[number][window.words] = logits.argmax(1)
                scores[number][window.words] = 1 / np.exp(logits.T - logits.max(1)).sum(0)
        return list(zip(words, ([self._classes[n] for n in own] for own in best), scores))

    def entities(self, texts: Sequence[str]) -> list[list[dict[str, Any]]]:
        return [
            [
                {
                    "label": label,
                    "start": int(words.starts[first]),
                    "end": int(words.ends[end - 1]),
                    "score": float(scores[first:end].mean()),
                }
                for label, first, end in entities_in(tags)
            ]
            for words, tags, scores in self._tagged(texts)
        ]

    def tags(self, sentences: Sequence[Sentence]) -> list[list[str]]:
        """Gives a tag for each of the given words."""
        found = [[OUTSIDE] * len(sentence.words) for sentence in sentences]
        for start, end in batch_ranges(0, len(sentences), SENTENCES_AT_ONCE):
            tagged = self._tagged([" ".join(sentence.words) for sentence in sentences[start:end]])
            for number, (words, tags, _) in enumerate(tagged, start):
                for owner, is_first, tag in zip(*_owners(sentences[number], words), tags):
                    if is_first:
                        found[number][owner] = tag
        return found
