"""ModernBERT. Attributes are named as the checkpoints name their weights."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ... import functional as F
from ...layers import Activation, Dense, Dropout, Embedding, Layer, LayerNorm
from .bert import first_state, token_head
from .rotary import FULL, SLIDING, Rotary, Source


@dataclass
class Config:
    vocab_size: int = 50368
    hidden_size: int = 768
    intermediate_size: int = 1152
    num_hidden_layers: int = 22
    num_attention_heads: int = 12
    hidden_activation: str = "gelu"
    max_position_embeddings: int = 8192
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    mlp_dropout: float = 0.0
    pad_token_id: int | None = 50283
    layer_types: list[str] | None = None
    global_attn_every_n_layers: int = 3
    local_attention: int = 128  # the tokens on both sides of a query
    sliding_window: int | None = None  # those on one side, in its place
    rope_parameters: dict[str, Rotary] = field(default_factory=dict)  # by the layer's type
    classifier_pooling: Literal["cls", "mean"] = "cls"
    classifier_activation: str = "gelu"
    classifier_bias: bool = False
    classifier_dropout: float = 0.0

    ROTARY: ClassVar[dict[str, Source]] = {
        FULL: Source("global_rope_theta", 160000),
        SLIDING: Source("local_rope_theta", 10000),
    }

    @property
    def longest(self) -> int:
        return self.max_position_embeddings

    def window(self, layer: int) -> int | None:
        kinds, side = self.layer_types, self.sliding_window
        slides = kinds[layer] == SLIDING if kinds else layer % self.global_attn_every_n_layers
        return (self.local_attention // 2 if side is None else side) + 1 if slides else None

    def norm(self, name: str | None = None) -> LayerNorm:
        return LayerNorm(eps=self.norm_eps, use_bias=self.norm_bias, name=name)


class Block(Layer):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, self.inner = config.hidden_size, config.intermediate_size
        self.heads, self.rate = config.num_attention_heads, config.attention_dropout
        self.window = config.window(index)
        self.rotary = config.rope_parameters[SLIDING if self.window else FULL]
        self.attn_norm = config.norm() if index else None  # the embeddings end in one
        self.attn = {
            "Wqkv": Dense(3 * width, use_bias=config.attention_bias),
            "Wo": Dense(width, use_bias=config.attention_bias),
            "out_drop": Dropout(self.rate),
        }
        self.mlp_norm = config.norm()
        self.mlp = {
            "Wi": Dense(2 * self.inner, use_bias=config.mlp_bias),
            "act": Activation(config.hidden_activation),
            "drop": Dropout(config.mlp_dropout),
            "Wo": Dense(width, use_bias=config.mlp_bias),
        }

    def call(self, x: Any, mask: Any) -> Any:
        project, out, dropout = self.attn.values()
        joined = project(self.attn_norm(x) if self.attn_norm else x)
        joined = F.reshape(joined, (None, None, 3, self.heads, -1))
        q, k, v = (joined[:, :, i] for i in range(3))
        q, k = self.rotary(q), self.rotary(k)
        mixed = F.attention(q, k, v, mask=mask, dropout=self.rate, window=self.window)
        x = x + dropout(out(F.reshape(mixed, x.shape)))
        up, activation, dropout, down = self.mlp.values()
        both = up(self.mlp_norm(x))
        return x + down(dropout(activation(both[..., : self.inner]) * both[..., self.inner :]))


class ModernBert(Layer):
    def __init__(self, config: Config, name: str = "model") -> None:
        super().__init__(name=name)
        width, padding = config.hidden_size, config.pad_token_id
        self.embeddings = {
            "tok_embeddings": Embedding(config.vocab_size, width, padding_idx=padding),
            "norm": config.norm(),
            "drop": Dropout(config.embedding_dropout),
        }
        self.layers = [Block(config, index) for index in range(config.num_hidden_layers)]
        self.final_norm = config.norm()

    def call(self, input_ids: Any, attention_mask: Any) -> Any:
        words, norm, dropout = self.embeddings.values()
        x = dropout(norm(words(input_ids)))
        for block in self.layers:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], self.final_norm(x), 0)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    hidden, mask = ModernBert(config)(**inputs), inputs["attention_mask"]
    if config.classifier_pooling == "cls":
        pooled = first_state(hidden, mask)
    else:
        counts = F.sum(F.astype(mask, "float32"), 1, keepdims=True)
        pooled = F.sum(hidden, 1) / F.maximum(counts, 1)
    return _head(config, pooled, classes)


def tag(config: Config, classes: int, **inputs: Any) -> Any:
    return _head(config, ModernBert(config)(**inputs), classes)


def _head(config: Config, states: Any, classes: int) -> Any:
    dense = Dense(
        config.hidden_size,
        activation=config.classifier_activation,
        use_bias=config.classifier_bias,
        name="head.dense",
    )
    return token_head(config.norm("head.norm")(dense(states)), config.classifier_dropout, classes)
