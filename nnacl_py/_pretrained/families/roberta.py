"""RoBERTa and XLM-R: BERT, with other positions and another head."""

from dataclasses import dataclass
from typing import Any

from ... import functional as F
from ...layers import Dense, Dropout, Embedding
from . import bert


@dataclass
class Config(bert.Config):
    vocab_size: int = 50265
    pad_token_id: int = 1

    @property
    def longest(self) -> int:
        return self.max_position_embeddings - self.pad_token_id - 1


@dataclass
class XLMConfig(Config):
    vocab_size: int = 30522


def positions(input_ids: Any, padding: int) -> Any:
    """Counts positions on from the padding's id, over the tokens that are not padding."""
    real, steps = input_ids != padding, F.arange(F.size(input_ids, 1))
    counts = F.matmul(real, steps[:, None] <= steps)
    return F.astype(counts, "int32") * real + padding


class Roberta(bert.Bert):
    def __init__(self, config: Config, name: str = "roberta") -> None:
        super().__init__(config, name)
        self.padding = config.pad_token_id
        self.embeddings["position_embeddings"] = Embedding(
            config.max_position_embeddings, config.hidden_size, padding_idx=self.padding
        )

    def positions(self, input_ids: Any, start: Any) -> Any:
        return positions(input_ids, self.padding)


def head(pooled: Any, rate: float, classes: int) -> Any:
    dense = Dense(pooled.shape[-1], activation="tanh", name="classifier.dense")
    pooled = dense(Dropout(rate)(pooled))
    return Dense(classes, name="classifier.out_proj")(Dropout(rate)(pooled))


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    return head(bert.first_token(Roberta(config), **inputs), config.head_dropout, classes)


def tag(config: Config, classes: int, **inputs: Any) -> Any:
    return bert.token_head(Roberta(config)(**inputs), config.head_dropout, classes)
