"""Qwen2, which has some biases, and Qwen3, which normalises queries and keys instead."""

from dataclasses import dataclass

from . import decoder


@dataclass
class Qwen2Config(decoder.WindowedConfig):
    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    use_sliding_window: bool = False
    max_window_layers: int = 28  # the first ones, which have no window

    def __post_init__(self) -> None:
        self.sliding_window = self.sliding_window if self.use_sliding_window else None

    def usually_slides(self, layer: int) -> bool:
        return self.sliding_window is not None and layer >= self.max_window_layers

    def has_bias(self, projection: str) -> bool:
        return projection in ("q", "k", "v")


@dataclass
class Qwen3Config(Qwen2Config):
    head_dim: int = 128
    attention_bias: bool = False

    NORMS_HEADS = True

    def has_bias(self, projection: str) -> bool:
        return self.attention_bias and projection not in decoder.MLP
