"""Rotary positions as a config gives them: a base, and perhaps a scaling for longer texts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import functional as F
from ..._base import checks
from ..._base.arrays import Array
from ..refusal import unimplemented

FULL, SLIDING = LAYER_TYPES = "full_attention", "sliding_attention"
# The numbers that each kind of scaling needs.
SCALINGS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class Rotary(NamedTuple):
    theta: float
    kind: str = "default"
    factor: float = 1
    low_freq_factor: float = 0
    high_freq_factor: float = 0
    original_max_position_embeddings: float = 0

    def unscaled(self, size: int) -> Array:
        """Returns the angle per position for each pair of a head's values."""
        return self.theta ** -(np.arange(0, size, 2) / size)

    def divisors(self, size: int) -> Array:
        """Llama 3 slows only the pairs that turned few times within its original length."""
        if self.kind != "llama3":
            return np.full(size // 2, self.factor)
        turns = self.original_max_position_embeddings * self.unscaled(size) / (2 * math.pi)
        limits = (self.low_freq_factor, self.high_freq_factor)
        return 1 / np.interp(turns, limits, (1 / self.factor, 1))

    def __call__(self, x: Any) -> Any:
        if self.kind == "default":
            return F.rope(x, self.theta)
        return F.rope(x, frequencies=self.unscaled(x.shape[-1]) / self.divisors(x.shape[-1]))


class Source(NamedTuple):
    """Says where a family's older configs have the base for one type of layer."""

    key: str
    default: float
    is_scaled: bool = True  # by ``rope_scaling``


def _dict(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value := value or {}, dict):
        raise unimplemented(name, value)
    return value


def _rotary(name: str, own: dict[str, Any], config: Mapping[str, Any], source: Source) -> Rotary:
    kind = own.get("rope_type", own.get("type", "default"))
    if kind not in list(SCALINGS):
        raise unimplemented(name, {"rope_type": kind})
    if any(isinstance(value, dict) for value in own.values()):
        raise unimplemented(name, own)
    if (share := (dict(config) | own).get("partial_rotary_factor")) not in (None, 1):
        raise unimplemented("partial_rotary_factor", share)
    given = {"rope_theta": config.get(source.key, source.default), **own}
    given.setdefault(length := SCALINGS["llama3"][-1], config["max_position_embeddings"])
    given |= {length: config[length]} if length in config else {}
    theta = checks.finite(f"{source.key} in {name}", given["rope_theta"], 1, 1e12)
    numbers = [checks.finite(f"{n} in {name}", given.get(n), 1e-6, 1e12) for n in SCALINGS[kind]]
    rotary = Rotary(theta, kind, *numbers)
    if kind == "llama3" and rotary.high_freq_factor <= rotary.low_freq_factor:
        raise ValueError(f"high_freq_factor in {name} must be above low_freq_factor")
    return rotary


def read(config: Mapping[str, Any], sources: Mapping[str, Source]) -> dict[str, Rotary]:
    """Reads the rotary settings for each type of layer. With one source, all types turn alike."""
    parameters, scaling = (_dict(n, config.get(n)) for n in ("rope_parameters", "rope_scaling"))
    name = "rope_scaling" if scaling else "rope_parameters"
    if len(sources) == 1:  # the older name then hides the newer one
        return dict.fromkeys(
            LAYER_TYPES, _rotary(name, scaling or parameters, config, sources[FULL])
        )
    if parameters.keys() - sources.keys():
        raise unimplemented("rope_parameters", parameters, f": give them for {FULL} and {SLIDING}")
    found = {}
    for kind, source in sources.items():
        own = _dict("rope_parameters", parameters.get(kind)) or {"rope_type": "default"}
        found[kind] = _rotary(name, own | (scaling if source.is_scaled else {}), config, source)
    return found
