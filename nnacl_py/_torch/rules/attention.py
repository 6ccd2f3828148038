"""``scaled_dot_product_attention``.

PyTorch has one mask for all purposes. Our kernel is faster if it is told which part of that is
padding and which is causality, so the mask is taken apart by the calls that made it.
"""

import math
from typing import Any

import numpy as np

from ... import functional as F
from ... import layers
from ..._graph.sizes import Sizes, is_fixed
from ..._graph.tensor import BOOL, Tensor
from ..._lowering.values import are_same, call_behind, expanded, permuted, require
from ..calls import Call, rule
from ..tensors import constant_of, is_filled_with, unexpanded

SWAP_HEADS = (0, 2, 1, 3)


def _narrowed(mask: Tensor) -> Tensor:
    """Undoes broadcasts, also behind reshapes that cancel."""
    source = mask
    while given := call_behind(source, "reshape"):
        if are_same((source := given["x"]).sizes, mask.sizes):
            return _narrowed(source)
    return unexpanded(mask)


def _as_booleans(bias: Tensor) -> Tensor | None:
    """Returns where a bias is 0, if it is known to be -inf everywhere else."""
    source = bias
    while given := call_behind(source, "reshape"):
        source = given["x"]
    if given := call_behind(source, "where"):
        for sign, (a, b) in enumerate([("x1", "x2"), ("x2", "x1")]):
            if is_filled_with(given[a], 0) and is_filled_with(given[b], -math.inf):
                seen = expanded(given["condition"], source.sizes)
                return F.reshape(~seen if sign else seen, bias.sizes)
    values = constant_of(bias)
    is_mask = values is not None and np.isin(values, (0, -math.inf)).all()
    return F.asarray(values == 0) if is_mask else None


def _conditions(mask: Tensor) -> list[Tensor]:
    """Returns masks that are all true just where this one is."""
    given = call_behind(mask := _narrowed(mask), "logical_and")
    if given and all(isinstance(x, Tensor) for x in given.values()):
        return [condition for x in given.values() for condition in _conditions(x)]
    return [mask]


def _is_causal(condition: Tensor, scores: Sizes) -> bool:
    if (values := constant_of(condition)) is None or not is_fixed(scores[2:]):
        return False
    return bool((values == np.tri(scores[2], scores[3])).all())


def _mask_settings(mask: Tensor, scores: Sizes) -> dict[str, Any]:
    mask = _narrowed(mask)
    if (seen := mask if mask.dtype == BOOL else _as_booleans(mask)) is None:
        return {"bias": mask}
    settings: dict[str, Any] = {}
    for condition in _conditions(seen):
        rows, *middle, keys = (1,) * (4 - condition.ndim) + condition.sizes
        if _is_causal(condition, scores):
            settings["causal"] = True
        elif are_same(middle, (1, 1)) and "mask" not in settings:
            if not is_filled_with(condition, True):
                settings["mask"] = expanded(F.reshape(condition, (rows, keys)), scores[::3])
        else:
            settings["bias"] = F.where(condition, settings.get("bias", 0.0), -math.inf)
    return settings


def _by_products(q: Tensor, k: Tensor, v: Tensor, mask: Any, rate: float, causal: bool) -> Tensor:
    """For the shapes that our kernel does not take. A query that sees no key gives zeros."""
    scores = q @ k.mT
    if causal:
        scores = F.where(F.arange(k.sizes[-2]) <= F.arange(q.sizes[-2])[:, None], scores, -math.inf)
    if mask is not None:
        scores = F.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    sees_any = F.max(scores, -1, keepdims=True) > -math.inf
    weights = F.where(sees_any, F.softmax(F.where(sees_any, scores, 0)), 0)
    return (layers.Dropout(rate)(weights) if rate else weights) @ v


@rule("scaled_dot_product_attention")
def attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    rate: float,
    causal: bool,
    scale: Any,
    shares_heads: bool,
) -> Tensor:
    if q.ndim == k.ndim == v.ndim == 3 and not shares_heads:  # as one head
        q, k, v = (x[:, None] for x in (q, k, v))
        mask = mask[:, None] if mask is not None and mask.ndim == 3 else mask
    fits = (
        q.ndim == k.ndim == v.ndim == 4
        and all(
            is_fixed(x.sizes[1::2]) and are_same(x.sizes[:1], call.sizes[:1]) for x in (q, k, v)
        )
        and k.sizes[1] == v.sizes[1] <= q.sizes[1]
        and is_fixed([scale])
    )
    if not fits:
        require(not shares_heads, "with enable_gqa, for these shapes")
        q = q * (q.sizes[-1] ** -0.5 if scale is None else scale)
        return call.shaped(_by_products(q, k, v, mask, rate, causal))
    settings = {"causal": bool(causal), "dropout": rate, "scale": scale}
    settings |= {} if mask is None else _mask_settings(mask, (*q.sizes[:3], k.sizes[2]))
    y = F.attention(*(permuted(x, SWAP_HEADS) for x in (q, k, v)), **settings)
    return call.shaped(permuted(y, SWAP_HEADS))
