"""Llama, and Qwen2, which has some biases. Attributes are named as in the checkpoints."""

from dataclasses import dataclass
from typing import Any, Literal

from .. import functional as F
from ..layers import Activation, Dense, Embedding, Layer, RMSNorm
from .gpt2 import last_token


@dataclass
class Config:
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    attention_dropout: float = 0.0
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    pad_token_id: int | None = None
    partial_rotary_factor: Literal[1] = 1

    @property
    def longest(self) -> int:
        return self.max_position_embeddings

    def has_bias(self, projection: str) -> bool:
        return self.mlp_bias if projection in ("gate", "up", "down") else self.attention_bias


@dataclass
class Qwen2Config(Config):
    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    use_sliding_window: Literal[False] = False

    def has_bias(self, projection: str) -> bool:
        return projection in ("q", "k", "v")


def _projections(config: Config, **widths: int) -> dict[str, Dense]:
    return {f"{name}_proj": Dense(n, use_bias=config.has_bias(name)) for name, n in widths.items()}


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, heads, inner = (
            config.hidden_size,
            config.num_attention_heads,
            config.intermediate_size,
        )
        self.head_size = config.head_dim or width // heads
        self.theta, self.rate = config.rope_theta, config.attention_dropout
        shared = (config.num_key_value_heads or heads) * self.head_size
        self.input_layernorm = RMSNorm(eps=config.rms_norm_eps)
        self.self_attn = _projections(config, q=heads * self.head_size, k=shared, v=shared, o=width)
        self.post_attention_layernorm = RMSNorm(eps=config.rms_norm_eps)
        self.mlp = _projections(config, gate=inner, up=inner, down=width)
        self.activation = Activation(config.hidden_act)

    def call(self, x: Any, mask: Any) -> Any:
        *projections, out = self.self_attn.values()
        normed = self.input_layernorm(x)
        q, k, v = (F.reshape(p(normed), (None, None, -1, self.head_size)) for p in projections)
        q, k = F.rope(q, self.theta), F.rope(k, self.theta)
        mixed = F.attention(q, k, v, mask=mask, causal=True, dropout=self.rate)
        x = x + out(F.reshape(mixed, (None, None, -1)))
        gate, up, down = self.mlp.values()
        normed = self.post_attention_layernorm(x)
        return x + down(self.activation(gate(normed)) * up(normed))


class Llama(Layer):
    def __init__(self, config: Config, name: str = "model") -> None:
        super().__init__(name=name)
        padding = config.pad_token_id
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size, padding_idx=padding)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = RMSNorm(eps=config.rms_norm_eps)

    def call(self, input_ids: Any, attention_mask: Any) -> Any:
        x = self.embed_tokens(input_ids)
        for block in self.layers:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], self.norm(x), 0)


def generate(config: Config, **inputs: Any) -> Any:
    hidden = (body := Llama(config))(**inputs)
    if config.tie_word_embeddings:
        return body.embed_tokens.attend(hidden)
    return Dense(config.vocab_size, use_bias=False, name="lm_head")(hidden)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    pooled = last_token(Llama(config)(**inputs), config.pad_token_id, **inputs)
    return Dense(classes, use_bias=False, name="score")(pooled)
