"""MPNet: RoBERTa's positions and head, and a learnt bias for the distance between two tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import functional as F
from ...layers import Dense, Dropout, Embedding, Layer, LayerNorm
from . import bert, roberta

PADDING = 1  # whatever pad_token_id says
BUCKETS, FARTHEST = 32, 128


@dataclass
class Config:
    vocab_size: int = 30527
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    layer_norm_eps: float = 1e-12
    relative_attention_num_buckets: int = BUCKETS  # the table's rows; no more are ever used

    def __post_init__(self) -> None:
        if self.relative_attention_num_buckets < BUCKETS:
            raise ValueError(f"relative_attention_num_buckets must be at least {BUCKETS}")

    @property
    def longest(self) -> int:
        return self.max_position_embeddings - PADDING - 1


def _bucket(ahead: int) -> int:
    """Returns the bucket of a distance.

    Distances below 8 have one each. Then each doubling has two, up to 16 for either side.
    """
    bucket = abs(ahead) if abs(ahead) < 8 else min((ahead**2).bit_length() + 1, 15)
    return bucket + BUCKETS // 2 * (ahead > 0)


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.rate = config.num_attention_heads, config.attention_probs_dropout_prob
        self.attention: dict[str, Any] = {
            "attn": {name: Dense(config.hidden_size) for name in "qkvo"},
            "dropout": Dropout(config.hidden_dropout_prob),
            "LayerNorm": LayerNorm(eps=config.layer_norm_eps),
        }
        self.intermediate = {"dense": Dense(config.intermediate_size, activation=config.hidden_act)}
        self.output = bert.Residual(config)

    def call(self, x: Any, mask: Any, bias: Any) -> Any:
        dense, dropout, norm = self.attention.values()
        q, k, v = (F.reshape(dense[name](x), (None, None, self.heads, -1)) for name in "qkv")
        mixed = F.attention(q, k, v, mask=mask, dropout=self.rate, bias=bias)
        x = norm(dropout(dense["o"](F.reshape(mixed, x.shape))) + x)
        return self.output(self.intermediate["dense"](x), x)


class MPNet(Layer):
    def __init__(self, config: Config, name: str = "mpnet") -> None:
        super().__init__(name=name)
        width, positions = config.hidden_size, config.max_position_embeddings
        self.embeddings = {
            "word_embeddings": Embedding(config.vocab_size, width, padding_idx=PADDING),
            "position_embeddings": Embedding(positions, width, padding_idx=PADDING),
            "LayerNorm": LayerNorm(eps=config.layer_norm_eps),
            "dropout": Dropout(config.hidden_dropout_prob),
        }
        self.encoder: dict[str, Any] = {
            "layer": [Block(config) for _ in range(config.num_hidden_layers)],
            "relative_attention_bias": Embedding(
                config.relative_attention_num_buckets, config.num_attention_heads
            ),
        }

    def call(self, input_ids: Any, attention_mask: Any) -> Any:
        words, places, norm, dropout = self.embeddings.values()
        x = dropout(norm(words(input_ids) + places(roberta.positions(input_ids, PADDING))))
        blocks, biases = self.encoder.values()
        steps = F.arange(F.size(input_ids, 1))
        ahead = F.clip(steps - steps[:, None], -FARTHEST, FARTHEST)
        buckets = np.array([_bucket(n) for n in range(-FARTHEST, FARTHEST + 1)])
        bias = F.permute_dims(biases(F.take(buckets, ahead + FARTHEST, 0)), (2, 0, 1))
        for block in blocks:
            x = block(x, attention_mask, bias)
        return F.where(attention_mask[:, :, None], x, 0)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    pooled = bert.first_state(MPNet(config)(**inputs), inputs["attention_mask"])
    return roberta.head(pooled, config.hidden_dropout_prob, classes)


def tag(config: Config, classes: int, **inputs: Any) -> Any:
    return bert.token_head(MPNet(config)(**inputs), config.hidden_dropout_prob, classes)
