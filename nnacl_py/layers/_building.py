"""The nodes by which layers stand in a graph, and making those layers' weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._base.checks import Shape
from .._graph.composite import Composite, Site
from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.tensor import Tensor, Type
from ._base import LayerCall, TrainableFunction, shapes_to_build


class WeightOf(Composite):
    layer: TrainableFunction
    key: str
    shape: Shape

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        if self.key in self.layer._parameters:
            return self.layer._parameter_tensor(self.key)
        return Tensor.of(Type(self.shape))


class ResultOf(Composite):
    """Marks what a composed layer's ``call`` has returned."""

    layer: TrainableFunction
    index: int  # among its results

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["x"]


def layers_of(node: Node) -> list[TrainableFunction]:
    """Returns the layers that a node is part of, from the outermost on."""
    is_layers = isinstance(node.op, (LayerCall, WeightOf, ResultOf))
    return [*node.scope, node.op.layer] if is_layers else list(node.scope)


def _calls(graph: Graph) -> Iterator[tuple[int, TrainableFunction, Any]]:
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, LayerCall):
            yield index, node.op.layer, shapes_to_build(list(node.inputs.values()), node.op.listed)


def _check_calls(graph: Graph) -> None:
    needs: dict[int, dict[str, Shape]] = {}
    for _, layer, shape in _calls(graph):
        if layer._built:
            layer._check_built_for(shape)
        needed = layer._needed_shapes(shape)
        for key, first in needs.setdefault(id(layer), needed).items():
            if needed[key] != first:
                raise ValueError(
                    f"{layer!r} has a {key} of shape {first} for one of its calls, "
                    f"but an input of shape {(None, *shape[1:])} needs {needed[key]}"
                )
    for node in graph.nodes:
        if isinstance(op := node.op, WeightOf):
            built = op.layer._parameters.get(op.key)
            shape = built.shape if built else needs.get(id(op.layer), {}).get(op.key, op.shape)
            if shape != op.shape:
                raise ValueError(f"{op.layer!r} has a {op.key} of shape {shape}, not {op.shape}")


def build_layers(graph: Graph, entropy: Callable[[int], Sequence[int]]) -> None:
    """Gives weights to the layers that have none, from the entropy for their first position."""
    _check_calls(graph)
    called = set[int]()
    for index, layer, shape in _calls(graph):
        layer._build_once(shape, entropy(index + 1))
        if id(layer) in called:
            layer._is_shared = True
        called.add(id(layer))
    for index, node in enumerate(graph.nodes):
        for depth, layer in enumerate(layers_of(node)):
            if not layer._built:
                layer._build_once(layer._shape_to_build, [*entropy(index + 1), depth + 1])
