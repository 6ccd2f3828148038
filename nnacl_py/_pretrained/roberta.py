"""RoBERTa and XLM-R: BERT, with other positions and another head."""

from dataclasses import dataclass
from typing import Any

from .. import functional as F
from ..layers import Dense, Dropout, Embedding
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


class Roberta(bert.Bert):
    def __init__(self, config: Config, name: str = "roberta") -> None:
        super().__init__(config, name)
        self.padding = config.pad_token_id
        self.embeddings["position_embeddings"] = Embedding(
            config.max_position_embeddings, config.hidden_size, padding_idx=self.padding
        )

    def positions(self, input_ids: Any, start: Any) -> Any:
        """They count on from the padding's id, over the tokens that are not padding."""
        real, steps = input_ids != self.padding, F.arange(F.size(input_ids, 1))
        counts = F.matmul(real, steps[:, None] <= steps)
        return F.astype(counts, "int32") * real + self.padding


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    dense = Dense(config.hidden_size, activation="tanh", name="classifier.dense")
    pooled = dense(Dropout(config.head_dropout)(bert.first_token(Roberta(config), **inputs)))
    return Dense(classes, name="classifier.out_proj")(Dropout(config.head_dropout)(pooled))
