"""DistilBERT. Attributes are named as the checkpoints name their weights."""

from dataclasses import dataclass
from typing import Any

from ... import functional as F
from ...layers import Dense, Dropout, Embedding, Layer, LayerNorm
from .bert import first_token, positions_from, token_head

EPS = 1e-12


@dataclass
class Config:
    vocab_size: int = 30522
    dim: int = 768
    n_layers: int = 6
    n_heads: int = 12
    hidden_dim: int = 3072
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    seq_classif_dropout: float = 0.2
    max_position_embeddings: int = 512
    pad_token_id: int | None = 0

    @property
    def longest(self) -> int:
        return self.max_position_embeddings


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.rate = config.n_heads, config.attention_dropout
        self.attention = {f"{part}_lin": Dense(config.dim) for part in ("q", "k", "v", "out")}
        self.sa_layer_norm, self.output_layer_norm = LayerNorm(eps=EPS), LayerNorm(eps=EPS)
        self.ffn = {
            "lin1": Dense(config.hidden_dim, activation=config.activation),
            "lin2": Dense(config.dim),
            "dropout": Dropout(config.dropout),
        }

    def call(self, x: Any, mask: Any) -> Any:
        *projections, out = self.attention.values()
        q, k, v = (F.reshape(dense(x), (None, None, self.heads, -1)) for dense in projections)
        mixed = F.attention(q, k, v, mask=mask, dropout=self.rate)
        x = self.sa_layer_norm(out(F.reshape(mixed, x.shape)) + x)
        up, down, dropout = self.ffn.values()
        return self.output_layer_norm(dropout(down(up(x))) + x)


class DistilBert(Layer):
    def __init__(self, config: Config, name: str = "distilbert") -> None:
        super().__init__(name=name)
        width, padding = config.dim, config.pad_token_id
        self.embeddings = {
            "word_embeddings": Embedding(config.vocab_size, width, padding_idx=padding),
            "position_embeddings": Embedding(config.max_position_embeddings, width),
            "LayerNorm": LayerNorm(eps=EPS),
            "dropout": Dropout(config.dropout),
        }
        self.transformer = {"layer": [Block(config) for _ in range(config.n_layers)]}

    def call(self, input_ids: Any, attention_mask: Any, start: Any = None) -> Any:
        words, places, norm, dropout = self.embeddings.values()
        x = dropout(norm(words(input_ids) + places(positions_from(start, input_ids))))
        for block in self.transformer["layer"]:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], x, 0)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    dense = Dense(config.dim, activation="relu", name="pre_classifier")
    pooled = dense(first_token(DistilBert(config), **inputs))
    return Dense(classes, name="classifier")(Dropout(config.seq_classif_dropout)(pooled))


def tag(config: Config, classes: int, **inputs: Any) -> Any:
    return token_head(DistilBert(config)(**inputs), config.dropout, classes)
