"""How a photo of any size becomes one of a model's size."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from . import checks
from .checks import Pair

BILINEAR, BICUBIC, LAST_FILTER = 2, 3, 5  # in Pillow's numbering, which transformers shares
COVER, UNSCALED = "cover", "unscaled"
LONGEST_SIDE = 1 << 14


class Framing(NamedTuple):
    """A photo is scaled, and then ``size`` is cut from its middle.

    ``scale_to`` is a height and a width; the length of the shorter side; ``COVER``, for as small
    as still covers ``size``; or ``UNSCALED``.
    """

    size: Pair
    scale_to: Pair | int | str = COVER
    resample: int = BILINEAR

    @classmethod
    def checked(cls, entry: Mapping[str, Any]) -> "Framing":
        size, scale_to = checks.pair("size", entry["size"]), entry["scale_to"]
        if scale_to not in (COVER, UNSCALED):
            sides = checks.pair("size", scale_to)
            checks.integer("size", max(*sides, *size), 1, LONGEST_SIDE)
            scale_to = sides if checks.is_sequence(scale_to) else sides[0]
        return cls(size, scale_to, checks.integer("resample", entry["resample"], 0, LAST_FILTER))

    def at(self, size: Pair) -> "Framing":
        """Returns the framing of the same part of each photo, at another size."""
        factors = [new / old for new, old in zip(size, self.size)]
        scale_to = self.scale_to
        if isinstance(scale_to, tuple):
            scale_to = round(scale_to[0] * factors[0]), round(scale_to[1] * factors[1])
        elif isinstance(scale_to, int):
            scale_to = round(scale_to * max(factors))
        return Framing(size, scale_to, self.resample)
