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
from .._network.network import has_rows, keeps_rows_apart
from .._network.running import Runner
from ..layers._bare import CompiledLayer
from ..layers._base import parameters_of
from .model import Model, network_of, runner_of, with_runner


class Halves(NamedTuple):
    """Holds two models that share the whole one's layers, names, lock and random state."""

    backbone: Model
    head: Model


class _Moved(Composite):
    """Is a call that keeps the random numbers of its place in the whole model."""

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
    return sum(math.prod(p.shape) for p in parameters_of(layer).values()) if layer else 0


def _is_trained(node: Node) -> bool:
    return _weights_read_by(node) > 0 and bool(node.op.layer.trainable)


def _is_random(operation: Node) -> bool:
    """Random numbers come from a site. Attention holds one even where it drops nothing."""
    settings = vars(operation.op)
    return settings.get("dropout") != 0 and any(isinstance(v, Site) for v in settings.values())


def _may_vary(node: Node, model: Model) -> bool:
    """Tells whether it is random, or depends on the mode or the other rows, or runs Python."""
    if getattr(node.op, "name", "") == "in_training":
        return True
    if hasattr(node.op, "layer") and not isinstance(node.op.layer, CompiledLayer):
        return True
    result = node.op.expanded(Site(True, runner_of(model).counter, 0), node.inputs)
    operations = Graph([result], list(node.inputs.values())).nodes
    return any(map(_is_random, operations)) or not keeps_rows_apart(node)


def _part(model: Model, graph: Graph, names: Sequence[str], *structures: Structure) -> Model:
    whole = runner_of(model)
    network = copy.copy(whole.network)
    network.graph, network.node_names = graph, list(names)
    ends = structures[0], structures[1]
    return with_runner(model, Runner(network, ends, whole.counter, whole.lock))


def halves(model: Model) -> Halves | None:
    """Cuts a model in two, if the backbone has more weights than it gives values for a row."""
    whole, names = network_of(model).graph, network_of(model).node_names
    if all(network_of(model).trainable_flags()):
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
    if not cut or not all(is_fixed(tensor.sizes[1:]) for tensor in cut):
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

    features = [Tensor.of(tensor.type) for tensor in cut]
    try:
        head = Graph(replayed(back, features, call), features)
    except ValueError:  # it needs the size of an input's free axis
        return None
    front_names, back_names = ([names[places[n]] for n in g.nodes] for g in (front, back))
    (inputs, outputs), listed = runner_of(model).structures, Structure.of(cut)
    return Halves(
        _part(model, front, front_names, inputs, listed),
        _part(model, head, back_names, listed, outputs),
    )


def values_per_row(tensors: Sequence[Tensor]) -> int:
    return sum(math.prod(tensor.shape[1:]) for tensor in tensors)
