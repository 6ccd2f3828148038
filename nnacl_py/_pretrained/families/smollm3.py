"""SmolLM3: Llama, with some layers that have no rotary positions, and that may have a window."""

from dataclasses import dataclass
from typing import ClassVar

from . import decoder, llama
from .rotary import FULL, Rotary, Source


@dataclass
class Config(decoder.WindowedConfig, llama.Config):
    vocab_size: int = 128256
    hidden_size: int = 2048
    num_hidden_layers: int = 36
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 32768
    tie_word_embeddings: bool = True
    pad_token_id: int | None = 128004
    sliding_window: int | None = None
    use_sliding_window: bool = False
    no_rope_layers: list[int] | None = None  # despite its name, 1 where there are such positions
    no_rope_layer_interval: int = 4

    ROTARY: ClassVar[dict[str, Source]] = {FULL: Source("rope_theta", 2e6)}

    def rotary(self, layer: int) -> Rotary | None:
        given = self.no_rope_layers
        turns = given[layer] if given else (layer + 1) % self.no_rope_layer_interval
        return self.rope_parameters[FULL] if turns else None

    def usually_slides(self, layer: int) -> bool:
        has_window = self.use_sliding_window and self.sliding_window is not None
        return has_window and self.rotary(layer) is None
