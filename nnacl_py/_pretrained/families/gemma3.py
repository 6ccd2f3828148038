"""Gemma 3 for text: more norms, scaled embeddings, and a window in most layers."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ... import functional as F
from ...layers import RMSNorm
from . import decoder
from .rotary import FULL, SLIDING, Source


@dataclass
class Config(decoder.WindowedConfig):
    vocab_size: int = 262208
    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int | None = 4
    head_dim: int = 256
    hidden_act: str = field(init=False)  # Gemma reads only the next
    hidden_activation: str = "gelu_tanh"
    max_position_embeddings: int = 131072
    tie_word_embeddings: bool = True
    pad_token_id: int | None = 0
    attention_bias: bool = False
    query_pre_attn_scalar: float = 256
    sliding_window_pattern: int = 6
    final_logit_softcapping: float | None = None
    attn_logit_softcapping: Literal[None] = None
    use_bidirectional_attention: Literal[False] = False

    ROTARY: ClassVar[dict[str, Source]] = {
        FULL: Source("rope_theta", 1e6),
        SLIDING: Source("rope_local_base_freq", 1e4, is_scaled=False),
    }
    NORMS_HEADS = NORMS_RESULTS = True

    def __post_init__(self) -> None:
        self.hidden_act = self.hidden_activation
        if 0 in (self.query_pre_attn_scalar, self.final_logit_softcapping):
            raise ValueError("query_pre_attn_scalar and final_logit_softcapping must be above 0")

    @property
    def attention_scale(self) -> float:
        return self.query_pre_attn_scalar**-0.5

    def has_bias(self, projection: str) -> bool:
        return self.attention_bias and projection not in decoder.MLP

    def usually_slides(self, layer: int) -> bool:
        return (layer + 1) % self.sliding_window_pattern > 0

    def norm(self) -> RMSNorm:
        return RMSNorm(eps=self.rms_norm_eps, zero_centered=True)

    def embedded(self, x: Any) -> Any:
        return x * self.hidden_size**0.5

    def logits(self, x: Any) -> Any:
        cap = self.final_logit_softcapping
        return F.tanh(x / cap) * cap if cap else x
