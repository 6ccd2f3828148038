"""Proves that a model's logits at one position need only the tokens there, and attention's cache.

The proof runs backwards over the operations on one whole row. From a *view* of a result, which says
what positions are wanted along each axis, a rule gives the views of the inputs. It holds if the ids
are only ever wanted at the new tokens. Whatever has no rule ends it.
"""

from collections.abc import Callable, Mapping
from typing import Literal

from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.sizes import Dim, Size, is_fixed, volume
from .._graph.tensor import Stored, Tensor
from .._operations.activation import Activate
from .._operations.attention import Attend, Rotate
from .._operations.elementwise import Binary, Compare, Convert, Extreme, Select
from .._operations.gathering import LookUp, Take
from .._operations.product import Product
from .._operations.rows import LayerNormalize, LogSoftmax, Softmax
from .._operations.shaping import (
    Concat,
    ContiguousSlice,
    Embed,
    Fill,
    Permute,
    Reinterpret,
    Reshape,
    Slice,
    is_same_shape,
)
from .._operations.summing import Broadcast, Reduce

# The tokens that are being read; each sequence's last of those; or all that the cache has room for.
Positions = Literal["new", "last", "keys"]
View = tuple[Positions | None, ...]  # None is the whole axis
Views = dict[str, View]  # of a node's inputs; those that are left out are wanted whole


class NotProven(Exception):
    """The model may need earlier or later tokens in a way that the cache does not keep."""


def _require(condition: object) -> None:
    if not condition:
        raise NotProven


def whole(x: Tensor) -> View:
    return (None,) * x.ndim


def at_new_tokens(view: View) -> View:
    return tuple("new" if kind == "last" else kind for kind in view)


def _value_by_value(node: Node, view: View) -> Views:
    def broadcast(x: Tensor) -> View:
        own = zip(view[len(view) - x.ndim :], x.sizes)
        return tuple(None if is_same_shape((size,), (1,)) else kind for kind, size in own)

    return {name: broadcast(x) for name, x in node.inputs.items()}


def _along_last_axis(node: Node, view: View) -> Views:
    _require(not view[-1])
    return {"x": view}


def _product(node: Node, view: View) -> Views:
    _require(not view[-1] and node["b"].ndim == 2)
    return {"a": view}


def _reduce(node: Node, view: View) -> Views:
    return {"x": view}  # a reduced axis has size 1, so it is never one of positions


def _concat(node: Node, view: View) -> Views:
    _require(not view[node.op.axis])
    return dict.fromkeys(node.inputs, view)


def _permute(node: Node, view: View) -> Views:
    return {"x": tuple(view[node.op.axes.index(axis)] for axis in range(len(view)))}


def _reshape(node: Node, view: View) -> Views:
    old, new, found = node["x"].sizes, node["y"].sizes, list(whole(node["x"]))
    for axis, kind in enumerate(view):
        if kind:
            place = (volume(new[:axis]), new[axis])
            same = [i for i, size in enumerate(old) if (volume(old[:i]), size) == place]
            _require(same)
            found[same[0]] = kind
    return {"x": tuple(found)}


def _ranges(node: Node, view: View) -> Views:
    for kind, part in zip(view, node.op.ranges):
        _require(is_same_shape((part.start, part.step), (0, 1)) if kind else is_fixed(part))
    return {"x": view}


def _embed(node: Node, view: View) -> Views:
    _require(all(r.length == n for kind, r, n in zip(view, node.op.ranges, node.op.sizes) if kind))
    return _ranges(node, view)


def _take(node: Node, view: View) -> Views:
    start, end = node.op.axis, node.op.axis + node["indices"].ndim
    return {"indices": view[start:end], "x": (*view[:start], None, *view[end:])}


def _fill(node: Node, view: View) -> Views:
    _require(is_fixed((node.op.start, node.op.step)) and (len(view) == 1 or node.op.step == 0))
    return {}


def _require_one_sequence(node: Node, view: View) -> None:
    _require(node.result.sizes[0] == 1 and view[1] and not any(view[2:]))


def _rotate(node: Node, view: View) -> Views:
    _require_one_sequence(node, view)
    frequencies = node.inputs.get("frequencies")
    _require(frequencies is None or isinstance(frequencies, Stored))
    return {"x": view}


def _attend(node: Node, view: View) -> Views:
    _require_one_sequence(node, view)
    _require(node.op.causal and view[1] != "keys")
    new = at_new_tokens(view)
    return {"q": view, "k": new, "v": new, "mask": new[:2], "bias": (None, None, view[1], "keys")}


RULES: dict[type, Callable[[Node, View], Views]] = {
    **dict.fromkeys((Activate, Binary, Broadcast, Compare, Convert), _value_by_value),
    **dict.fromkeys((Extreme, Reinterpret, Select), _value_by_value),
    **dict.fromkeys((LayerNormalize, LogSoftmax, Softmax), _along_last_axis),
    **dict.fromkeys((ContiguousSlice, Slice), _ranges),
    **dict.fromkeys((LookUp, Take), _take),
    **{Attend: _attend, Concat: _concat, Embed: _embed, Fill: _fill, Permute: _permute},
    **{Product: _product, Reduce: _reduce, Reshape: _reshape, Rotate: _rotate},
}


def _has_size(setting: object) -> bool:
    if isinstance(setting, tuple):
        return any(map(_has_size, setting))
    return isinstance(setting, Size)


class Proof:
    """Says which views of which tensors give the logits at each sequence's last token.

    ``given`` has the model's inputs, each one row of ``length``, with its value throughout, or None
    for the ids. ``varying`` has all that follows from them or from that length. ``steps`` has, in
    order, each node with a view of its result and the views of its inputs; or with None, to pick
    from the view of all new tokens.
    """

    def __init__(self, logits: Tensor, given: Mapping[Tensor, int | None], length: Dim) -> None:
        self.logits, self.given, self.varying, self._length = logits, given, set(given), length
        nodes = Graph([logits]).nodes
        for node in nodes:
            has_size = _has_size((*vars(node.op).values(), *node.types.values()))
            if has_size or not self.varying.isdisjoint(node.inputs.values()):
                self.varying.update(node.outputs.values())

        self.wanted: dict[Tensor, dict[View, None]] = {}  # ordered, so that plans repeat
        self.steps: list[tuple[Node, View, Views | None]] = []
        self._want(logits, (None, "last", None))
        for node in reversed(nodes):
            views = self.wanted.get(node.result, {})
            for view in sorted(views, key=lambda view: "last" not in view):
                is_picked = "last" in view and at_new_tokens(view) in views
                self.steps.append((node, view, None if is_picked else self._follow(node, view)))
        self.steps.reverse()
        for x, value in given.items():
            for _, kind in self.wanted.get(x, ()):
                _require(kind and (kind != "keys" or value is not None))

    def _want(self, x: Tensor, view: View) -> None:
        if x in self.varying:
            _require(x.node is None or x is x.node.result)
            for kind, size in zip(view, x.sizes):
                _require(size == self._length if kind else is_fixed((size,)))
            self.wanted.setdefault(x, {})[view] = None

    def _follow(self, node: Node, view: View) -> Views:
        _require(type(node.op) in RULES)
        found = RULES[type(node.op)](node, view)
        views = {name: found.get(name, whole(x)) for name, x in node.inputs.items()}
        for name, x in node.inputs.items():
            self._want(x, views[name])
        return views
