"""Rows of a table by their ids, singly or in bags."""

import math
from typing import Any

from .._base import checks
from .._graph.sizes import Dim, differ, is_fixed
from .._graph.tensor import FLOAT, Tensor
from .._operations.gathering import LookUp
from . import _reductions
from ._elementwise import astype, maximum, not_equal, where
from ._indexing import checked_indices
from ._operands import tensor
from ._ranking import top_k_indices
from ._recording import recorded
from ._scattering import scatter, scatter_add, take_along_axis
from ._shaping import arange, broadcast_to, concat, reshape

MODES = ("mean", "sum", "max")


def _padding_row(padding_idx: Any, table: Tensor) -> int | None:
    if padding_idx is None:
        return None
    if not is_fixed([size := table.sizes[0]]):
        raise ValueError("padding_idx needs a table with a fixed number of rows")
    return checks.integer("padding_idx", padding_idx, -size, size - 1) % int(size)


@recorded
def embedding(table: Any, ids: Any, *, padding_idx: int | None = None) -> Tensor:
    """Gives each id its row of the table. The row ``padding_idx`` gets no gradient from that.

    An id that is out of range, or negative, is an error when the model runs.
    """
    if (table := tensor(table, FLOAT, "table")).ndim != 2:
        raise ValueError(f"table must have two axes, not the shape {table.sizes}")
    ids = checked_indices(ids, table.sizes[0], "ids")
    return LookUp(0, _padding_row(padding_idx, table))(x=table, indices=ids)


def _below(limit: Dim, numbers: Tensor) -> Tensor:
    """Gives the same numbers by way of a lookup, which refuses negative ones and the limit."""
    return LookUp(0, None)(x=arange(limit), indices=numbers)


def _bags_of(offsets: Any, count: Dim) -> tuple[Tensor, Dim]:
    """Gives the bag of each of ``count`` ids, and the number of bags."""
    if (offsets := checked_indices(offsets, count + 1, "offsets")).ndim != 1:
        raise ValueError(f"offsets must be a vector, not of the shape {offsets.sizes}")
    lengths = _below(count + 1, concat([offsets, reshape(count, 1)])[1:] - offsets)
    ends = _reductions.cumulative_sum(lengths) + _below(1, offsets[:1])
    bags = _reductions.cumulative_sum(scatter_add(broadcast_to(0, [count + 1]), ends, 1))[:count]
    return bags, offsets.sizes[0]


def _maxima(rows: Tensor, bags: Tensor, bag_count: Dim) -> Tensor:
    """Sorts each column, so that the last place to be written for a bag is its first maximum's."""
    count, width = rows.sizes
    rising = top_k_indices(rows, count, 0)[::-1]
    owners = take_along_axis(bags[:, None], rising, 0)
    places = scatter(broadcast_to(count, (bag_count, width)), owners, rising)
    return take_along_axis(concat([rows, broadcast_to(0.0, (1, width))], 0), places, 0)


@recorded
def embedding_bag(
    table: Any,
    ids: Any,
    offsets: Any = None,
    *,
    mode: str = "mean",
    weights: Any = None,
    padding_idx: int | None = None,
) -> Tensor:
    """Gives the mean, sum or maximum of each bag's rows of the table. An empty bag gives zeros.

    Parameters
    ----------
    table : ``(vocabulary, width)``.
    ids : ``(bags, length)``, or with ``offsets`` a vector of all the bags' ids.
    offsets : where each bag starts. They rise from 0, or the model raises when it runs.
    mode : ``"mean"``, ``"sum"`` or ``"max"``.
    weights : a factor for each id, with ``"sum"``.
    padding_idx : an id that does not count.
    """
    table, ids = tensor(table, FLOAT, "table"), tensor(ids, name="ids")
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be 'mean', 'sum' or 'max', not {mode!r}")
    if ids.ndim != (2 if offsets is None else 1):
        raise ValueError(f"ids must be (bags, length), or a vector with offsets, not {ids.sizes}")
    rows = embedding(table, ids)
    if weights is not None:
        weights = tensor(weights, FLOAT, "weights")
        if mode != "sum" or differ(weights.sizes, ids.sizes):
            raise ValueError(f"weights need mode='sum' and the shape of ids, {ids.sizes}")
        rows = rows * weights[..., None]
    counts = not_equal(ids, -1 if padding_idx is None else _padding_row(padding_idx, table))
    counts = counts[..., None]
    if padding_idx is not None:
        rows = where(counts, rows, -math.inf if mode == "max" else 0)
    bags, bag_count = (None, 0) if offsets is None else _bags_of(offsets, ids.sizes[0])

    def added(x: Tensor) -> Tensor:
        if bags is None:
            return _reductions.sum(x, 1)
        return scatter_add(broadcast_to(0.0, (bag_count, x.sizes[1])), bags, x)

    members = added(astype(counts, FLOAT))
    if mode == "max":
        maxima = _reductions.max(rows, 1) if bags is None else _maxima(rows, bags, bag_count)
        return where(members > 0, maxima, 0)
    return added(rows) if mode == "sum" else added(rows) / maximum(members, 1)
