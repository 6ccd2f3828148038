"""Operators that add values at indices."""

from typing import Any

import numpy as np

from ... import functional as F
from ..._graph.tensor import Tensor
from ..._lowering.values import are_same, call_behind, require
from ..calls import Call, Refused, axis_of, rule
from ..tensors import constant_of
from .elementwise import scaled

BAG_MODES = ("sum", "mean", "max")


@rule("index_add")
def index_add(
    call: Call, x: Tensor, dim: int, indices: Tensor, values: Tensor, alpha: Any
) -> Tensor:
    require(x.ndim, "of a tensor without axes")
    return F.scatter_add(x, F.reshape(indices, (-1,)), scaled(values, alpha), axis_of(dim, x))


@rule("scatter_add")
def scatter_add(call: Call, x: Tensor, dim: int, indices: Tensor, values: Tensor) -> Tensor:
    require(x.ndim and indices.ndim, "of a tensor without axes")
    axis = axis_of(dim, x)
    others = [(*t.sizes[:axis], *t.sizes[axis + 1 :]) for t in (x, indices)]
    require(are_same(*others), "into a part of the other axes")
    if not are_same(values.sizes, indices.sizes):
        values = values[tuple(slice(size) for size in indices.sizes)]
    return F.scatter_add(x, indices, values, axis)


@rule("embedding_bag", "embedding_bag.padding_idx")
def embedding_bag(
    call: Call,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: int | None = None,
) -> list[Any]:
    require(not by_frequency, "with scale_grad_by_freq")
    require(not sparse, "with sparse gradients")
    require(not has_end, "with include_last_offset")
    settings = {"mode": BAG_MODES[mode], "padding_idx": padding}
    if (rows := _bags_of_one_length(ids, offsets)) is not None:
        weights = None if weights is None else F.reshape(weights, rows.sizes)
        y = F.embedding_bag(table, rows, weights=weights, **settings)
    else:
        y = F.embedding_bag(table, ids, offsets, weights=weights, **settings)
    return [call.shaped(y), *[Refused("giving its bookkeeping")] * 3]


def _bags_of_one_length(ids: Tensor, offsets: Tensor) -> Tensor | None:
    """PyTorch flattens a matrix of ids, and counts offsets for it. This returns that matrix."""
    flattened = call_behind(ids, "reshape")
    if not flattened or (rows := flattened["x"]).ndim != 2 or rows.shape[1] is None:
        return None
    if not are_same(offsets.sizes, rows.sizes[:1]):
        return None
    if (values := constant_of(offsets)) is not None:
        starts = np.arange(offsets.shape[0] or 0) * rows.shape[1]
        return rows if np.array_equal(values, starts) else None
    counted = call_behind((call_behind(offsets, "reshape") or {"x": offsets})["x"], "arange") or {}
    return rows if (counted.get("start"), counted.get("step")) == (0, rows.shape[1]) else None
