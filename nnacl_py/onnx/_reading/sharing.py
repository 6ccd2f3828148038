"""Keeps a weight that several nodes read one weight.

A layer owns its weights, so nodes that would make the same layer call one. Where nodes need a
weight in different ways, the graph is built again with that weight *loose*: it then belongs to no
layer, and its readers are spelt out in functions.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ...layers._builtin import BuiltinLayer

Roots = tuple[str, ...]  # the initializers that a value is made of
AS_TENSOR = "as a tensor"  # the owner of a weight that functions read
_UNLIKE = "beside other weights"  # that of one which calls of the same layer do not agree on


class Source(NamedTuple):
    """One of a layer's arrays, in its layout."""

    array: Array
    roots: Roots


class _Made(NamedTuple):
    layer: BuiltinLayer
    sources: Mapping[str, Source]


def _are_same(a: Source | None, b: Source | None) -> bool:
    if a is None or b is None:
        return a is b
    return a.roots == b.roots and np.array_equal(a.array, b.array, equal_nan=True)


class Sharing:
    """``lent`` has the loose weights that stay in a layer, as functions cannot replace it."""

    def __init__(self) -> None:
        self.loose: set[str] = set()
        self.lent: dict[str, tuple[BuiltinLayer, str]] = {}
        self._layers: dict[Hashable, _Made] = {}
        self._owners: dict[str, set[Hashable]] = defaultdict(set)
        self._lenders: dict[str, tuple[BuiltinLayer, str]] = {}

    def claim(self, roots: Iterable[str], owner: Hashable) -> None:
        for root in roots:
            self._owners[root].add(owner)

    def layer_with(self, layer: BuiltinLayer, sources: Mapping[str, Source]) -> BuiltinLayer:
        """Returns an earlier layer of these settings and this first weight, or else this one."""
        settings = {key: value for key, value in layer.get_config().items() if key != "use_bias"}
        kind = type(layer).__name__, repr(settings), next(iter(sources.values())).roots
        first = self._layers.setdefault(kind, _Made(layer, sources))
        for source in sources.values():
            self.claim(source.roots, kind)
        for key in () if first.layer is layer else {*sources, *first.sources}:
            if not _are_same(*(pair := (sources.get(key), first.sources.get(key)))):
                self.claim((root for source in pair if source for root in source.roots), _UNLIKE)
        return first.layer

    def offer(self, root: str, layer: BuiltinLayer, key: str) -> None:
        """Notes that this parameter has the initializer's values, in the same order."""
        self._lenders[root] = layer, key

    def settle(self) -> bool:
        """Returns whether the graph just built has each weight once, and readies the next try."""
        contested = {root: owners for root, owners in self._owners.items() if len(owners) > 1}
        for root, owners in contested.items():
            if root in self._lenders and root not in self.lent and _UNLIKE not in owners:
                self.lent[root] = self._lenders[root]
            else:
                self.lent.pop(root, None)
            self.loose.add(root)
        lenders = {id(layer) for layer, _ in self.lent.values()}
        self._layers = {k: made for k, made in self._layers.items() if id(made.layer) in lenders}
        self._owners.clear()
        return not contested
