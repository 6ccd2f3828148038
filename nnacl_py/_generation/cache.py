"""The pass that turns the operations on a whole row into those on new tokens and a cache.

New tokens of any number of sequences lie end to end in one row. Each has its position, and its
place in the cache, which is ``slot * capacity + position``.
"""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .._compiler import compact_fusion, epilogues, transposes
from .._compiler.plan import Section
from .._graph.graph import Graph, Substitutes, outputs_of, rewritten
from .._graph.node import Node, placed
from .._graph.sizes import Size, Sizes, volume
from .._graph.tensor import INT, Stored, Tensor, Type
from .._operations.attention import Attend, Rotate
from .._operations.decoding import CachedAttend, FewRowsProduct, empty_cache
from .._operations.elementwise import add, astype, multiply
from .._operations.gathering import LookUp, Take
from .._operations.product import Product
from .._operations.shaping import Embed, Fill, Range, Reshape, Slice, constant, reshape, sliced
from .._operations.summing import Broadcast
from .._operations.widening import CompactProduct
from .causality import Positions, Proof, View, at_new_tokens

FEW_ROWS = 12  # with more, packing the weights pays


class Cache:
    """Holds each attention's keys and values, for ``slots`` sequences of ``capacity`` tokens."""

    def __init__(self, proof: Proof, slots: int, capacity: int, smaller: "Cache | None") -> None:
        self.capacity, self._turns = capacity, dict[bytes, Tensor]()
        self.kept: dict[Node, dict[str, Array]] = {}
        for node, _, views in proof.steps:
            if isinstance(node.op, Attend) and views:
                self.kept[node] = empty_cache(node, slots, capacity)
                for name, array in smaller.kept[node].items() if smaller else ():
                    self.kept[node][name][:, : array.shape[1]] = array

    def turns(self, rotation: Node) -> Tensor:
        """Returns the cosines and sines at every position, which layers share where they can."""
        half, given = rotation["x"].shape[-1] // 2, rotation.inputs.get("frequencies")
        if isinstance(given, Stored):
            steps = given.array.astype(np.float64)
        else:
            steps = rotation.op.theta ** (-np.arange(half) / half)
        if (key := steps.tobytes()) not in self._turns:
            angles = np.outer(np.arange(self.capacity), steps)
            self._turns[key] = constant(np.hstack([np.cos(angles), np.sin(angles)]))
        return self._turns[key]


class _Builder:
    """Makes the views that a proof lists."""

    def __init__(self, cache: Cache, tokens: Size, sequences: Size) -> None:
        sizes = (tokens, tokens, tokens, sequences, cache.capacity)
        self.inputs = [Tensor.of(Type((size,), INT)) for size in sizes]
        self._ids, positions, places, self._last, keys = self.inputs
        self._positions: dict[Positions, Tensor] = {
            "new": positions,
            "last": Take(0)(x=positions, indices=self._last),
            "keys": keys,
        }
        self._places = {"new": places, "last": Take(0)(x=places, indices=self._last)}
        self._cache, self.made = cache, dict[tuple[Tensor, View], Tensor]()

    def _sizes(self, x: Tensor, view: View) -> Sizes:
        return tuple(self._positions[k].sizes[0] if k else n for k, n in zip(view, x.sizes))

    def given(self, x: Tensor, view: View, value: int | None) -> Tensor:
        """Makes a view of the ids or, given its value throughout, of another input."""
        sizes = self._sizes(x, view)
        if value is not None:
            return Fill(Type(sizes, x.dtype), value)()
        ids = self._ids if view[1] == "new" else Take(0)(x=self._ids, indices=self._last)
        return reshape(ids, sizes)

    def view(self, x: Tensor, view: View) -> Tensor:
        """Returns one that was made, or picks the positions from a table that never changes."""
        if (x, view) not in self.made:
            picked = x
            for axis, kind in enumerate(view):
                if kind:
                    picked = LookUp(axis, None)(x=picked, indices=self._positions[kind])
            self.made[x, view] = picked
        return self.made[x, view]

    def last_of_new(self, x: Tensor, view: View) -> Tensor:
        return Take(view.index("last"))(x=self.made[x, at_new_tokens(view)], indices=self._last)

    def applied(self, node: Node, view: View, inputs: dict[str, Tensor]) -> Tensor:
        """Does what the node does, at the view's positions."""
        op, sizes = node.op, self._sizes(node.result, view)
        first: Positions = next((kind for kind in view if kind), "new")
        if isinstance(op, Attend):
            attend = CachedAttend(op.scale, op.window, self._cache.kept[node])
            return attend(**inputs, places=self._places["new"], query_places=self._places[first])
        if isinstance(op, Rotate):
            rotate = op.changed(length=self._cache.capacity)
            return rotate(
                x=inputs["x"], places=self._positions[first], turns=self._cache.turns(node)
            )
        if isinstance(op, Fill):
            if op.step == 0:
                return op.changed(type=Type(sizes, op.type.dtype))()
            steps = astype(self._positions[first], dtype := op.type.dtype)
            return add(multiply(steps, constant(op.step, dtype)), constant(op.start, dtype))
        if isinstance(op, (Slice, Embed)):
            ranges = tuple(Range(0, n) if k else r for k, n, r in zip(view, sizes, op.ranges))
            x = inputs["x"]
            return sliced(x, ranges) if isinstance(op, Slice) else Embed(ranges, sizes)(x=x)
        return (op.changed(sizes=sizes) if isinstance(op, (Reshape, Broadcast)) else op)(**inputs)


def _for_few_rows(node: Node, graph: Graph) -> Substitutes | None:
    op, (*rows, depth) = node.op, node["a"].sizes
    if volume(rows) > FEW_ROWS or depth == 0:
        return None
    if isinstance(op, Product):
        suits = op.a_axes is None and node["b"].ndim == 2
        few = FewRowsProduct(None, op.b_axes == (1, 0), op.clamp)
    else:  # its scales must belong to the result's columns
        scales, columns = op.parameter.scales, node["y"].shape[-1]
        by_column = (columns, 1) if op.transposed else (1, columns)
        suits = scales is None or (scales.shape == by_column and columns > 1)
        few = FewRowsProduct(op.parameter, op.transposed, op.clamp)
    return outputs_of(node, node.changed(few)) if suits else None


def with_cache(proof: Proof, cache: Cache, free: Sequence[Size]) -> dict[str, Section]:
    """Records the program for ``free``, the numbers of new tokens and of their sequences.

    It takes the tokens' ids, positions and places; where each sequence's last one is among them;
    and the cache's positions, cut off at the latest. It gives those last tokens' logits.
    """
    builder = _Builder(cache, *free)
    for x, value in proof.given.items():
        for view in proof.wanted.get(x, ()):
            builder.made[x, view] = builder.given(x, view, value)
    for node, view, views in proof.steps:
        with placed(node.scope):
            if views is None:
                made = builder.last_of_new(node.result, view)
            else:
                inputs = {name: builder.view(node[name], own) for name, own in views.items()}
                made = builder.applied(node, view, inputs)
        builder.made[node.result, view] = made
    graph = Graph([builder.view(proof.logits, (None, "last", None))])
    few_rows = {Product: [_for_few_rows], CompactProduct: [_for_few_rows]}
    for rules in (epilogues.ALL, transposes.RULES, compact_fusion.RULES, few_rows):
        graph = rewritten(graph, rules)
    return {"": Section(builder.inputs, graph.outputs)}
