"""Where PyTorch has each feature of a flat tensor, given that its images have channels first.

A flattened image is in another order there than here. That order spreads through joins and
elementwise layers in both directions, until a dense layer's weights can absorb it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .. import layers
from .._base.arrays import Array
from .._base.checks import Shape
from .._graph.node import Node
from ..functional import _elementwise
from ..functional._recording import FunctionCall
from ..layers._arithmetic import Arithmetic
from ..layers._base import LayerCall, parameters_of
from ..layers._building import ResultOf
from ..layers._builtin import BuiltinLayer
from ..layers._convolution import WindowedLayer
from ..layers._pooling import Pool1D, Pool2D, Reduction
from ..layers._recurrent import Recurrent
from ..layers._shaping import View
from .network import Network

# PyTorch's counterparts of the first find the channels on axis 1, and of the second on the last.
IMAGE_LAYERS = (
    *(WindowedLayer, Pool2D, layers.Pad, layers.UpSampling2D),
    *(layers.GlobalAvgPool2D, layers.GlobalMaxPool2D),
    *(layers.BatchNorm, layers.GroupNorm, layers.PReLU, layers.Concatenate, Arithmetic),
)
SIGNAL_LAYERS = (layers.Conv1D, Pool1D)  # likewise, on one axis fewer
LAST_AXIS_LAYERS = (layers.Dense, layers.LayerNorm, layers.RMSNorm, layers.Embedding, Recurrent)


class Use(NamedTuple):
    """Is a node, with its tensors numbered from the inputs on."""

    name: str
    layer: layers.TrainableFunction  # or one that moves features as the node's function does
    inputs: tuple[int, ...]
    output: int


def _like(node: Node) -> layers.TrainableFunction:
    """A bare TrainableFunction stands for what may depend on the order."""
    if isinstance(node.op, LayerCall):
        return node.op.layer
    if isinstance(node.op, ResultOf):
        return layers.Dropout(0)
    if not isinstance(node.op, FunctionCall) or not node.inputs:
        return layers.TrainableFunction()
    name, settings, last = node.op.name, node.op.settings, node.result.ndim - 1
    if name in ("reshape", "squeeze", "expand_dims"):
        return layers.Flatten()
    if name == "concat" and settings.get("axis") in (-1, last):
        return layers.Concatenate()
    constants = [value for value in settings.values() if isinstance(value, np.ndarray)]
    if hasattr(_elementwise, name) and all(array.size == 1 for array in constants):
        return layers.Dropout(0)
    return layers.TrainableFunction()


def uses_of(network: Network) -> tuple[list[Use], list[Shape]]:
    """Returns the nodes as uses, and the shape of each tensor's rows.

    A free axis cannot reach a dense layer's weights.
    """
    graph = network.graph
    tensors = [*graph.inputs, *(node.result for node in graph.nodes)]
    numbers = {tensor: i for i, tensor in enumerate(tensors)}
    uses = [
        Use(
            name, _like(node), tuple(numbers[t] for t in node.inputs.values()), numbers[node.result]
        )
        for name, node in zip(network.node_names, graph.nodes)
    ]
    rows = [t.shape[1:] if t.shape[:1] == (None,) else t.shape for t in tensors]
    return uses, [tuple(size or 2 for size in shape) for shape in rows]


def _positions(shape: Shape, channels_first: bool) -> Array:
    """Returns, for each value of a row, its place in PyTorch's."""
    order = np.arange(math.prod(shape))
    return order.reshape(shape[-1], -1).T.reshape(-1) if channels_first else order


def _has_two_orders(shape: Shape) -> bool:
    return len(shape) > 1 and 1 < shape[-1] < math.prod(shape)


def _lost(node: Use, cause: str) -> ValueError:
    return ValueError(
        f"PyTorch's order of features cannot be followed through {node.name}: {cause}; "
        "convert the weights yourself and use load_state_dict()"
    )


def _clash(node: Use) -> ValueError:
    if isinstance(node.layer, BuiltinLayer):
        return _lost(
            node, "it would combine other features here, where images are flattened as HWC"
        )
    return _lost(node, "a custom layer or a function may depend on the order of a flattened image")


class _Link(NamedTuple):
    """``whole`` has the features of ``parts``, side by side."""

    node: Use
    parts: Sequence[int]
    whole: int


class _Orders:
    def __init__(self, nodes: Sequence[Use], shapes: Sequence[Shape], inputs: int) -> None:
        self.shapes, self._inputs = shapes, range(inputs)
        self.known: dict[int, Array] = {}
        self._links: dict[int, list[_Link]] = defaultdict(list)
        self._images = self._used_as_images(nodes)
        self._channels_first = {i: len(shapes[i]) == 3 or i in self._images for i in self._inputs}
        for i in filter(self._is_flat, self._inputs):
            self.known[i] = self._natural(i)
        for node in nodes:
            self._visit(node)
        for node in nodes:
            if self._is_flat(node.output) and node.output not in self.known:
                self._settle(node, node.output, self._natural(node.output))
        for node in nodes:
            if isinstance(node.layer, layers.GroupNorm) and self._is_flat(node.output):
                groups = self.known[node.output].reshape(node.layer.groups, -1)
                if np.ptp(groups // groups.shape[1], axis=1).any():
                    raise _clash(node)

    def _is_flat(self, tensor: int) -> bool:
        return len(self.shapes[tensor]) < 2

    def _natural(self, tensor: int) -> Array:
        return _positions(self.shapes[tensor], False)

    def _keeps_channels(self, node: Use, source: int) -> bool:
        flat = self._is_flat(source) or self._is_flat(node.output)
        return not flat and self.shapes[source][-1] == self.shapes[node.output][-1]

    def _used_as_images(self, nodes: Sequence[Use]) -> set[int]:
        """Finds the tensors that are used as images.

        An output of the input's shape counts, as in an autoencoder.
        """
        rebuilds_input = len(self.shapes[0]) == 3 and self.shapes[-1] == self.shapes[0]
        images = {len(self.shapes) - 1} if rebuilds_input else set()
        for node in reversed(nodes):
            passes_on = node.output in images and not isinstance(node.layer, LAST_AXIS_LAYERS)
            images.update(
                source
                for source in node.inputs
                if (isinstance(node.layer, IMAGE_LAYERS) and len(self.shapes[source]) == 3)
                or isinstance(node.layer, SIGNAL_LAYERS)
                or (passes_on and self._keeps_channels(node, source))
            )
        return images

    def _visit(self, node: Use) -> None:
        layer, output = node.layer, node.output
        if isinstance(layer, View) and not self._keeps_channels(node, node.inputs[0]):
            self._visit_view(node)
        elif not isinstance(layer, BuiltinLayer):
            for tensor in filter(self._is_flat, (*node.inputs, output)):
                self._settle(node, tensor, self._natural(tensor))
        elif not self._is_flat(output) or isinstance(layer, layers.Dense):
            pass
        elif isinstance(layer, (Reduction, Recurrent, layers.Embedding)):
            self._settle(node, output, self._natural(output))
        elif isinstance(layer, layers.Concatenate):
            self._link(_Link(node, node.inputs, output))
        else:
            for part in node.inputs:
                if self.shapes[part] == self.shapes[output]:  # not a single value that broadcasts
                    self._link(_Link(node, [part], output))
        if not self._is_flat(output) and output not in self._channels_first:
            self._channels_first[output] = self._gives_channels_first(node)

    def _gives_channels_first(self, node: Use) -> bool:
        layer, is_image = node.layer, len(self.shapes[node.output]) == 3
        if node.output in self._images or (is_image and isinstance(layer, IMAGE_LAYERS)):
            return True
        if isinstance(layer, SIGNAL_LAYERS):
            return True
        if isinstance(layer, LAST_AXIS_LAYERS) and not is_image:
            return False
        if isinstance(layer, Reduction):
            shape = (1, *self.shapes[node.inputs[0]])
            if len(shape) - 1 in layer.reduced_axes(shape):
                return False
        return all(is_image if self._is_flat(i) else self._channels_first[i] for i in node.inputs)

    def _visit_view(self, node: Use) -> None:
        source, output = node.inputs[0], node.output
        if self._is_flat(source) and self._is_flat(output):
            self._link(_Link(node, [source], output))
            return
        order = self.known.get(source)
        if not self._is_flat(source):
            order = _positions(self.shapes[source], self._channels_first[source])
        if self._is_flat(output):
            assert order is not None
            self._settle(node, output, order)
            return
        as_image = _positions(self.shapes[output], True)
        restores_image = order is not None and np.array_equal(order, as_image)
        first = output in self._images or (restores_image and _has_two_orders(self.shapes[output]))
        self._channels_first[output] = first
        wanted = as_image if first else self._natural(output)
        if order is None or np.array_equal(order, wanted):
            if self._is_flat(source):
                self._settle(node, source, wanted)
        elif source in self._inputs and np.array_equal(order, self._natural(source)):
            raise ValueError(
                f"{node.name} reads the input's rows as HWC images, where PyTorch reads CHW; "
                f"give the model an input_shape of {self.shapes[output]} and NHWC images"
            )
        else:
            raise _clash(node)

    def _link(self, link: _Link) -> None:
        for tensor in (*link.parts, link.whole):
            self._links[tensor].append(link)
        for tensor, order in self._implied_by(link):
            self._settle(link.node, tensor, order)

    def _implied_by(self, link: _Link) -> list[tuple[int, Array]]:
        ends = np.cumsum([math.prod(self.shapes[part]) for part in link.parts])
        spans = list(zip(link.parts, (0, *ends), ends))
        if link.whole in self.known:
            implied = [(part, self.known[link.whole][a:b] - a) for part, a, b in spans]
            if any(order.min() < 0 or order.max() >= len(order) for _, order in implied):
                raise _clash(link.node)
            return implied
        if all(part in self.known for part in link.parts):
            return [(link.whole, np.concatenate([self.known[part] + a for part, a, _ in spans]))]
        return []

    def _settle(self, node: Use, tensor: int, order: Array) -> None:
        unsettled = [(tensor, order)]
        while unsettled:
            tensor, order = unsettled.pop()
            if tensor not in self.known:
                self.known[tensor] = order
                unsettled += (
                    pair for link in self._links[tensor] for pair in self._implied_by(link)
                )
            elif not np.array_equal(self.known[tensor], order):
                raise _clash(node)


def feature_orders(
    nodes: Sequence[Use], row_shapes: Sequence[Shape], inputs: int, loaded: Collection[str]
) -> dict[int, Array]:
    """Returns, for each flat tensor whose order differs, the places of its features in PyTorch.

    ``loaded`` names the layers that get weights. What comes after them is the user's own affair
    if it is a new head or a custom layer.
    """
    whole = all(node.name in loaded for node in nodes if parameters_of(node.layer))
    followed: set[int] = set()
    for node in reversed(nodes):
        built_in = isinstance(node.layer, BuiltinLayer)
        if node.name in loaded or node.output in followed or (whole and built_in):
            followed.update((*node.inputs, node.output))
    orders = _Orders([node for node in nodes if node.output in followed], row_shapes, inputs).known
    return {tensor: order for tensor, order in orders.items() if (np.diff(order) != 1).any()}
