"""Gives a module's weights to layers, so that its graph becomes that of an ordinary model.

A call whose weights are plain parameters gets a layer that owns them, and calls that are alike
share it. Any other call is spelt out in functions, which read each weight from its one owner.
"""

import copy
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import functional as F
from .. import layers
from .._base.arrays import Array
from .._graph.composite import Composite, replayed
from .._graph.graph import Graph
from .._graph.node import Node
from .._graph.tensor import FLOAT, Tensor
from .._lowering.values import are_same, permuted
from .._lowering.weights import Applied, Weights, adopt, affine
from .._network.torch_layouts import in_our_layout, torch_axes
from ..functional._recording import FunctionCall
from ..layers._base import LayerCall
from ..layers._convolution import WindowedLayer
from ..layers._inside import set_torch_order

STATISTICS = ("running_mean", "running_var")
WITHOUT_GRADIENT = (
    "stop_gradient",
    "random_normal_like",
    "random_uniform_like",
    "random_bernoulli_like",
)


class Weight(NamedTuple):
    """A parameter or a running statistic, under its first name in the module."""

    name: str
    array: Array
    requires_grad: bool


def _reached_by_gradients(graph: Graph) -> set[Tensor]:
    reached = set(graph.outputs)
    for node in reversed(graph.nodes):
        passes = node.result.dtype == FLOAT and getattr(node.op, "name", "") not in WITHOUT_GRADIENT
        if passes and node.result in reached:
            reached.update(node.inputs.values())
    return reached


def _by_functions(op: Applied, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    layer: Any = op.layer
    laid = op.laid_out(weights)
    weight, bias = laid.get("weight"), laid.get("bias")
    if isinstance(layer, WindowedLayer):
        window = {key: getattr(layer, key) for key in ("stride", "padding", "dilation")}
        if isinstance(layer, layers.Conv2DTranspose):
            return F.conv2d_transpose(
                x, weight, bias, output_padding=layer.output_padding, **window
            )
        return F.conv2d(x, weight, bias, groups=x.shape[-1] // laid["weight"].shape[2], **window)
    if isinstance(layer, layers.Dense):
        return affine(x @ weight, None, bias)
    if isinstance(layer, layers.Embedding):
        return F.embedding(weight, x, padding_idx=layer.padding_idx)
    if isinstance(layer, layers.LayerNorm):
        return F.layer_norm(x, weight, bias, eps=layer.eps)
    if isinstance(layer, layers.RMSNorm):
        return F.rms_norm(x, weight, eps=layer.eps)
    if isinstance(layer, layers.GroupNorm):
        return F.group_norm(x, layer.groups, weight, bias, eps=layer.eps)
    if isinstance(layer, layers.BatchNorm):  # with constants for statistics, so it learns none
        mean, variance = (laid[key] for key in STATISTICS)
        return affine((x - mean) / F.sqrt(variance + layer.eps), weight, bias)
    kind = type(layer).__name__
    raise ValueError(f"its {kind} has weights that are computed, partly frozen or partly shared")


class Owners:
    """``weights`` are inputs of both graphs, which are the module's in training and outside it."""

    def __init__(
        self, weights: Mapping[Tensor, Weight], training: Graph, evaluating: Graph
    ) -> None:
        self._weights, reached = weights, _reached_by_gradients(training)
        # One that gets no gradient is frozen, or weight decay would move it where PyTorch does not.
        self._trained = {
            x for x, weight in weights.items() if weight.requires_grad and x in reached
        }
        self.places: dict[Tensor, tuple[Any, str]] = {}  # each weight's layer, and its key there
        self._layers: dict[Hashable, Any] = {}
        self._names = Counter[str]()
        for graph in training, evaluating:
            for node in graph.nodes:
                if isinstance(node.op, Applied):
                    self._consider(node, graph is training)
        for x in weights:
            if x not in self.places and (x in training.readers or x in evaluating.readers):
                self._hold(x)

    def _name(self, x: Tensor) -> str:
        """Returns the name of the weight's module, numbered if a layer has it already."""
        module, _, key = self._weights[x].name.rpartition(".")
        name = stem = module or key
        while self._names[name]:
            name = f"{stem}_{self._names[stem]}"
            self._names[stem] += 1
        self._names[name] += 1
        return name

    def _hold(self, x: Tensor) -> None:
        module, _, key = self._weights[x].name.rpartition(".")
        if (kind := (module or key, x in self._trained)) not in self._layers:
            holder = self._layers[kind] = Weights(name=self._name(x))
            holder.trainable = x in self._trained
            set_torch_order(holder, ())
        self.places[x] = self._layers[kind], key if module else "weight"
        self._layers[kind].hold(self.places[x][1], self._weights[x].array)

    def _can_own(self, weights: Sequence[Tensor]) -> bool:
        """A layer trains all of its weights or none."""
        are_free = all(x in self._weights and x not in self.places for x in weights)
        is_even = len({x in self._trained for x in weights}) <= 1
        return are_free and is_even and len(set(weights)) == len(weights)

    def _own(self, layer: Any, x: Tensor, weights: Mapping[str, Tensor]) -> None:
        layer.name = self._name(next(iter(weights.values())))
        arrays = {k: in_our_layout(layer, k, self._weights[w].array) for k, w in weights.items()}
        adopt(layer, x, arrays)
        set_torch_order(layer, ())
        self.places |= {weight: (layer, key) for key, weight in weights.items()}

    def _consider(self, node: Node, is_training: bool) -> None:
        (x, *_), weights = node.op.parted(node.inputs)
        if isinstance(node.op.layer, layers.BatchNorm):
            self._consider_batch_norm(node.op.layer, x, weights, is_training)
        elif weights and self._can_own(list(weights.values())):
            layer = self._layers[_kind(node.op.layer, weights)] = copy.copy(node.op.layer)
            layer.trainable = not self._trained.isdisjoint(weights.values())
            self._own(layer, x, weights)

    def _consider_batch_norm(
        self, called: Any, x: Tensor, weights: dict[str, Tensor], is_training: bool
    ) -> None:
        """Its statistics need the layer. A frozen one learns neither those nor its weights."""
        statistics = [weights[key] for key in STATISTICS]
        mean = statistics[0]
        if mean not in self._weights:
            return
        name = self._weights[mean].name.rpartition(".")[0] or "the module"
        if called.trainable and not is_training:
            raise ValueError(f"{name} updates its running statistics in eval mode")
        if (layer := self._layers.get(mean)) is None and self._can_own(statistics):
            others = [w for key, w in weights.items() if key not in STATISTICS]
            owns = bool(others) and self._can_own(others)
            owns = owns and (others[0] in self._trained) == called.trainable
            layer = self._layers[mean] = layers.BatchNorm(**called.get_config() | {"affine": owns})
            layer.trainable = called.trainable
            self._own(layer, x, weights if owns else {key: weights[key] for key in STATISTICS})
            return
        if layer is None or not self._stands_for(layer, called, weights, is_training):
            raise ValueError(f"the running statistics of {name} serve batch norms that differ")

    def _stands_for(
        self, layer: Any, called: Any, weights: Mapping[str, Tensor], is_training: bool
    ) -> bool:
        """Tells whether a batch norm that was made for an earlier call can serve this one."""
        keys = (*layer.params, *layer.state)
        if not all(k in weights and self.places.get(weights[k]) == (layer, k) for k in keys):
            return False
        settings = ("eps", "trainable", "momentum") if is_training else ("eps",)
        return all(getattr(layer, name) == getattr(called, name) for name in settings)

    def _read(self, x: Tensor) -> Tensor:
        """Returns a weight as a tensor, in PyTorch's layout."""
        layer, key = self.places.get(x, (None, ""))
        if layer is None or key in layer.state:
            return x  # which no node is left to read
        y = layer.weight(key)
        y = permuted(y, np.argsort(torch_axes(layer, key, y.ndim)).tolist())
        return y if are_same(y.sizes, x.sizes) else F.reshape(y, x.sizes)

    def _applied(self, node: Node, operands: Mapping[str, Tensor]) -> Tensor:
        (xs, weights), (_, given) = node.op.parted(operands), node.op.parted(node.inputs)
        if layer := self._layers.get(given.get("running_mean")):
            y = layer(xs[0])
            return y if layer.affine else affine(y, weights.get("weight"), weights.get("bias"))
        if layer := self._layers.get(_kind(node.op.layer, given)) if given else node.op.layer:
            return layer(xs if xs[1:] else xs[0])
        return _by_functions(node.op, xs[0], weights)

    def rebuilt(self, graph: Graph, inputs: Sequence[Tensor], is_training: bool) -> list[Tensor]:
        """Returns the graph's outputs for these inputs, which take the place of its first ones."""

        def call(index: int, op: Composite, operands: dict[str, Tensor]) -> Tensor:
            if isinstance(op, Applied):
                return self._applied(graph.nodes[index], operands)
            return op(**operands) if is_training else _outside_training(op, operands)

        return replayed(graph, [*inputs, *map(self._read, graph.inputs[len(inputs) :])], call)


def _kind(layer: Any, weights: Mapping[str, Tensor]) -> Any:
    return type(layer), repr(layer.get_config()), tuple(weights.items())


def _outside_training(op: Composite, operands: dict[str, Tensor]) -> Tensor:
    """A module may drop values in eval mode too, which our layer would not."""
    if isinstance(op, LayerCall) and isinstance(op.layer, layers.Dropout):
        (x,), rate = operands.values(), op.layer.rate
        return x * F.random_bernoulli_like(x, 1 - rate) * (1 / (1 - rate) if rate < 1 else 0)
    if isinstance(op, FunctionCall) and op.name == "attention" and op.settings.get("dropout"):
        raise ValueError(
            "its attention has dropout in eval mode; pass dropout_p=p if self.training else 0"
        )
    return op(**operands)
