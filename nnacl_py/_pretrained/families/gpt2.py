"""GPT-2. Attributes are named as the checkpoints name their weights."""

from dataclasses import dataclass
from typing import Any

from ... import functional as F
from ...layers import Dense, Dropout, Embedding, Layer, LayerNorm


@dataclass
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_tanh"
    resid_pdrop: float = 0.1
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    pad_token_id: int | None = None

    @property
    def longest(self) -> int:
        return self.n_positions


class Block(Layer):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, eps = config.n_embd, config.layer_norm_epsilon
        self.heads, self.rate = config.n_head, config.attn_pdrop
        self.scale = (width // self.heads) ** -0.5 if config.scale_attn_weights else 1.0
        self.scale /= index + 1 if config.scale_attn_by_inverse_layer_idx else 1
        self.ln_1, self.ln_2 = LayerNorm(eps=eps), LayerNorm(eps=eps)
        self.attn = {"c_attn": Dense(3 * width), "c_proj": Dense(width)}
        self.mlp = {
            "c_fc": Dense(config.n_inner or 4 * width, activation=config.activation_function),
            "c_proj": Dense(width),
        }
        self.dropout = Dropout(config.resid_pdrop)

    def call(self, x: Any, mask: Any) -> Any:
        joined = F.reshape(self.attn["c_attn"](self.ln_1(x)), (None, None, 3, self.heads, -1))
        q, k, v = (joined[:, :, i] for i in range(3))
        mixed = F.attention(q, k, v, mask=mask, causal=True, dropout=self.rate, scale=self.scale)
        x = x + self.dropout(self.attn["c_proj"](F.reshape(mixed, x.shape)))
        return x + self.dropout(self.mlp["c_proj"](self.mlp["c_fc"](self.ln_2(x))))


class GPT2(Layer):
    def __init__(self, config: Config, name: str = "transformer") -> None:
        super().__init__(name=name)
        self.wte = Embedding(config.vocab_size, config.n_embd)
        self.wpe = Embedding(config.n_positions, config.n_embd)
        self.drop = Dropout(config.embd_pdrop)
        self.h = [Block(config, index) for index in range(config.n_layer)]
        self.ln_f = LayerNorm(eps=config.layer_norm_epsilon)

    def call(self, input_ids: Any, attention_mask: Any) -> Any:
        x = self.drop(self.wte(input_ids) + self.wpe(F.arange(F.size(input_ids, 1))))
        for block in self.h:
            x = block(x, attention_mask)
        return F.where(attention_mask[:, :, None], self.ln_f(x), 0)


def generate(config: Config, **inputs: Any) -> Any:
    hidden = (body := GPT2(config))(**inputs)
    if config.tie_word_embeddings:
        return body.wte.attend(hidden)
    return Dense(config.vocab_size, use_bias=False, name="lm_head")(hidden)


def last_token(hidden: Any, padding: int | None, input_ids: Any, attention_mask: Any) -> Any:
    """Returns the state at each row's last token that is not padding."""
    real = attention_mask if padding is None else attention_mask & (input_ids != padding)
    steps = F.arange(F.size(input_ids, 1))
    is_last = F.equal(steps, F.max(steps * real, 1, keepdims=True))
    return F.sum(hidden * is_last[:, :, None], 1)


def classify(config: Config, classes: int, **inputs: Any) -> Any:
    pooled = last_token(GPT2(config)(**inputs), config.pad_token_id, **inputs)
    return Dense(classes, use_bias=False, name="score")(pooled)
