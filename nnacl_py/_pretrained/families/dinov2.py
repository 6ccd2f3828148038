"""DINOv2: ViT for pictures of any size, with a trained scale on each branch."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ... import functional as F
from ...layers import Dense, Dropout, Layer, LayerNorm
from . import vit


@dataclass
class Config(vit.Config):
    mlp_ratio: float = 4
    layer_norm_eps: float = 1e-6
    patch_size: tuple[int, int] = (14, 14)
    drop_path_rate: float = 0.0
    use_swiglu_ffn: Literal[False] = False

    def __post_init__(self) -> None:
        # transformers resizes the positions as a square, whatever the grid's shape.
        if len({size // patch for size, patch in zip(self.image_size, self.patch_size)}) > 1:
            raise ValueError("image_size and patch_size must give a square grid of patches")

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, None, self.num_channels)


def bicubic(new: Any, old: int) -> Any:
    """Returns the (new, old) matrix that resizes an axis as PyTorch does, with a = -0.75."""
    centres = (F.arange(new) + 0.5) * old / new - 0.5
    taps = F.arange(-2, old + 2)
    d = F.abs(centres[:, None] - taps)
    near, far = (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) * (d - 2)
    weights = F.where(d <= 1, near, F.where(d < 2, far, 0))
    return weights @ F.equal(F.clip(taps, 0, old - 1)[:, None], F.arange(old))  # edges repeat


class Embeddings(vit.Embeddings):
    def positions(self, rows: Any, columns: Any) -> Any:
        table, (height, width) = self.weight("position_embeddings"), self.grid
        grid = bicubic(rows, height) @ F.reshape(table[0, 1:], (height, width * self.width))
        grid = bicubic(columns, width) @ F.reshape(grid, (rows, width, self.width))
        return F.concat([table[:, :1], F.reshape(grid, (1, rows * columns, self.width))], 1)


class LayerScale(Layer):
    """In training it also drops the whole branch of some rows."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.drop_path = Dropout(config.drop_path_rate)

    def build(self, input_shape: Any, rng: Any) -> dict[str, Any]:
        return {"lambda1": np.broadcast_to(1.0, input_shape[-1])}

    def call(self, x: Any) -> Any:
        x = x * self.weight("lambda1")
        if self.drop_path.rate:
            x = x * self.drop_path(F.broadcast_to(1.0, (F.size(x, 0), 1, 1)))
        return x


class Block(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, eps = config.hidden_size, config.layer_norm_eps
        self.norm1, self.norm2 = LayerNorm(eps=eps), LayerNorm(eps=eps)
        self.attention = vit.Attention(replace(config, hidden_dropout_prob=0))  # as transformers
        self.mlp = {
            "fc1": Dense(int(width * config.mlp_ratio), activation=config.hidden_act),
            "fc2": Dense(width),
        }
        self.layer_scale1, self.layer_scale2 = LayerScale(config), LayerScale(config)

    def call(self, x: Any) -> Any:
        x = x + self.layer_scale1(self.attention(self.norm1(x)))
        return x + self.layer_scale2(self.mlp["fc2"](self.mlp["fc1"](self.norm2(x))))


class Dinov2(vit.Body):
    def __init__(self, config: Config, name: str = "dinov2") -> None:
        super().__init__(config, name, Embeddings, Block)


def classify(config: Config, classes: int, pixels: Any) -> Any:
    hidden = Dinov2(config)(pixels)
    pooled = F.concat([hidden[:, 0], F.mean(hidden[:, 1:], 1)], 1)
    return Dense(classes, name="classifier")(pooled)
