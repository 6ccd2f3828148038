"""Checks a new model's layers for faults that show only when they are put together."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from .._base import checks, layout_hints
from .._graph.graph import Graph
from .._graph.tensor import Tensor
from ..layers._bare import CompiledLayer
from ..layers._base import LayerCall, TrainableFunction, parameters_of
from ..layers._building import ResultOf
from ..layers._composed import Layer
from ..layers._convolution import Conv2D, DepthwiseConv2D
from ..layers._inside import entropy_of, is_made_in_call


def check_runs_in_model(layer: TrainableFunction) -> None:
    kind = type(layer)
    usual = (CompiledLayer.forward, CompiledLayer.backward)
    if issubclass(kind, CompiledLayer) and (kind.forward, kind.backward) != usual:
        advice = "put its work in call()" if issubclass(kind, Layer) else ""
        raise TypeError(
            f"{kind.__name__} overrides a built-in layer's forward() or backward(), which a model "
            f"does not call; {advice or 'subclass TrainableFunction instead'}"
        )


def _same_weights(a: TrainableFunction, b: TrainableFunction) -> bool:
    return all(map(np.array_equal, a.params.values(), b.params.values()))


def _layers_by_place(graph: Graph) -> Iterator[tuple[Hashable, TrainableFunction]]:
    """Yields the weighted layers, each with the inputs behind it and the count of those between."""
    behind = {x: (frozenset([x]), 0) for x in graph.inputs}
    for node in graph.nodes:
        sources = [behind[x] for x in node.inputs.values()]
        inputs = frozenset[Tensor]().union(*(inputs for inputs, _ in sources))
        depth = max((depth for _, depth in sources), default=0)
        if isinstance(node.op, (LayerCall, ResultOf)) and parameters_of(node.op.layer):
            yield (inputs, depth), node.op.layer
            depth += 1
        behind[node.result] = inputs, depth


def check_no_twins(graph: Graph, layers: Mapping[str, TrainableFunction]) -> None:
    """Refuses layers side by side that were drawn from one seed, as they may never part."""
    names = {id(layer): name for name, layer in layers.items()}
    first_drawn: dict[Hashable, TrainableFunction] = {}
    for place, layer in _layers_by_place(graph):
        if not (entropy_of(layer) and layer.trainable):
            continue
        shapes = tuple(parameter.shape for parameter in parameters_of(layer).values())
        other = first_drawn.setdefault((place, entropy_of(layer), shapes), layer)
        if other is not layer and _same_weights(other, layer):
            raise ValueError(
                f"{names[id(other)]} and {names[id(layer)]} have identical weights and the same "
                "input, so they would learn the same thing; give each of the models that they "
                "come from a seed of its own, as in Sequential(..., seed=1)"
            )


def warn_of_channels_first(graph: Graph) -> None:
    """Warns of a convolution whose images seem to have their channels first.

    With padding, a convolution takes three planes for three rows of pixels.
    """
    for x in graph.inputs:
        shape = (1, *x.shape[1:])
        readers = [n.op for n in graph.readers.get(x, ()) if n and isinstance(n.op, LayerCall)]
        convolves = any(
            isinstance(op.layer, (Conv2D, DepthwiseConv2D)) and op.layer.kernel_size[0] > 1
            for op in readers
        )
        if convolves and None not in shape and layout_hints.looks_channels_first(shape):
            checks.warn(
                f"input_shape {shape[1:]} looks like (channels, height, width); if it is, use "
                f"{layout_hints.channels_last(shape)[1:]}: {layout_hints.conversion('x')}"
            )


def check_layers_are_kept(outermost: Sequence[TrainableFunction]) -> None:
    """A layer that is made in another's call, and is not its attribute, counts as outermost."""
    if unkept := [
        repr(layer) for layer in outermost if is_made_in_call(layer) and parameters_of(layer)
    ]:
        raise ValueError(
            f"call() makes {checks.listing(unkept, 3)}, so each call gets new weights; "
            "make layers in __init__ or build, and keep them as attributes"
        )
