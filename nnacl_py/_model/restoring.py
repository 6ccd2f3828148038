"""A model from its JSON. A file names classes and functions from fixed lists, never code to import.

Every node is made by the call that a program would make, and so gets the same checks.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .. import layers
from .._base import checks
from .._base.structure import LONE, Structure
from .._files.container import PathLike, SavedFile, opened_file
from .._graph.graph import Graph
from .._graph.node import placed
from .._graph.sizes import BATCH, Dim, Size, derive
from .._graph.tensor import Parameter, Tensor, Type, checked_dtype
from .._network.compacting import FILE_TYPES, channel_axis, read_compact
from .._network.describing import SIZE_FUNCTIONS, check_counts, check_depth, count_size_step
from .._network.input_rules import Rule, set_rule
from .._network.network import Network
from .._network.torch_layouts import checked_order
from .._provenance.meaning import provenance_of
from .._provenance.meaning_files import restore_from_description
from ..functional._operands import whole
from ..functional._recording import FUNCTIONS
from ..layers import Layer, TrainableFunction
from ..layers._bare import CompiledLayer
from ..layers._base import shapes_to_build
from ..layers._building import ResultOf
from ..layers._builtin import BuiltinLayer
from ..layers._inside import build_from, is_built, replace_parameters, set_torch_order
from .model import Model, network_of, runner_of

Classes = dict[str, type[TrainableFunction]]

BUILTIN: Classes = {
    kind.__name__: kind
    for kind in vars(layers).values()
    if isinstance(kind, type) and issubclass(kind, BuiltinLayer)
}
SYMBOLS = {"...": ..., **{name: float(name) for name in ("inf", "-inf", "nan")}}
TRAINERS_TENSORS = ("optimizer/", "accumulated/", "loss/")


class SavedLayer(Layer):
    """Holds what a file keeps of a composed layer: weights and inner layers.

    Its call is in the graph.
    """

    def __init__(self, kind: str) -> None:
        self._kind, self.parts, self._built = kind, dict[str, TrainableFunction](), True

    @property
    def _type_name(self) -> str:
        return self._kind

    def _attributes(self) -> Mapping[str, Any]:
        return self.parts

    def _inner_layers(self) -> dict[str, TrainableFunction]:
        return dict(self.parts)  # a file lists them at every depth

    # The base class has these names too, so __getattr__ would never be asked for them.
    input = property(lambda self: self.parts.get("input"))
    output = property(lambda self: self.parts.get("output"))

    def __getattr__(self, name: str) -> Any:
        parts = vars(self).get("_parts", {})
        return parts[name] if name in parts else object.__getattribute__(self, name)

    def call(self, *inputs: Any) -> Any:
        raise TypeError(
            "it was loaded or adapted without its class; call its model, or a Model of a part"
        )


def custom_classes(custom_layers: Iterable[type[TrainableFunction]]) -> Classes:
    kinds = list(custom_layers)
    if not all(isinstance(kind, type) and issubclass(kind, TrainableFunction) for kind in kinds):
        raise TypeError("custom_layers must be a list of subclasses of TrainableFunction")
    return {kind.__name__: kind for kind in kinds}


def _from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Converts a description of format version 1.

    That has one input, and each layer is one node. The last gives the output.
    """
    entries = description["layers"]
    return description | {
        "inputs": [{"shape": ["batch", *description["input_shape"]], "dtype": "float32"}],
        "input_keys": None,
        "nodes": [{"layer": i, "inputs": entry["inputs"]} for i, entry in enumerate(entries)],
        "outputs": [len(entries)],
        "output_keys": None,
    }


def _item(items: Sequence[Any], number: Any, name: str) -> Any:
    return items[checks.integer(name, number, 0, len(items) - 1)]


def restored_structure(keys: Any, count: int) -> Structure:
    if keys is None and count == 1:
        return LONE
    if type(keys) is int and keys == count:
        return Structure(tuple(range(count)))
    if (
        isinstance(keys, list)
        and len({k for k in keys if isinstance(k, str)}) == len(keys) == count
    ):
        return Structure(tuple(keys))
    raise ValueError(f"the keys {keys!r} do not suit {count} tensors")


def _checked_shape(shape: Any) -> tuple[Any, ...]:
    known = [1 if n in (None, "batch") else n for n in shape]
    checks.shape("an input's shape", known or [1], batched=True)
    return tuple(shape)


def _input(entry: dict[str, Any]) -> Tensor:
    shape = _checked_shape(entry["shape"])
    sizes = [BATCH if n == "batch" else Size() if n is None else n for n in shape]
    x = Tensor.of(Type(tuple(sizes), checked_dtype(entry["dtype"])))
    return set_rule(x, Rule.restored(entry))


class GraphReader:
    """Reads a graph and its layers from a file.

    ``prefix`` starts the names of the arrays. ``lender`` has layers that are saved with it.
    """

    def __init__(
        self, file: SavedFile, custom: Classes, prefix: str = "", lender: Network | None = None
    ) -> None:
        self._file, self._custom, self._prefix = file, custom, prefix
        self._lent = lender.layers if lender else {}
        self._tensors: list[Tensor] = []
        self._layers: list[Any] = []
        self._names: dict[int, str] = {}
        self._storages: dict[int, str] = {}  # of the weights that are not float32

    def graph(self, description: dict[str, Any]) -> Graph:
        check_counts(*[len(description[key]) for key in ("inputs", "layers", "nodes", "outputs")])
        inputs = [_input(entry) for entry in description["inputs"]]
        self._tensors += inputs
        self._layers = [self._layer(entry) for entry in description["layers"]]
        for layer, entry in zip(self._layers, description["layers"]):
            if isinstance(layer, SavedLayer) and "of_model" not in entry:
                inner = entry["inner"].items()
                layer.parts = {path: _item(self._layers, n, "a layer") for path, n in inner}
        for entry in description["nodes"]:
            with placed(self._scope(entry.get("within", ()))):
                self._tensors.append(self._node(entry))
        graph = Graph(
            [_item(self._tensors, n, "an output") for n in description["outputs"]], inputs
        )
        if len(graph.nodes) != len(description["nodes"]):
            raise ValueError("some of its layers do not lead to the output")
        return graph

    def finish(self, network: Network) -> None:
        """Custom layers make their own weights, which the file's then replace."""
        if len(network.layers) != len(self._layers):
            raise ValueError("some of its layers do not lead to the output")
        for layer in self._layers:
            if id(layer) in self._names and not isinstance(layer, CompiledLayer):
                for key, array in layer.params.items():
                    array[...] = self._file.read(self._key(layer, key), array.shape)

    def _key(self, layer: TrainableFunction, key: str) -> str:
        return f"{self._prefix}{self._names[id(layer)]}.{key}"

    def _scope(self, numbers: Sequence[int]) -> tuple[Layer, ...]:
        check_depth(len(numbers))
        scope = tuple(_item(self._layers, number, "a layer") for number in numbers)
        if not all(isinstance(layer, Layer) for layer in scope):
            raise ValueError("a node lies within a layer that is not composed")
        return scope

    def _layer(self, entry: dict[str, Any]) -> TrainableFunction:
        if "of_model" in entry:
            return self._lent[entry["of_model"]]
        if not isinstance(name := entry["name"], str) or not name:
            raise ValueError(f"a layer's name is {name!r}")
        layer = SavedLayer(str(entry["class"])) if "inner" in entry else self._configured(entry)
        layer.name, layer.trainable = name, checks.flag("trainable", entry["trainable"])
        self._names[id(layer)] = name
        if (order := entry.get("torch_order")) is not None:
            set_torch_order(layer, checked_order(name, order))
        if "storage" in entry:
            if entry["storage"] not in FILE_TYPES:
                raise ValueError(
                    f"it holds weights as {entry['storage']}; it needs a newer nnacl_py"
                )
            channel_axis(layer)
            if layer.trainable:
                raise ValueError(f"{name} is held as {entry['storage']}, and so must be frozen")
            self._storages[id(layer)] = entry["storage"]
        if name in self._lent:
            layer.name = None  # the graph may have the model's layer of that name too
        if "inner" in entry:
            read = self._file.read
            keys = map(str, entry["weights"])
            replace_parameters(layer, {key: Parameter(read(self._key(layer, key))) for key in keys})
        return layer

    def _configured(self, entry: dict[str, Any]) -> TrainableFunction:
        kind = (self._custom if entry["custom"] else BUILTIN).get(entry["class"])
        if kind is None:
            hint = (
                "pass its class in custom_layers"
                if entry["custom"]
                else "it needs a newer nnacl_py"
            )
            raise ValueError(f"it has a layer of class {entry['class']}; {hint}")
        return kind(**entry["config"])

    def _node(self, entry: dict[str, Any]) -> Tensor:
        if "function" in entry:
            if entry["function"] not in FUNCTIONS:
                raise ValueError(f"it calls {entry['function']}(); it needs a newer nnacl_py")
            arguments = {key: self._value(value) for key, value in entry["arguments"].items()}
            return FUNCTIONS[entry["function"]](**arguments)
        layer = _item(self._layers, entry["layer"], "a layer")
        if "weight" in entry:
            if isinstance(layer, BuiltinLayer):
                self._adopt(layer, (1, *_checked_shape(entry["input_shape"])[1:]))
            return layer.weight(entry["weight"])
        listed = isinstance(entry["inputs"], list)
        numbers = entry["inputs"] if listed else [entry["inputs"]]
        inputs = [_item(self._tensors, number, "an input") for number in numbers]
        if "result" in entry:
            (composed,) = self._scope([entry["layer"]])
            return ResultOf(composed, checks.integer("result", entry["result"], 0))(x=inputs[0])
        result = layer(inputs if listed else inputs[0])
        self._adopt(layer, shapes_to_build(inputs, listed))
        return result

    def _adopt(self, layer: TrainableFunction, input_shape: Any) -> None:
        """Shapes are checked against the tensors first, so a false claim allocates nothing."""
        if isinstance(layer, BuiltinLayer) and not is_built(layer):
            build_from(layer, input_shape, lambda key, array: self._read(layer, key, array.shape))

    def _read(self, layer: TrainableFunction, key: str, shape: Any) -> Any:
        name, storage = self._key(layer, key), self._storages.get(id(layer))
        if storage and key == "weight":
            return read_compact(self._file, name, shape, storage, channel_axis(layer))
        return self._file.read(name, shape)

    def _value(self, value: Any, steps: Iterator[int] | None = None) -> Any:
        """``steps`` counts the arithmetic of a size that the value is part of."""
        if isinstance(value, list):
            return tuple(map(self._value, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "tensor":
            return _item(self._tensors, content, "an input")
        if kind == "constant":
            return self._file.read(content, dtype=None)
        if kind == "slice":
            return slice(*self._value(content))
        if kind == "axis":
            return _item(_item(self._tensors, content[0], "an input").sizes, content[1], "an axis")
        if kind == "size":
            return self._size(content[0], content[1:], steps or itertools.count())
        return {"symbol": SYMBOLS}[kind][content]

    def _size(self, function: str, values: Sequence[Any], steps: Iterator[int]) -> Dim:
        count_size_step(steps)
        operands = [self._value(value, steps) for value in values]
        is_window = function == "windows"
        if len(operands) != (5 if is_window else 2):
            raise ValueError(f"{function} cannot make a size from {len(operands)} numbers")
        for number in operands:
            if is_window or not isinstance(number, (Size, float)):
                whole("a size's operand", number)
        return derive(SIZE_FUNCTIONS[function], *operands)


def restore_model(file: SavedFile, custom: Classes) -> Model:
    if "changes" in file.description:
        raise ValueError(
            "it holds only what a stopped run had changed; that run's command with --resume "
            "finishes the model"
        )
    description = file.description["model"]
    if file.description["version"] == 1:
        description = _from_version_1(description)
    reader = GraphReader(file, custom)
    graph = reader.graph(description)
    inputs, outputs = (
        restored_structure(description[key], len(tensors)).build(tensors)
        for key, tensors in (("input_keys", graph.inputs), ("output_keys", graph.outputs))
    )
    model = Model(inputs, outputs, seed=description["seed"])
    reader.finish(network_of(model))
    if any(layer.name != name for name, layer in network_of(model).layers.items()):
        raise ValueError("an inner layer is not named for the layer that holds it")
    provenance_of(model).restore_sources(description, file, network_of(model))
    if unknown := sorted(name for name in file.unread if not name.startswith(TRAINERS_TENSORS)):
        raise ValueError(f"no layer takes the tensors {checks.listing(unknown)}")
    restore_from_description(model, file.description)
    runner_of(model).counter[1] = checks.integer(
        "dropout_step", description["dropout_step"], 0, 2**62
    )
    return model


def load_model(path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()) -> Model:
    """Read a model from what ``Model.save`` or ``Trainer.save`` wrote.

    ``custom_layers`` are the classes of your NumPy layers. A ``Layer`` needs no class.
    """
    custom = custom_classes(custom_layers)
    with opened_file(path) as file:
        return restore_model(file, custom)
