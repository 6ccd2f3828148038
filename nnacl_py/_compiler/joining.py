"""Lays the gradients of a tensor's slices side by side, where they would be padded and added.

A whole sum is rewritten at once: pair by pair, n slices would take n rounds over the graph.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._graph.graph import Graph, Rule, Substitutes
from .._graph.node import Node, placed
from .._graph.sizes import is_fixed
from .._graph.tensor import Tensor, Type
from .._operations.activation import NO_CLAMP
from .._operations.elementwise import Binary
from .._operations.shaping import Embed, Fill, Range, concat, is_same_shape, whole_but


class _Band(NamedTuple):
    """Describes a term that is zeros but for a fixed stretch of one axis."""

    axis: int
    start: int
    end: int
    term: Tensor


def _band(term: Tensor, graph: Graph) -> _Band | None:
    node = term.node
    if node is None or not isinstance(node.op, Embed) or not graph.is_read_once(term):
        return None
    parts = enumerate(zip(node.op.ranges, term.sizes))
    cut = [(axis, r) for axis, (r, size) in parts if not is_same_shape(r, Range(0, size))]
    if len(cut) != 1 or not is_fixed(cut[0][1]):
        return None
    axis, (start, length, step) = cut[0]
    return _Band(axis, start, start + length, term) if step == 1 else None


def _is_plain_sum(node: Node | None) -> bool:
    if node is None or not isinstance(node.op, Binary):
        return False
    is_whole = all(is_same_shape(x.sizes, node["y"].sizes) for x in node.inputs.values())
    return is_whole and node.op.kind == "add" and node.op.clamp == NO_CLAMP


def _is_partial_sum(tensor: Tensor, graph: Graph) -> bool:
    reader = graph.readers[tensor][0]
    return graph.is_read_once(tensor) and _is_plain_sum(tensor.node) and _is_plain_sum(reader)


def _lanes(bands: Sequence[_Band]) -> Iterator[list[_Band]]:
    """Deals bands into the fewest lists within which all have one axis and none overlap."""
    ordered = sorted(bands, key=lambda band: band[:3])
    for _, alike in itertools.groupby(ordered, key=lambda band: band.axis):
        lanes = list[tuple[int, int, list[_Band]]]()  # a heap, by where each ends
        for number, band in enumerate(alike):
            lane = heapq.heappop(lanes)[2] if lanes and lanes[0][0] <= band.start else []
            lane.append(band)
            heapq.heappush(lanes, (band.end, number, lane))
        yield from (lane for _, _, lane in lanes)


def _joined(lane: Sequence[_Band]) -> Tensor:
    axis, start, _, term = lane[0]
    parts, sizes = [term.node["x"]], term.sizes
    for before, band in itertools.pairwise(lane):
        if gap := band.start - before.end:
            parts.append(Fill(Type((*sizes[:axis], gap, *sizes[axis + 1 :]), term.dtype))())
        parts.append(band.term.node["x"])
    joined, stretch = concat(parts, axis), Range(start, lane[-1].end - start)
    if is_same_shape(stretch, Range(0, sizes[axis])):
        return joined
    return Embed(whole_but(sizes, axis, stretch), sizes)(x=joined)


def _join_terms(node: Node, graph: Graph) -> Substitutes | None:
    """Puts each lane in the place of its latest band. The other terms are added as before."""
    if not _is_plain_sum(node) or _is_partial_sum(node["y"], graph):
        return None
    sums, bands = [node], []
    for partial in sums:  # which grows meanwhile
        for term in partial.inputs.values():
            if _is_partial_sum(term, graph):
                sums.append(term.node)
            elif band := _band(term, graph):
                bands.append(band)
    substitutes, gone = dict[Tensor, Tensor](), set[Tensor]()
    for lane in _lanes(bands):
        *earlier, latest = sorted((band.term for band in lane), key=lambda term: term.node.order)
        if earlier:
            gone.update(earlier)
            with placed(latest.node.scope, latest.node.order[0]):
                substitutes[latest] = _joined(lane)
    for partial in reversed(sums):
        left = [term for term in partial.inputs.values() if term not in gone]
        if not left:
            gone.add(partial["y"])
        elif len(left) == 1:
            substitutes[partial["y"]] = left[0]
    return substitutes


RULES: dict[type, list[Rule]] = {Binary: [_join_terms]}
