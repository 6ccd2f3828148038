"""What Llama and its descendants share. Attributes are named as in the checkpoints.

A family is a subclass of ``Config``: its settings with their defaults, and its differences.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ... import functional as F
from ...layers import Activation, Dense, Embedding, Layer, RMSNorm
from .gpt2 import last_token
from .rotary import FULL, SLIDING, Rotary, Source

MLP = ("gate", "up", "down")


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
    rope_parameters: dict[str, Rotary] = field(default_factory=dict)  # by the layer's type
    attention_dropout: float = 0.0
    tie_word_embeddings: bool = False
    pad_token_id: int | None = None

    ROTARY: ClassVar[dict[str, Source]] = {FULL: Source("rope_theta", 10000)}
    NORMS_HEADS: ClassVar[bool] = False  # of the queries and keys
    NORMS_RESULTS: ClassVar[bool] = False  # of attention and the MLP, besides their inputs

    @property
    def longest(self) -> int:
        return self.max_position_embeddings

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def attention_scale(self) -> float:
        return self.head_size**-0.5

    def has_bias(self, projection: str) -> bool:
        return False

    def window(self, layer: int) -> int | None:
        """Counts the tokens that this layer's query sees, itself included, if not all before it."""
        return None

    def rotary(self, layer: int) -> Rotary | None:
        return self.rope_parameters[SLIDING if self.window(layer) else FULL]

    def norm(self) -> RMSNorm:
        return RMSNorm(eps=self.rms_norm_eps)

    def embedded(self, x: Any) -> Any:
        return x

    def logits(self, x: Any) -> Any:
        return x


@dataclass
class WindowedConfig(Config):
    """Some layers may have a window: those that ``layer_types`` names, or else the usual ones."""

    sliding_window: int | None = 4096
    layer_types: list[str] | None = None

    def usually_slides(self, layer: int) -> bool:
        raise NotImplementedError

    def window(self, layer: int) -> int | None:
        kinds = self.layer_types
        if not (kinds[layer] == SLIDING if kinds else self.usually_slides(layer)):
            return None
        if not self.sliding_window:
            raise ValueError(f"layer {layer} has {SLIDING}, but no sliding_window is in use")
        return self.sliding_window


def _projections(config: Config, **widths: int) -> dict[str, Any]:
    return {f"{name}_proj": Dense(n, use_bias=config.has_bias(name)) for name, n in widths.items()}


class Block(Layer):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        heads, self.head_size = config.num_attention_heads, config.head_size
        shared = (config.num_key_value_heads or heads) * self.head_size
        self.rotary, self.window = config.rotary(index), config.window(index)
        self.scale, self.rate = config.attention_scale, config.attention_dropout
        self.norms_heads, self.norms_results = config.NORMS_HEADS, config.NORMS_RESULTS
        self.input_layernorm = config.norm()
        self.self_attn = _projections(config, q=heads * self.head_size, k=shared, v=shared, o=width)
        if self.norms_heads:
            self.self_attn |= {"q_norm": config.norm(), "k_norm": config.norm()}
        self.post_attention_layernorm = config.norm()
        if self.norms_results:
            self.pre_feedforward_layernorm = config.norm()
            self.post_feedforward_layernorm = config.norm()
        self.mlp = _projections(config, gate=inner, up=inner, down=width)
        self.activation = Activation(config.hidden_act)

    def attend(self, x: Any, mask: Any) -> Any:
        own, in_heads = self.self_attn, (None, None, -1, self.head_size)
        q, k, v = (F.reshape(own[f"{name}_proj"](x), in_heads) for name in "qkv")
        if self.norms_heads:
            q, k = own["q_norm"](q), own["k_norm"](k)
        if self.rotary:
            q, k = self.rotary(q), self.rotary(k)
        mixed = F.attention(
            q, k, v, mask=mask, causal=True, dropout=self.rate, scale=self.scale, window=self.window
        )
        return own["o_proj"](F.reshape(mixed, (None, None, -1)))

    def feed(self, x: Any) -> Any:
        gate, up, down = self.mlp.values()
        return down(self.activation(gate(x)) * up(x))

    def call(self, x: Any, mask: Any) -> Any:
        attended = self.attend(self.input_layernorm(x), mask)
        if self.norms_results:
            x = x + self.post_attention_layernorm(attended)
            return x + self.post_feedforward_layernorm(self.feed(self.pre_feedforward_layernorm(x)))
        x = x + attended
        return x + self.feed(self.post_attention_layernorm(x))


class Decoder(Layer):
    def __init__(self, config: Config, name: str = "model") -> None:
        super().__init__(name=name)
        self.embedded, padding = config.embedded, config.pad_token_id
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size, padding_idx=padding)
        self.layers = [Block(config, index) for index in range(config.num_hidden_layers)]
        self.norm = config.norm()

    def call(self, input_ids: Any, attention_mask: Any) -> Any:
        x = self.embedded(self.embed_tokens(input_ids))
        for block in self.layers:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], self.norm(x), 0)


def generate(config: Config, **inputs: Any) -> Any:
    hidden = (body := Decoder(config))(**inputs)
    if config.tie_word_embeddings:
        return config.logits(body.embed_tokens.attend(hidden))
    return config.logits(Dense(config.vocab_size, use_bias=False, name="lm_head")(hidden))


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    pooled = last_token(Decoder(config)(**inputs), config.pad_token_id, **inputs)
    return Dense(classes, use_bias=False, name="score")(pooled)
