"""Mistral: Llama, with a window in every layer or in none."""

from dataclasses import dataclass

from ..refusal import unimplemented
from . import decoder


@dataclass
class Config(decoder.WindowedConfig):
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072

    def usually_slides(self, layer: int) -> bool:
        return self.sliding_window is not None

    def window(self, layer: int) -> int | None:
        if (window := super().window(layer)) != self.sliding_window:
            advice = ": transformers' classes disagree on what that means for a Mistral"
            raise unimplemented("layer_types", self.layer_types, advice)
        return window
