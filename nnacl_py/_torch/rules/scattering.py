"""Operators that put or add values at indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import functional as F
from ..._graph.sizes import Dim, volume
from ..._graph.tensor import BOOL, FLOAT, Tensor
from ..._lowering.values import are_same, call_behind, expanded, part, require
from ..calls import Call, Refused, axis_of, rule
from ..tensors import constant_of
from .elementwise import as_type, scaled
from .indexing import AdvancedIndex, cut, leading_part, with_an_axis

BAG_MODES = ("sum", "mean", "max")


@rule("index_add")
def index_add(
    call: Call, x: Tensor, dim: int, indices: Tensor, values: Tensor, alpha: Any
) -> Tensor:
    indices, values = F.reshape(indices, (-1,)), scaled(values, alpha)
    return call.shaped(F.scatter_add(with_an_axis(x), indices, values, axis_of(dim, x)))


@rule("index_copy", "index_fill.int_Scalar", "index_fill.int_Tensor")
def index_copy(call: Call, x: Tensor, dim: int, indices: Tensor, values: Any) -> Tensor:
    indices, axis = F.reshape(indices, (-1,)), axis_of(dim, x)
    x, values = with_an_axis(x), as_type(values, x.dtype)
    if call.name == "index_copy":
        return call.shaped(F.scatter(x, indices, values, axis))
    # By a mask, so that a place which is named twice gives the value its gradient once.
    line = F.broadcast_to(False, (x.sizes[axis], *[1] * (x.ndim - 1 - axis)))
    return call.shaped(F.where(F.scatter(line, indices, True), values, x))


def _scattered(function: Any, x: Tensor, dim: int, indices: Tensor, values: Any) -> Tensor:
    """PyTorch's indices may cover only the start of x's other axes, and of the values."""
    x, indices, axis = with_an_axis(x), with_an_axis(indices), axis_of(dim, x)
    if (values := as_type(values, x.dtype)).ndim:
        values = cut(values, leading_part(values, indices))
    covered = cut(x, key := leading_part(x, indices, axis))
    y = function(covered, indices, values, axis)
    return y if covered is x else F.assign(x, key, y)


@rule("scatter_add", "scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(call: Call, x: Tensor, dim: int, indices: Tensor, values: Any, how: Any = None) -> Any:
    require(how in (None, "add"), f"with reduce={how!r}")
    function = F.scatter_add if how or call.name == "scatter_add" else F.scatter
    return call.shaped(_scattered(function, x, dim, indices, values))


@rule("scatter_reduce.two")
def scatter_reduce(
    call: Call, x: Tensor, dim: int, indices: Tensor, values: Tensor, how: str, counts_x: bool
) -> Tensor:
    require(how == "sum" or (how == "mean" and x.dtype == FLOAT), f"with reduce={how!r}")
    counts = _scattered(F.scatter_add, F.broadcast_to(float(counts_x), x.sizes), dim, indices, 1)
    start = x if counts_x else F.where(call.shaped(counts) > 0, as_type(0, x.dtype), x)
    sums = _scattered(F.scatter_add, start, dim, indices, values)
    return call.shaped(sums if how == "sum" else sums / F.maximum(counts, 1))


@rule("index_put", "_unsafe_index_put")
def index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool
) -> Tensor:
    *skipped, mask = indices
    values = as_type(values, x.dtype)
    if mask is not None and mask.dtype == BOOL and all(index is None for index in skipped):
        after = x.ndim - len(skipped) - mask.ndim
        # With the same values for each true place, their number need not be known.
        if all(size == 1 for size in values.sizes[: max(values.ndim - after, 0)]):
            mask = F.reshape(mask, (*mask.sizes, *[1] * after))
            values = F.reshape(values, values.sizes[max(values.ndim - after, 0) :])
            return F.where(mask, x + values if adds else values, x)
    found = AdvancedIndex(x, indices)
    before, behind = found.joined.sizes[: found.axis], found.joined.sizes[found.axis + 1 :]
    sizes = (*before, *found.places.sizes, *behind)
    values = expanded(F.reshape(values, values.sizes[max(values.ndim - len(sizes), 0) :]), sizes)
    values = F.reshape(values, (*before, count := volume(found.places.sizes), *behind))
    function = F.scatter_add if adds else F.scatter
    return found.parted(
        function(found.joined, F.reshape(found.places, [count]), values, found.axis)
    )


@rule("slice_scatter")
def slice_scatter(
    call: Call, x: Tensor, values: Tensor, dim: int, start: Dim, stop: Dim, step: int
) -> Tensor:
    return F.assign(x, part(axis_of(dim, x), start, stop, step), as_type(values, x.dtype))


@rule("select_scatter")
def select_scatter(call: Call, x: Tensor, values: Tensor, dim: int, index: Dim) -> Tensor:
    return F.assign(x, (*[slice(None)] * axis_of(dim, x), index), as_type(values, x.dtype))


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
    settings: dict[str, Any] = {"mode": BAG_MODES[mode], "padding_idx": padding}
    if (rows := _bags_of_one_length(ids, offsets)) is not None:
        weights = None if weights is None else F.reshape(weights, rows.sizes)
        y = F.embedding_bag(table, rows, weights=weights, **settings)
    else:
        y = F.embedding_bag(table, ids, offsets, weights=weights, **settings)
    # A last offset starts one more bag, of the ids that PyTorch leaves out.
    return [call.shaped(y[:-1] if has_end else y), *[Refused("giving its bookkeeping")] * 3]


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
