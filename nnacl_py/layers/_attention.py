"""Attention with its four dense layers."""

from typing import Any

import numpy as np

from .. import functional as F
from .._base import checks
from .._graph.tensor import Tensor
from ._composed import Layer
from ._convolution import Dense


class MultiHeadAttention(Layer):
    """Attends over ``(batch, length, width)``. Call it as ``layer(x, mask=None, context=None)``.

    Keys and values come from ``context``, by default x. ``mask`` is ``(batch, their length)``, true
    at real tokens. The inner layers are ``query``, ``key``, ``value`` and ``output``.

    Parameters
    ----------
    head_size : by default ``width / heads``.
    kv_heads : heads of the keys and values, which must divide ``heads``; by default as many.
    causal : each position sees only itself and those before it.
    rope_theta : if given, queries and keys get rotary positions.
    dropout : of the attention weights.

    >>> x = Input((None, 64))
    >>> y = x + MultiHeadAttention(4, causal=True)(LayerNorm()(x))
    """

    def __init__(
        self,
        heads: int,
        *,
        head_size: int | None = None,
        kv_heads: int | None = None,
        causal: bool = False,
        rope_theta: float | None = None,
        dropout: float = 0,
        use_bias: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.heads = checks.integer("heads", heads)
        self.head_size = None if head_size is None else checks.integer("head_size", head_size)
        self.kv_heads = self.heads if kv_heads is None else checks.integer("kv_heads", kv_heads)
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads ({kv_heads}) must divide heads ({heads})")
        self.causal = checks.flag("causal", causal)
        self.rope_theta = None if rope_theta is None else checks.finite("rope_theta", rope_theta, 1)
        self.dropout = checks.finite("dropout", dropout, 0, 1)
        self.use_bias = checks.flag("use_bias", use_bias)

    def build(self, input_shape: Any, rng: "np.random.Generator") -> dict[str, Any]:
        shape = input_shape[0] if isinstance(input_shape, list) else input_shape
        if len(shape) != 3 or (width := shape[-1]) is None:
            raise ValueError(f"x must have shape (batch, length, width), not {(None, *shape[1:])}")
        if self.head_size is None and width % self.heads:
            raise ValueError(
                f"heads ({self.heads}) must divide the width ({width}); give head_size"
            )
        size = self.head_size or width // self.heads
        self.query, self.key, self.value, self.output = (
            Dense(units, use_bias=self.use_bias)
            for units in (self.heads * size, self.kv_heads * size, self.kv_heads * size, width)
        )
        return {}

    def call(self, x: Any, mask: Any = None, context: Any = None) -> Tensor:  # type: ignore[override]
        if isinstance(x, (list, tuple)):  # as a bare layer gets them
            return self.call(*x)
        source = x if context is None else context
        q = F.reshape(self.query(x), (None, None, self.heads, -1))
        k = F.reshape(self.key(source), (None, None, self.kv_heads, -1))
        v = F.reshape(self.value(source), (None, None, self.kv_heads, -1))
        if self.rope_theta is not None:
            q, k = F.rope(q, self.rope_theta), F.rope(k, self.rope_theta)
        y = F.attention(q, k, v, mask=mask, causal=self.causal, dropout=self.dropout)
        return self.output(F.reshape(y, (None, None, self.query.units)))
