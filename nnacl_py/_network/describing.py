"""A network as JSON and named arrays."""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.structure import Structure
from .._graph.node import Node
from .._graph.sizes import BATCH, Dim, Size
from .._graph.tensor import Tensor
from ..functional._recording import Operand
from ..layers._base import LayerCall, TrainableFunction, parameters_of
from ..layers._building import ResultOf, WeightOf
from ..layers._builtin import BuiltinLayer
from ..layers._composed import Layer
from ..layers._inside import (
    built_shape_of,
    inner_layers_of,
    stored_arrays_of,
    torch_order_of,
    type_name_of,
)
from ..layers._storage import storage_of
from .input_rules import rule_of
from .network import Network

MAX_NODES = 20_000  # and as many layers, inputs and outputs
MAX_DEPTH = 100  # of layers inside layers
MAX_SIZE_STEPS = 100  # of the arithmetic that gives one size
SIZE_FUNCTIONS: dict[str, Any] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "**": math.pow, "min": min, "max": max},
    "windows": _core.window_count,
}


class Description(NamedTuple):
    entries: dict[str, Any]
    arrays: dict[str, Array]


def check_counts(*counts: int) -> None:
    if max(counts) > MAX_NODES:
        raise ValueError(f"a file holds at most {MAX_NODES:,} layers and functions")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a file holds layers within at most {MAX_DEPTH} others")


def count_size_step(steps: Iterator[int]) -> None:
    if next(steps) >= MAX_SIZE_STEPS:
        raise ValueError(f"a file holds sizes of at most {MAX_SIZE_STEPS} arithmetic steps")


def keys_of(structure: Structure) -> Any:
    return structure.keys if structure.is_dict else structure.keys and len(structure.keys)


def _number(value: Any) -> Any:
    """Returns a number in a form for JSON, which has no infinity and no NaN."""
    return (
        {"symbol": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
    )


class _Describer:
    def __init__(self, network: Network, prefix: str, lent: Mapping[int, str]) -> None:
        self.prefix, self.lent = prefix, lent
        self.layer_numbers = {id(layer): i for i, layer in enumerate(network.layers.values())}
        self.arrays: dict[str, Array] = {}
        self.numbers: dict[Tensor, int] = {}
        self._axes: dict[Size, tuple[int, int]] = {}

    def number(self, tensor: Tensor) -> None:
        self.numbers[tensor] = len(self.numbers)
        for axis, size in enumerate(tensor.sizes):
            if isinstance(size, Size):
                self._axes.setdefault(size, (self.numbers[tensor], axis))

    def layer(self, name: str, layer: TrainableFunction) -> dict[str, Any]:
        if id(layer) in self.lent:
            return {"of_model": self.lent[id(layer)]}
        arrays = stored_arrays_of(layer)
        self.arrays |= {f"{self.prefix}{name}.{key}": array for key, array in arrays.items()}
        entry = {"name": name, "class": type_name_of(layer), "trainable": bool(layer.trainable)}
        if (order := torch_order_of(layer)) is not None:
            entry["torch_order"] = order
        if isinstance(layer, Layer):
            inner = {p: self.layer_numbers.get(id(x)) for p, x in inner_layers_of(layer).items()}
            used = {path: number for path, number in inner.items() if number is not None}
            return entry | {"weights": list(parameters_of(layer)), "inner": used}
        if storage := storage_of(parameters_of(layer)):
            entry["storage"] = storage
        kind = type(layer)
        own = not issubclass(kind, BuiltinLayer) or not kind.__module__.startswith("nnacl_py.")
        return entry | {"custom": own, "config": layer.get_config()}

    def node(self, node: Node) -> dict[str, Any]:
        op, inputs = node.op, [self.numbers[tensor] for tensor in node.inputs.values()]
        entry: dict[str, Any]
        if isinstance(op, LayerCall):
            entry = {"inputs": inputs if op.listed else inputs[0]}
        elif isinstance(op, WeightOf):
            # A tied weight may come before its layer's call, or without one.
            entry = {"weight": op.key}
            if isinstance(op.layer, BuiltinLayer):
                entry["input_shape"] = [None, *built_shape_of(op.layer)[1:]]
        elif isinstance(op, ResultOf):
            entry = {"result": op.index, "inputs": inputs[0]}
        else:
            arguments = {key: self._value(value, node) for key, value in op.settings.items()}
            entry = {"function": op.name, "arguments": arguments}
        if "function" not in entry:
            entry["layer"] = self.layer_numbers[id(op.layer)]
        if node.scope:
            check_depth(len(node.scope))
            entry["within"] = [self.layer_numbers[id(layer)] for layer in node.scope]
        self.number(node.result)
        return entry

    def _value(self, value: Any, node: Node) -> Any:
        if isinstance(value, Operand):
            return {"tensor": self.numbers[node[value.name]]}
        if isinstance(value, np.ndarray):
            self.arrays[name := f"{self.prefix}constant/{len(self.arrays)}"] = value
            return {"constant": name}
        if isinstance(value, tuple):
            return [self._value(part, node) for part in value]
        if isinstance(value, slice):
            return {"slice": self._value((value.start, value.stop, value.step), node)}
        if isinstance(value, Size):
            return self._size(value, itertools.count())
        return {"symbol": "..."} if value is ... else _number(value)

    def _size(self, size: Dim, steps: Iterator[int]) -> Any:
        if not isinstance(size, Size):
            return _number(size)
        if size in self._axes:
            return {"axis": self._axes[size]}
        count_size_step(steps)
        for name, function in SIZE_FUNCTIONS.items():
            if size.function is function:
                return {"size": [name, *[self._size(n, steps) for n in size.operands]]}
        raise ValueError("a size comes from a custom layer that is not part of the model")


def described(
    network: Network,
    inputs: Structure,
    outputs: Structure,
    prefix: str = "",
    lent: Mapping[int, str] = {},
) -> Description:
    """Describes a network as JSON and arrays.

    ``prefix`` starts the arrays' names. ``lent`` names, by id, the layers saved elsewhere.
    """
    graph, describer = network.graph, _Describer(network, prefix, lent)
    check_counts(*map(len, (graph.inputs, network.layers, graph.nodes, graph.outputs)))
    for tensor in graph.inputs:
        describer.number(tensor)
    shapes = [
        ["batch" if size is BATCH else n for size, n in zip(x.sizes, x.shape)] for x in graph.inputs
    ]
    entries = {
        "inputs": [
            {"shape": shape, "dtype": x.dtype.name} | rule_of(x).described()
            for shape, x in zip(shapes, graph.inputs)
        ],
        "input_keys": keys_of(inputs),
        "layers": [describer.layer(name, layer) for name, layer in network.layers.items()],
        "nodes": [describer.node(node) for node in graph.nodes],
        "outputs": [describer.numbers[tensor] for tensor in graph.outputs],
        "output_keys": keys_of(outputs),
    }
    return Description(entries, describer.arrays)
