"""ViT. Attributes are named as the checkpoints name their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import functional as F
from ...layers import Conv2D, Dense, Dropout, Layer, LayerNorm


@dataclass
class Config:
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    head_dim: int | None = None
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    layer_norm_eps: float = 1e-12
    image_size: tuple[int, int] = (224, 224)
    patch_size: tuple[int, int] = (16, 16)
    num_channels: int = 3
    qkv_bias: bool = True

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (*self.image_size, self.num_channels)


class Embeddings(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.width, patch = config.hidden_size, config.patch_size
        self.grid = config.image_size[0] // patch[0], config.image_size[1] // patch[1]
        self.patch_embeddings = {"projection": Conv2D(self.width, patch, stride=patch)}
        self.dropout = Dropout(config.hidden_dropout_prob)

    def build(self, input_shape: Any, rng: Any) -> dict[str, Any]:
        places = 1 + self.grid[0] * self.grid[1]
        return {  # views, which take no memory until the checkpoint has borne out their shapes
            "cls_token": np.broadcast_to(0.0, (1, 1, self.width)),
            "position_embeddings": np.broadcast_to(0.0, (1, places, self.width)),
        }

    def positions(self, rows: Any, columns: Any) -> Any:
        return self.weight("position_embeddings")

    def call(self, pixels: Any) -> Any:
        patches = self.patch_embeddings["projection"](pixels)
        batch, rows, columns = (F.size(patches, axis) for axis in range(3))
        first = F.broadcast_to(self.weight("cls_token"), (batch, 1, self.width))
        tokens = F.concat([first, F.reshape(patches, (None, rows * columns, self.width))], 1)
        return self.dropout(tokens + self.positions(rows, columns))


class Attention(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.rate = config.num_attention_heads, config.attention_probs_dropout_prob
        width = self.heads * (config.head_dim or config.hidden_size // self.heads)
        self.attention = {
            name: Dense(width, use_bias=config.qkv_bias) for name in ("query", "key", "value")
        }
        self.output = {
            "dense": Dense(config.hidden_size),
            "dropout": Dropout(config.hidden_dropout_prob),
        }

    def call(self, x: Any) -> Any:
        in_heads = (None, None, self.heads, -1)
        q, k, v = (F.reshape(dense(x), in_heads) for dense in self.attention.values())
        mixed = F.reshape(F.attention(q, k, v, dropout=self.rate), (None, None, -1))
        return self.output["dropout"](self.output["dense"](mixed))


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layernorm_before = LayerNorm(eps=config.layer_norm_eps)
        self.attention = Attention(config)
        self.layernorm_after = LayerNorm(eps=config.layer_norm_eps)
        self.intermediate = {"dense": Dense(config.intermediate_size, activation=config.hidden_act)}
        self.output = {
            "dense": Dense(config.hidden_size),
            "dropout": Dropout(config.hidden_dropout_prob),
        }

    def call(self, x: Any) -> Any:
        x = x + self.attention(self.layernorm_before(x))
        inner = self.intermediate["dense"](self.layernorm_after(x))
        return x + self.output["dropout"](self.output["dense"](inner))


class Body(Layer):
    def __init__(self, config: Config, name: str, embeddings: Any, block: Any) -> None:
        super().__init__(name=name)
        self.embeddings = embeddings(config)
        self.encoder = {"layer": [block(config) for _ in range(config.num_hidden_layers)]}
        self.layernorm = LayerNorm(eps=config.layer_norm_eps)

    def call(self, pixels: Any) -> Any:
        x = self.embeddings(pixels)
        for block in self.encoder["layer"]:
            x = block(x)
        return self.layernorm(x)


class ViT(Body):
    def __init__(self, config: Config, name: str = "vit") -> None:
        super().__init__(config, name, Embeddings, Block)


def classify(config: Config, classes: int, pixels: Any) -> Any:
    return Dense(classes, name="classifier")(ViT(config)(pixels)[:, 0])
