"""Chooses the next token from its logits, in transformers' order of steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array

NEGLIGIBLE = 1e-14  # of the likeliest token's odds; sorting the rest takes longer than the model


class Sampling(NamedTuple):
    temperature: float = 0
    top_k: int | None = None
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1

    def checked(self) -> "Sampling":
        penalty = checks.finite("repetition_penalty", self.repetition_penalty, 0)
        if penalty == 0:
            raise ValueError("repetition_penalty must be above 0; 1 is no penalty")
        return Sampling(
            checks.finite("temperature", self.temperature, 0),
            None if self.top_k is None else checks.integer("top_k", self.top_k),
            checks.finite("top_p", self.top_p, 0, 1),
            checks.finite("min_p", self.min_p, 0, 1),
            penalty,
        )

    def next_token(self, logits: Array, row: Sequence[int], rng: "np.random.Generator") -> int:
        if self.repetition_penalty != 1:
            logits = penalised(logits, row, self.repetition_penalty)
        if not np.isfinite(largest := logits.max()):
            raise ValueError("the model gives logits that are not finite")
        if not self.temperature:
            return int(logits.argmax())
        with np.errstate(over="ignore"):
            odds = np.exp((logits - largest) / self.temperature)
        least = NEGLIGIBLE
        if self.top_k is not None and self.top_k < len(odds):
            least = max(least, np.partition(odds, -self.top_k)[-self.top_k])
        likely = np.flatnonzero(odds >= least)
        order = likely[np.argsort(-logits[likely], kind="stable")][: self.top_k]
        sums = np.cumsum(odds[order])
        count = int(np.searchsorted(sums, self.top_p * sums[-1])) + 1
        sums = sums[: min(count, np.count_nonzero(odds >= self.min_p))]
        return int(order[np.searchsorted(sums, rng.random() * sums[-1])])


def penalised(logits: Array, row: Sequence[int], penalty: float) -> Array:
    """Lowers the logit of each token in the row once, whatever its sign."""
    ids, lowered = np.asarray(row), logits.copy()
    seen = ids[(ids >= 0) & (ids < len(logits))]
    lowered[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    return lowered
