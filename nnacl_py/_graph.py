"""Symbolic tensors, from which a :class:`Model` is made."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _checks
from ._checks import Shape
from ._engine.node import Node

if TYPE_CHECKING:
    from .layers._base import TrainableFunction

_creation_order = itertools.count()


class Tensor:
    """The output of a layer in a graph, or an :class:`Input`. It holds no values."""

    def __init__(
        self,
        row_shape: Shape,
        layer: "TrainableFunction | None" = None,
        inputs: Sequence["Tensor"] = (),
        listed: bool = False,
    ) -> None:
        self._row_shape = row_shape
        self._layer = layer
        self._inputs = tuple(inputs)
        self._listed = listed
        self._serial = next(_creation_order)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape, with None for the batch axis."""
        return (None, *self._row_shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"


class Input(Tensor):
    """Where a graph starts. ``shape`` leaves out the batch axis."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(_checks.shape("input_shape", shape, batched=False))


def batched_shapes(row_shapes: Sequence[Shape], batch: int, listed: bool) -> Any:
    """What a layer's ``output_shape`` and ``build`` take."""
    shapes = [(batch, *shape) for shape in row_shapes]
    return shapes if listed else shapes[0]


def connect(layer: "TrainableFunction", inputs: Any) -> Tensor:
    listed = isinstance(inputs, (list, tuple))
    tensors = list(inputs) if listed else [inputs]
    if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(
            f"calling a {type(layer).__name__} builds a graph, so it takes Input tensors or other "
            "layers' results; to run it on arrays, use configure() and forward()"
        )
    rows = [tensor._row_shape for tensor in tensors]
    # Two batch sizes show whether the batch axis is left alone.
    two, three = (layer._checked_output_shape(batched_shapes(rows, n, listed)) for n in (2, 3))
    if (two[0], three[0]) != (2, 3) or two[1:] != three[1:]:
        raise ValueError(f"{layer!r} must keep the batch axis first and whole in a model")
    return Tensor(two[1:], layer, tensors, listed)


def ancestry(start: Tensor, end: Tensor) -> list[Tensor]:
    """The tensors from ``start`` to ``end``, in the order in which they were made."""
    found, unvisited = {start}, [end]
    while unvisited:
        if (tensor := unvisited.pop()) not in found:
            if tensor._layer is None:
                raise ValueError("output depends on an Input other than input; a model has one")
            found.add(tensor)
            unvisited += tensor._inputs
    return sorted(found, key=lambda tensor: tensor._serial)


class AutomaticName(str):
    """Models that share a layer may number it differently, so they know its name by identity."""


def name_layers(nodes: Sequence[Node]) -> None:
    """A layer keeps the name that an earlier model gave it, unless names would then repeat."""
    names = [node.layer.name or node.name for node in nodes]
    repeats = len(set(names)) < len(names)
    for node in nodes:
        if node.layer.name is None or (repeats and node.layer._given_name is None):
            node.layer.name = node.layer._name_from_model = AutomaticName(node.name)


def find_layer(layers: Mapping[str, "TrainableFunction"], name: str) -> "TrainableFunction":
    """By a layer's own ``name``, or by its key in ``layers``."""
    if name in layers and not isinstance(name, AutomaticName):
        return layers[name]
    candidates = itertools.chain(
        (layer for layer in layers.values() if layer.name is name),
        [layers[name]] if name in layers else [],
        (layer for layer in layers.values() if layer.name == name),
    )
    if (found := next(candidates, None)) is None:
        raise ValueError(f"no layer is named {name!r}; there are {_checks.listing(list(layers))}")
    return found


def _layer_names(layers: Sequence["TrainableFunction"]) -> list[str]:
    given = Counter(layer._given_name for layer in layers if layer._given_name)
    if twice := [name for name, count in given.items() if count > 1]:
        raise ValueError(f"layer names must differ, but these repeat: {_checks.listing(twice)}")
    names, taken, counts = [], set(given), Counter[str]()
    for layer in layers:
        name = layer._given_name or ""
        stem = (
            layer._name_stem
            or re.sub(r"(?<=[a-zD])(?=[A-Z][a-z])", "_", type(layer).__name__).lower()
        )
        if not name:
            while (name := f"{stem}_{counts[stem]}" if counts[stem] else stem) in taken:
                counts[stem] += 1
            taken.add(name)
        names.append(name)
    return names


def graph_nodes(tensors: Sequence[Tensor]) -> list[Node]:
    """Tensor ``i`` of an ancestry is the output of node ``i - 1``."""
    number = {tensor: i for i, tensor in enumerate(tensors)}
    layers = [tensor._layer for tensor in tensors[1:] if tensor._layer is not None]
    uses = Counter(map(id, layers))
    for layer in layers:
        if uses[id(layer)] > 1:
            raise ValueError(f"{layer!r} is used twice in one model")
    return [
        Node(name, layer, tuple(number[t] for t in tensor._inputs), number[tensor], tensor._listed)
        for name, layer, tensor in zip(_layer_names(layers), layers, tensors[1:])
    ]
