"""A graph of calls, with its layers named and built."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .._base import checks
from .._base.arrays import Array
from .._compiler.inlining import inlined
from .._graph.composite import Composite, Site, replayed
from .._graph.graph import Graph
from .._graph.node import Node, current_scope, placed
from .._graph.sizes import BATCH, Substitution, follows_batch
from .._graph.tensor import Parameter, Tensor
from ..layers._bare import CompiledLayer
from ..layers._base import can_learn, parameters_of
from ..layers._building import build_layers, layers_of
from ..layers._inside import has_copied_weights, stored_arrays_of
from .layer_checks import (
    check_layers_are_kept,
    check_no_twins,
    check_runs_in_model,
    warn_of_channels_first,
)
from .naming import give_names, named_layers


def _check_closed(graph: Graph) -> None:
    given = set(graph.inputs)
    if len(given) < len(graph.inputs):
        raise ValueError("input has the same tensor twice")
    for tensor in graph.readers:
        if tensor.node is None and tensor not in given:
            raise ValueError(f"output depends on an Input other than input: {tensor!r}")
    sizes = Substitution()
    for tensor in graph.inputs:
        sizes.learn(tensor.sizes, tensor.sizes)
    for node in graph.nodes:
        node.op.with_sizes(sizes)
        sizes.learn(node.result.sizes, node.result.sizes)


class Network:
    """Holds a graph with its layers, named and built.

    ``layers`` has the inner ones too, and ``node_names`` one name for each node.
    """

    def __init__(self, graph: Graph, seed: int) -> None:
        _check_closed(graph)
        self.graph = graph
        self.layers, self.outer_names = named_layers(graph)
        for layer in self.layers.values():
            check_runs_in_model(layer)
        build_layers(graph, lambda position: [seed, position])
        keys = Counter(
            f"{n}.{key}" for n, layer in self.layers.items() for key in stored_arrays_of(layer)
        )
        if twice := [key for key, count in keys.items() if count > 1]:
            raise ValueError(f"two weights have the name {checks.listing(twice)}")
        check_no_twins(graph, self.layers)
        warn_of_channels_first(graph)
        check_layers_are_kept([self.layers[name] for name in self.outer_names])
        give_names(self.layers)
        names = {id(layer): name for name, layer in self.layers.items()}
        self.node_names = [
            names[id(layers[-1])] if (layers := layers_of(node)) else f"{node.op.name}()"
            for node in graph.nodes
        ]
        self.weighted = [layer for layer in self.layers.values() if can_learn(layer)]
        self.runs_python = not all(isinstance(x, CompiledLayer) for x in self.layers.values())

    def parameters(self, *, frozen: bool) -> dict[str, Parameter]:
        return {
            f"{name}.{key}": parameter
            for name, layer in self.layers.items()
            if frozen or layer.trainable
            for key, parameter in parameters_of(layer).items()
        }

    def live_arrays(self) -> dict[str, Array]:
        """Returns weights and statistics, in the form in which they are held."""
        return {
            f"{name}.{key}": array
            for name, layer in self.layers.items()
            for key, array in stored_arrays_of(layer).items()
        }

    def trainable_flags(self) -> tuple[Any, ...]:
        """Tells which of the weighted layers are trained, which keys the plans.

        None is a frozen layer whose earlier plans read a base's weights.
        """
        return tuple(
            [bool(x.trainable) or (None if has_copied_weights(x) else False) for x in self.weighted]
        )

    def inlined(self, inputs: Sequence[Tensor], site: Site) -> list[Tensor]:
        """Returns the outputs, as operations on these inputs."""
        return inlined(self.graph, inputs, self.node_names, site)

    def called(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the outputs, as the same calls on these inputs."""
        outer = current_scope()

        def call(index: int, op: Composite, operands: dict[str, Tensor]) -> Tensor:
            with placed((*outer, *self.graph.nodes[index].scope)):
                return op(**operands)

        return replayed(self.graph, inputs, call)

    def keeps_rows_apart(self) -> bool:
        """Tells whether parts of a batch give what the whole gives, outside training."""
        return not self.runs_python and all(map(keeps_rows_apart, self.graph.nodes))


def has_rows(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and tensor.sizes[0] is BATCH


def keeps_rows_apart(node: Node) -> bool:
    if follows_batch(node.result.sizes[1:]) or node.op.mixes_rows(node):
        return False
    return has_rows(node.result) or not any(map(has_rows, node.inputs.values()))
