"""Llama, and what has its ``model_type``, such as SmolLM2. It may have biases."""

from dataclasses import dataclass

from . import decoder


@dataclass
class Config(decoder.Config):
    attention_bias: bool = False
    mlp_bias: bool = False

    def has_bias(self, projection: str) -> bool:
        return self.mlp_bias if projection in decoder.MLP else self.attention_bias
