"""Knows rows again: by a key for each, and by a small filter of those that a model has seen."""

import base64
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import spelling

KEY = np.dtype("<u8")
# With these, 1 new row in 15,000 is taken for a seen one. Large sets get fewer bits a row.
BITS_PER_ROW, LEAST_BITS_PER_ROW, MOST_HASHES = 20, 2, 14
LEAST_BYTES, USUAL_MOST_BYTES = 128, 32 << 10
MOST_CLEARED = 4000
CHANCE = 0.01  # matches that are likelier than this among new rows count as false


def keys_of(contents: Iterable[bytes]) -> Array:
    digests = (hashlib.blake2b(content, digest_size=KEY.itemsize).digest() for content in contents)
    return np.frombuffer(b"".join(digests), KEY)


def text_keys(texts: Iterable[str]) -> Array:
    """Returns a key for each text. Texts that differ only in case or spaces are copies."""
    return keys_of(spelling(text).encode(errors="surrogatepass") for text in texts)


def array_keys(x: Array) -> Array:
    """Returns a key for each row.

    Rows of the same values are copies, whatever their type. Adding zero turns -0 into 0.
    """
    return keys_of((row.astype("<f4") + 0).tobytes() for row in x)


def _places(keys: Array, hashes: int, bits: int) -> Iterator[Array]:
    for _ in range(hashes):
        keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        yield (keys >> np.uint64(32)).astype(np.int64) % bits


def _could_be_chance(matches: int, rows: int, rate: float) -> bool:
    """Applies Chernoff's bound to so many false matches among so many new rows."""
    if matches <= rate * rows:
        return True
    if rate == 0:
        return False
    surprise = matches * math.log(matches / rows / rate)
    if misses := rows - matches:
        surprise += misses * math.log(misses / rows / (1 - rate))
    return math.exp(-surprise) > CHANCE


class SeenRows(NamedTuple):
    """Is a Bloom filter: it finds every row that was put in, and by chance a few others."""

    bits: Array
    hashes: int
    cleared: Array  # the keys of test rows that it would find by chance

    @classmethod
    def of(cls, seen: Array, unseen: Array) -> "SeenRows":
        count = len(seen := np.unique(seen))
        size = min(count * BITS_PER_ROW // 8, USUAL_MOST_BYTES)
        size = 8 * max(size, count * LEAST_BITS_PER_ROW // 8, LEAST_BYTES)
        hashes = min(round(size / count * math.log(2)), MOST_HASHES)
        bits = np.zeros(size, bool)
        for places in _places(seen, hashes, size):
            bits[places] = True
        found = cls(bits, hashes, seen[:0]).matches(unseen)
        return cls(bits, hashes, np.unique(unseen[found])[:MOST_CLEARED])

    def matches(self, keys: Array) -> Array:
        found = ~np.isin(keys, self.cleared)
        for places in _places(keys, self.hashes, len(self.bits)):
            found &= self.bits[places]
        return found

    def among(self, keys: Array) -> Array:
        """Tells which rows were seen; none, if as many would match in data that is all new."""
        distinct, rate = np.unique(keys), float(self.bits.mean()) ** self.hashes
        if _could_be_chance(int(self.matches(distinct).sum()), len(distinct), rate):
            return np.zeros(len(keys), bool)
        return self.matches(keys)

    def stored(self) -> dict[str, Any]:
        arrays: dict[str, Array] = {
            "bits": np.packbits(self.bits),
            "cleared": self.cleared.astype(KEY),
        }
        texts = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}
        return texts | {"hashes": self.hashes}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "SeenRows":
        bits = np.unpackbits(np.frombuffer(base64.b64decode(stored["bits"]), np.uint8))
        checks.integer("the number of bits", len(bits))
        hashes = checks.integer("hashes", stored["hashes"], 1, MOST_HASHES)
        return cls(bits.view(bool), hashes, np.frombuffer(base64.b64decode(stored["cleared"]), KEY))


def seen_among(keys: Array, runs: Sequence[SeenRows]) -> Array:
    seen = np.zeros(len(keys), bool)
    for run in runs:
        seen |= run.among(keys)
    return seen


class Fingerprint(NamedTuple):
    """Holds what a model keeps of its training rows. docs/file-format.md describes it."""

    seen: Sequence[SeenRows]  # for each run that the model has been through
    by_row: bool = False  # whether the last run went on with a split that parts copies

    def stored(self) -> dict[str, Any]:
        return {"seen": [run.stored() for run in self.seen], "by_row": self.by_row}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Fingerprint":
        try:
            return cls([SeenRows.restored(run) for run in stored["seen"]], bool(stored["by_row"]))
        except (TypeError, ValueError, KeyError) as error:
            raise ValueError(
                f"the model's record of its training rows is damaged: {error}"
            ) from None
