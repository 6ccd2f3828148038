"""Rows of ids as data sets, padded on the right to each batch's longest."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges

BATCHES_SORTED_TOGETHER = 32  # more would pad less, but bring the same rows together each epoch
TOKENS_PER_ROW = 512  # on average, padding included: longer rows make a batch smaller


class PaddedRows:
    def __init__(self, rows: Sequence[Array], padding: int) -> None:
        self._rows, self._padding = rows, padding
        self.lengths = np.array([len(row) for row in rows], int)

    def __len__(self) -> int:
        return len(self._rows)

    def _origins(self) -> list[Any]:
        return []

    def __getitem__(self, rows: Array) -> Any:
        batch = np.full((len(rows), self.lengths[rows].max()), self._padding, np.int32)
        for padded, row in zip(batch, rows):
            padded[: self.lengths[row]] = self._rows[row]
        return batch


class TokenBatches(PaddedRows):
    """Is an ``x`` for a text model whose inputs are ``keys``.

    ``second_starts`` has, for each pair of texts, the place from which its tokens are of type 1.
    """

    def __init__(
        self, rows: Sequence[Array], keys: Collection[str], second_starts: Array | None = None
    ) -> None:
        super().__init__(rows, 0)
        self._keys = keys
        self._second_starts = self.lengths if second_starts is None else second_starts

    def __getitem__(self, rows: Array) -> dict[str, Array]:
        ids = super().__getitem__(rows)
        places = np.arange(ids.shape[1])
        mask = places < self.lengths[rows, None]
        types = (mask & (places >= self._second_starts[rows, None])).astype(np.int32)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        return {key: array for key, array in inputs.items() if key in self._keys}

    def _epoch_order(self, rng: np.random.Generator, batch_size: int) -> Array:
        """Orders the rows as batches of similar length, in random order."""
        order = rng.permutation(len(self))
        whole, rest = np.split(order, [len(self) - len(self) % batch_size])
        pools = np.arange(len(whole)) // (BATCHES_SORTED_TOGETHER * batch_size)
        batches = whole[np.lexsort((self.lengths[whole], pools))].reshape(-1, batch_size)
        return np.concatenate([rng.permutation(batches).ravel(), rest])

    def _batch_ranges(self, order: Array, batch_size: int) -> Iterator[tuple[int, int]]:
        """Divides the batches that have long rows, so that a step's memory stays as it is."""
        for start, end in batch_ranges(0, len(order), batch_size):
            room, longest = max(batch_size, end - start) * TOKENS_PER_ROW, 0
            for place, length in enumerate(self.lengths[order[start:end]].tolist(), start):
                longest = max(longest, length)
                if place > start and (place + 1 - start) * longest > room:
                    yield start, place
                    start, longest = place, length
            yield start, end
