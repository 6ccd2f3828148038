"""Mistakes that show when layers are put together into a model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from . import _checks, _layout_hints
from ._checks import Shape
from ._engine.node import Node
from .layers._base import TrainableFunction
from .layers._builtin import BuiltinLayer
from .layers._convolution import Conv2D, DepthwiseConv2D


def check_runs_in_model(layer: TrainableFunction) -> None:
    kind = type(layer)
    if issubclass(kind, BuiltinLayer) and (kind.forward, kind.backward) != (
        BuiltinLayer.forward,
        BuiltinLayer.backward,
    ):
        raise TypeError(
            f"{kind.__name__} overrides a built-in layer's forward() or backward(), which a model "
            "does not call; subclass TrainableFunction instead"
        )


def _same_weights(a: TrainableFunction, b: TrainableFunction) -> bool:
    return all(map(np.array_equal, a.params.values(), b.params.values()))


def warn_of_twins(nodes: Sequence[Node]) -> None:
    """Models that were built alike from one seed have equal weights, and may never part."""
    by_draw: dict[Shape, list[Node]] = defaultdict(list)
    twins: list[tuple[Node, Node]] = []
    for node in nodes:
        if node.layer._drawn_from and node.layer._parameters:
            earlier = by_draw[node.layer._drawn_from]
            if original := next((n for n in earlier if _same_weights(n.layer, node.layer)), None):
                twins.append((original, node))
            else:
                earlier.append(node)
    if twins:
        pairs = _checks.listing([f"{a.name} and {b.name}" for a, b in twins], 3)
        _checks.warn(
            f"layers start with identical weights ({pairs}), so they may learn the same thing; "
            "give each of the models that they come from a seed of its own"
        )
    for _, twin in twins:
        twin.layer._drawn_from = ()  # so that a model around this one does not warn again


def warn_of_channels_first(nodes: Sequence[Node], input_shape: Shape) -> None:
    """With padding, a convolution takes three planes for three rows of pixels."""
    shape = (1, *input_shape)
    if _layout_hints.looks_channels_first(shape) and any(
        isinstance(node.layer, (Conv2D, DepthwiseConv2D)) and node.layer.kernel_size[0] > 1
        for node in nodes
        if node.inputs == (0,)
    ):
        _checks.warn(
            f"input_shape {input_shape} looks like (channels, height, width); if it is, use "
            f"{_layout_hints.channels_last(shape)[1:]}: {_layout_hints.conversion('x')}"
        )
