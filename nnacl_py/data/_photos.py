"""Photos as a data set: decoded in threads, and kept once they are small."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Pair, Shape
from .._base.extras import needs_extra
from .._base.framing import Framing
from .._base.runtime import get_num_threads

CACHE_BYTES = 512 << 20
BYTES_PER_ENTRY = 300  # what Python needs to keep a picture, beside its pixels
MOST_DECODERS = 8  # each may hold a whole photo, at full size


class Photos:
    """Gives photos as uint8 RGB, read when they are needed.

    ``paths`` may also hold PIL images, which are never kept.
    """

    def __init__(
        self,
        paths: Sequence[Any],
        size: int | Sequence[int] | Framing,
        *,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        with needs_extra("images", "Pillow"):
            import PIL.Image  # noqa: F401
        self.paths = list(paths)
        self._framing = size if isinstance(size, Framing) else Framing(checks.pair("size", size))
        self.size = self._framing.size
        self._cache_bytes = checks.integer("cache_bytes", cache_bytes, 0, checks.MAX_ELEMENTS)
        # Nothing is ever evicted: in shuffled epochs, no other choice would be hit more often.
        self._cache: dict[tuple[str, Pair], Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    @property
    def shape(self) -> Shape:
        return (len(self), *self.size, 3)

    @property
    def _preparation(self) -> dict[str, Any]:
        return {
            "normalize": "none",
            "white": 255,
            "framing": self._framing._replace(size=self.size),
        }

    def subset(self, rows: Array) -> "Photos":
        """Returns these rows, which share this one's cache, and so its limit."""
        part = object.__new__(type(self))  # copy.copy() would start an empty cache
        vars(part).update(vars(self), paths=[self.paths[row] for row in rows])
        return part

    def _origins(self) -> list[Any]:
        return []

    @property
    def _is_slow(self) -> bool:
        return not all((path, self.size) in self._cache for path in map(str, self.paths))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Array:
        rows = np.arange(len(self))[index]
        batch = np.empty((*rows.shape, *self.shape[1:]), np.uint8)
        images = batch.reshape(-1, *self.shape[1:])
        for place, image in enumerate(self._images([self.paths[row] for row in rows.flat])):
            images[place] = image
        return batch

    def _images(self, paths: list[Any]) -> list[Array]:
        from ._images import read_image

        # A PIL image loads itself on first use, which two threads must not do at once.
        keys: list[Any] = [(p if isinstance(p, str) else id(p), self.size) for p in paths]
        missing = {key: path for key, path in zip(keys, paths) if key not in self._cache}
        framings = itertools.repeat(self._framing._replace(size=self.size))
        if (threads := min(len(missing), get_num_threads(), MOST_DECODERS)) > 1:
            with ThreadPoolExecutor(threads, "nnacl_py decoder") as decoders:
                decoded = dict(zip(missing, decoders.map(read_image, missing.values(), framings)))
        else:
            decoded = dict(zip(missing, map(read_image, missing.values(), framings)))
        for key, image in decoded.items():
            fits = (len(self._cache) + 1) * (image.nbytes + BYTES_PER_ENTRY) <= self._cache_bytes
            if fits and isinstance(key[0], str):
                self._cache[key] = image
        return [decoded[key] if key in decoded else self._cache[key] for key in keys]
