"""An embedding model at work, and how well its vectors find an anchor's answer."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._provenance.sentence_settings import body_settings
from .._text.batches import TokenBatches
from .._text.sentences import Match, MatchBatches, MatchTargets, SentenceEncoder
from .._training.contrastive import ANCHOR, POSITIVE
from .pipeline import ROWS_AT_ONCE, Pipeline
from .text_models import check_rows, context_of

SCORES_AT_ONCE = 1 << 22


class Embedder:
    def __init__(self, pipeline: Pipeline) -> None:
        model, tokenizer = pipeline.model, pipeline.tokenizer
        if tokenizer is None or len(model.output_shape) != 1:
            raise ValueError(f"{pipeline.source} does not give one vector for each text")
        own = body_settings(tokenizer.files)[1].get("max_seq_length")
        length = pipeline.meaning.max_length or own or pipeline.length
        longest = min(checks.integer("max_seq_length", length), context_of(model))
        self._pipeline, self.encoder = pipeline, SentenceEncoder(tokenizer, longest)
        self.cut = self.count = 0  # of the texts that it has read

    def _ids(self, texts: Sequence[str], prompt: str) -> list[Array]:
        rows, cut = self.encoder.encode(texts, prompt)
        check_rows(rows, texts, self._pipeline.model)
        self.cut, self.count = self.cut + cut, self.count + len(rows)
        return rows

    def cut_note(self) -> str:
        return f"{self.cut} of {self.count} texts were cut short, at {self.encoder.longest} tokens"

    def _vectors(self, x: TokenBatches, rows: Array) -> Array:
        vectors = np.empty((len(rows), *self._pipeline.model.output_shape), np.float32)
        order = np.argsort(x.lengths[rows], kind="stable")
        for start, end in batch_ranges(0, len(rows), ROWS_AT_ONCE):
            vectors[order[start:end]] = self._pipeline.of_batch(x[rows[order[start:end]]])
        return vectors

    def vectors(self, texts: Sequence[str], prompt: str) -> Array:
        x = TokenBatches(self._ids(texts, prompt), self._pipeline.model.input)
        return self._vectors(x, np.arange(len(x)))

    def examples(self, rows: Sequence[Sequence[str]]) -> tuple[MatchBatches, MatchTargets]:
        """Each row has an anchor, its positive, and any negatives."""
        texts = list(dict.fromkeys(text for row in rows for text in row))
        places = {text: place for place, text in enumerate(texts)}
        numbered = ([places[text] for text in row] for row in rows)
        targets = MatchTargets([Match(row[0], row[1], row[2:]) for row in numbered])
        query, document = map(self.encoder.prompt_for, (ANCHOR, POSITIVE))
        ids = self._ids(texts, query)
        ids += ids if document == query else self._ids(texts, document)
        return MatchBatches(targets, ids, self._pipeline.model.input), targets

    def ranks(self, x: MatchBatches) -> tuple[Array, int]:
        """Gives each anchor's rank of its best positive among all the answers, and their number.

        A wrong answer that is just as near counts as nearer.
        """
        matches, positives = x.targets.matches, defaultdict[int, list[int]](list)
        for match in matches:
            positives[match.anchor].append(match.positive)
        anchors = np.array(list(positives))
        answers = np.unique([text for m in matches for text in (m.positive, *m.negatives)])
        queries, found = (self._vectors(x.texts, rows) for rows in (anchors, x.as_answers(answers)))
        found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
        ranks = []
        for start, end in batch_ranges(0, len(anchors), max(SCORES_AT_ONCE // len(answers), 1)):
            for anchor, scores in zip(anchors[start:end], queries[start:end] @ found.T):
                right = np.searchsorted(answers, positives[anchor])
                is_nearer = (scores >= scores[right].max()) & (answers != anchor)
                is_nearer[right] = False
                ranks.append(1 + is_nearer.sum())
        return np.array(ranks), len(answers)
