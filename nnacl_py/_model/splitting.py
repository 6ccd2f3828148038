"""Cuts a model in two: a frozen backbone, whose features for a row never change, and a head."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._base.structure import Structure
from .._compiler.logits import ending_of
from .._graph.composite import Composite, Site, replayed
from .._graph.graph import Graph
from .._graph.node import Node, placed
from .._graph.sizes import Substitution, is_fixed
from .._graph.tensor import Tensor
from ..layers._bare import CompiledLayer
from .model import Model
from .network import _keeps_rows_apart, has_rows


class Halves(NamedTuple):
    """They share the whole model's layers, names, lock and random state."""

    backbone: Model
    head: Model


class _Moved(Composite):
    """A call that keeps the random numbers of its place in the whole model."""

    call: Composite
    places: int

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.call.expanded(site._replace(position=site.position + self.places), inputs)

    def with_sizes(self, substitution: Substitution) -> Composite:
        return _Moved(self.call.with_sizes(substitution), self.places)

    def mixes_rows(self, node: Node) -> bool:
        return self.call.mixes_rows(node)


def _weights_read_by(node: Node) -> int:
    layer = getattr(node.op, "layer", None)
    return sum(math.prod(p.shape) for p in layer._parameters.values()) if layer else 0


def _is_trained(node: Node) -> bool:
    return _weights_read_by(node) > 0 and bool(node.op.layer.trainable)


def _is_random(operation: Node) -> bool:
    """Random numbers come from a site. Attention holds one even where it drops nothing."""
    settings = vars(operation.op)
    return settings.get("dropout") != 0 and any(isinstance(v, Site) for v in settings.values())


def _may_vary(node: Node, model: Model) -> bool:
    """Whether it is random, or depends on the rest of the batch, or runs Python."""
    if hasattr(node.op, "layer") and not isinstance(node.op.layer, CompiledLayer):
        return True
    result = node.op.expanded(Site(True, model._counter, 0), node.inputs)
    operations = Graph([result], list(node.inputs.values())).nodes
    return any(map(_is_random, operations)) or not _keeps_rows_apart(node)


def _part(model: Model, graph: Graph, names: Sequence[str], *structures: Structure) -> Model:
    part = copy.copy(model)
    part._network = copy.copy(model._network)
    part._network.graph, part._network.node_names = graph, list(names)
    part._structures, part._counter = (structures[0], structures[1]), model._counter
    part._start_afresh()
    part._lock = model._lock
    return part


def halves(model: Model) -> Halves | None:
    """None unless the backbone has more weights than it gives values for a row."""
    whole, names = model._network.graph, model._network.node_names
    if all(model._network.trainable_flags()):
        return None
    steady = set(whole.inputs)
    for node in whole.nodes:
        follows = steady.issuperset(node.inputs.values())
        if follows and not _is_trained(node) and not _may_vary(node, model):
            steady.add(node.result)
    cut = [
        tensor
        for tensor, readers in whole.readers.items()
        if tensor in steady and has_rows(tensor)
        if any(reader is None or reader.result not in steady for reader in readers)
    ]
    if not cut or not all(is_fixed(tensor._sizes[1:]) for tensor in cut):
        return None
    if any(map(ending_of, cut)) and any(map(ending_of, whole.outputs)):
        return None  # a loss may need the logits behind those features
    front, back = Graph(cut, whole.inputs), Graph(whole.outputs, cut)
    if sum(map(_weights_read_by, front.nodes)) <= values_per_row(cut):
        return None
    places = {node: place for place, node in enumerate(whole.nodes)}

    def call(index: int, op: Composite, operands: dict[str, Tensor]) -> Tensor:
        node = back.nodes[index]
        with placed(node.scope):
            return _Moved(op, places[node] - index)(**operands)

    features = [Tensor._of(tensor._type) for tensor in cut]
    try:
        head = Graph(replayed(back, features, call), features)
    except ValueError:  # it needs the size of an input's free axis
        return None
    front_names, back_names = ([names[places[n]] for n in g.nodes] for g in (front, back))
    (inputs, outputs), listed = model._structures, Structure.of(cut)
    return Halves(
        _part(model, front, front_names, inputs, listed),
        _part(model, head, back_names, listed, outputs),
    )


def values_per_row(tensors: Sequence[Tensor]) -> int:
    return sum(math.prod(tensor.shape[1:]) for tensor in tensors)
