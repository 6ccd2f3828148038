"""Attention and rotary position embeddings, spelt out in products and softmax."""

import math
from collections.abc import Callable
from typing import Any

from .... import functional as F
from ...._graph.tensor import BOOL, Tensor
from ...._lowering.values import require
from ..node import Node
from ..tensors import FLOAT_TYPES
from ..values import Value, as_tensor

SWAP_HEADS = (0, 2, 1, 3)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """As (batch, heads, length, size)."""
    return x if x.ndim == 4 else F.permute_dims(F.reshape(x, (None, None, heads, -1)), SWAP_HEADS)


def _joined_heads(y: Tensor, like: Tensor) -> Tensor:
    return y if like.ndim == 4 else F.reshape(F.permute_dims(y, SWAP_HEADS), (None, None, -1))


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Several heads of queries may share one of keys and values."""
    rows, own, *others = x.sizes
    if own == heads:
        return x
    repeated = F.broadcast_to(F.expand_dims(x, 2), (rows, own, heads // own, *others))
    return F.reshape(repeated, (rows, heads, *others))


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """A mask that is too short hides the remaining keys."""
    if (short := F.size(scores, -1) - F.size(mask, -1)) > 0:
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, short)]
        given = F.arange(F.size(scores, -1)) < F.size(mask, -1)
        scores, mask = F.where(given, scores, -math.inf), F.pad(mask, widths)
    return F.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask


def attention(node: Node, x: Tensor, *inputs: Value) -> list[Tensor]:
    tensors = [None if value is None else as_tensor(value) for value in node.operands()[1:]]
    tensors += [None] * (5 - len(tensors))
    k, v, mask, past_k, past_v, *lengths = tensors
    require(all(given is None for given in lengths), "with nonpad_kv_seqlen")
    node.choice("left_window_size", -1)
    node.choice("right_window_size", -1)
    node.choice("softmax_precision", *FLOAT_TYPES)  # which are all float32 here
    q = _split_heads(x, node.get("q_num_heads"))
    keys, values = (_split_heads(part, node.get("kv_num_heads")) for part in (k, v))  # type: ignore[arg-type]
    if past_k is not None:
        keys, values = F.concat([past_k, keys], 2), F.concat([past_v, values], 2)
    node.steps_along(keys, 2)
    heads, scale = q.shape[1], node.get("scale", F.size(q, -1) ** -0.5)
    stages = [(q * scale) @ _for_each_head(keys, heads).mT]
    cap = node.get("softcap", 0)
    stages.append(scores := F.tanh(stages[0] / cap) * cap if cap > 0 else stages[0])
    # Without a cap, what the masks do to zeros is a bias for the fused operation.
    is_fused = mask is not None and not (cap > 0 or node.is_read(3))
    is_fused = is_fused and None not in (*q.shape[1::2], *values.shape[1::2], keys.shape[3])
    if is_fused:
        scores = F.broadcast_to(0.0, scores.sizes[2:])
    if node.get("is_causal"):
        earlier = 0 if past_k is None else F.size(past_k, 2)
        places = F.arange(earlier, earlier + F.size(q, 2))[:, None]
        scores = _masked(scores, F.arange(F.size(keys, 2)) <= places)
    stage = node.choice("qk_matmul_output_mode", 0, 1, 2, 3)
    if is_fused and mask is not None:
        operands = (F.permute_dims(part, SWAP_HEADS) for part in (q, keys, values))
        y = F.attention(*operands, scale=scale, bias=_masked(scores, mask))
        return [_joined_heads(F.permute_dims(y, SWAP_HEADS), x), keys, values]
    if mask is not None:
        stages.append(scores := _masked(scores, mask))
        sees_any = F.max(scores, -1, keepdims=True) > -math.inf
        stages.append(F.where(sees_any, F.softmax(F.where(sees_any, scores, 0)), 0))
    else:
        stages += [scores, F.softmax(scores)]
    y = _joined_heads(stages[-1] @ _for_each_head(values, heads), x)
    return [y, keys, values, stages[stage]]


def rotary(node: Node, x: Tensor, cos: Value, sin: Value, places: Value = None) -> Tensor:
    y = _split_heads(x, node.get("num_heads"))
    half = (node.get("rotary_embedding_dim") or y.shape[-1]) // 2
    if places is not None:
        cos, sin = (node.do("take", table, places, 0) for table in (cos, sin))
    cos, sin = (as_tensor(table)[:, None, :, :half] for table in (cos, sin))
    is_paired = node.get("interleaved")
    a = y[..., : 2 * half : 2] if is_paired else y[..., :half]
    b = y[..., 1 : 2 * half : 2] if is_paired else y[..., half : 2 * half]
    parts = [a * cos - b * sin, a * sin + b * cos]
    if is_paired:
        parts = [F.reshape(F.stack(parts, -1), (None, None, None, 2 * half))]
    return _joined_heads(F.concat([*parts, y[..., 2 * half :]], -1), x)


OPERATORS: dict[str, Callable[..., Any]] = {"Attention": attention, "RotaryEmbedding": rotary}
