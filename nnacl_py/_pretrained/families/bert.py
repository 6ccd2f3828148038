"""BERT. Attributes are named as the checkpoints name their weights."""

from dataclasses import dataclass
from typing import Any, Literal

from ... import functional as F
from ...layers import Dense, Dropout, Embedding, Layer, LayerNorm


@dataclass
class Config:
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 0
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False

    @property
    def longest(self) -> int:
        return self.max_position_embeddings

    @property
    def head_dropout(self) -> float:
        rate = self.classifier_dropout
        return self.hidden_dropout_prob if rate is None else rate


def positions_from(start: Any, input_ids: Any) -> Any:
    """Numbers each row's tokens from its place in ``start`` on or, for None, from the first."""
    steps = F.arange(F.size(input_ids, 1))
    return steps if start is None else F.maximum(steps - start, 0)


def _start(mask: Any) -> Any:
    length = F.size(mask, 1)
    return F.min(F.where(mask, F.arange(length), length), 1, keepdims=True)


def first_state(hidden: Any, mask: Any) -> Any:
    """Is :func:`first_token` for a body that sees distances, so that no token may be moved."""
    return F.sum(hidden * F.equal(F.arange(F.size(mask, 1)), _start(mask))[:, :, None], 1)


def first_token(body: Layer, **inputs: Any) -> Any:
    """Gives the state of each row's first real token, as if the padding were on the right.

    That token changes places with position 0, which spares the last layer all other positions.
    """
    mask = inputs["attention_mask"]
    steps, start = F.arange(F.size(mask, 1)), _start(mask)
    is_first = F.equal(steps, start)

    def exchanged(x: Any) -> Any:
        first = F.sum(F.where(is_first, x, 0), 1, keepdims=True)
        return F.astype(F.where(steps == 0, first, F.where(is_first, x[:, :1], x)), x.dtype)

    return body(**{key: exchanged(x) for key, x in inputs.items()}, start=start)[:, 0]


class Residual(Layer):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.dense, self.dropout = Dense(config.hidden_size), Dropout(config.hidden_dropout_prob)
        self.LayerNorm = LayerNorm(eps=config.layer_norm_eps)

    def call(self, x: Any, shortcut: Any) -> Any:
        return self.LayerNorm(self.dropout(self.dense(x)) + shortcut)


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.rate = config.num_attention_heads, config.attention_probs_dropout_prob
        projections = {name: Dense(config.hidden_size) for name in ("query", "key", "value")}
        self.attention: dict[str, Any] = {"self": projections, "output": Residual(config)}
        self.intermediate = {"dense": Dense(config.intermediate_size, activation=config.hidden_act)}
        self.output = Residual(config)

    def call(self, x: Any, mask: Any) -> Any:
        in_heads = (None, None, self.heads, -1)
        q, k, v = (F.reshape(dense(x), in_heads) for dense in self.attention["self"].values())
        mixed = F.attention(q, k, v, mask=mask, dropout=self.rate)
        x = self.attention["output"](F.reshape(mixed, x.shape), x)
        return self.output(self.intermediate["dense"](x), x)


class Bert(Layer):
    def __init__(self, config: Config, name: str = "bert") -> None:
        super().__init__(name=name)
        width, padding = config.hidden_size, config.pad_token_id
        self.embeddings = {
            "word_embeddings": Embedding(config.vocab_size, width, padding_idx=padding),
            "token_type_embeddings": Embedding(config.type_vocab_size, width),
            "position_embeddings": Embedding(config.max_position_embeddings, width),
            "LayerNorm": LayerNorm(eps=config.layer_norm_eps),
            "dropout": Dropout(config.hidden_dropout_prob),
        }
        self.encoder = {"layer": [Block(config) for _ in range(config.num_hidden_layers)]}

    def positions(self, input_ids: Any, start: Any) -> Any:
        return positions_from(start, input_ids)

    def call(
        self, input_ids: Any, attention_mask: Any, token_type_ids: Any, start: Any = None
    ) -> Any:
        words, types, places, norm, dropout = self.embeddings.values()
        x = words(input_ids) + types(token_type_ids) + places(self.positions(input_ids, start))
        x = dropout(norm(x))
        for block in self.encoder["layer"]:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], x, 0)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    pooler = Dense(config.hidden_size, activation="tanh", name="bert.pooler.dense")
    pooled = pooler(first_token(Bert(config), **inputs))
    return Dense(classes, name="classifier")(Dropout(config.head_dropout)(pooled))


def token_head(hidden: Any, rate: float, classes: int) -> Any:
    return Dense(classes, name="classifier")(Dropout(rate)(hidden))


def tag(config: Config, classes: int, **inputs: Any) -> Any:
    return token_head(Bert(config)(**inputs), config.head_dropout, classes)
