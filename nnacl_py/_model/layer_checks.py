"""Checks a new model's layers for faults that show only when they are put together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from .._base import checks, layout_hints
from .._base.checks import Shape
from .._graph.graph import Graph
from ..layers._bare import CompiledLayer
from ..layers._base import LayerCall, TrainableFunction
from ..layers._composed import Layer
from ..layers._convolution import Conv2D, DepthwiseConv2D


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


def warn_of_twins(layers: Mapping[str, TrainableFunction]) -> None:
    """Models that were built alike from one seed have equal weights, and may never part."""
    by_draw: dict[Shape, list[str]] = defaultdict(list)
    twins: list[tuple[str, str]] = []
    for name, layer in layers.items():
        if layer._drawn_from and layer._parameters:
            earlier = by_draw[layer._drawn_from]
            if original := next((n for n in earlier if _same_weights(layers[n], layer)), None):
                twins.append((original, name))
            else:
                earlier.append(name)
    if twins:
        pairs = checks.listing([f"{a} and {b}" for a, b in twins], 3)
        checks.warn(
            f"layers start with identical weights ({pairs}), so they may learn the same thing; "
            "give each of the models that they come from a seed of its own"
        )
    for _, twin in twins:
        layers[twin]._drawn_from = ()  # so that a model around this one does not warn again


def warn_of_channels_first(graph: Graph) -> None:
    """With padding, a convolution takes three planes for three rows of pixels."""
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
    if unkept := [repr(layer) for layer in outermost if layer._made_in_call and layer._parameters]:
        raise ValueError(
            f"call() makes {checks.listing(unkept, 3)}, so each call gets new weights; "
            "make layers in __init__ or build, and keep them as attributes"
        )
