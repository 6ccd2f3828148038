"""A model from its JSON. A file names classes from a fixed list, never code to import."""

from collections.abc import Iterable
from typing import Any

from .. import _checks, layers
from .._graph import Input, Tensor, batched_shapes
from .._model import Model
from ..layers import TrainableFunction
from ..layers._builtin import BuiltinLayer
from .container import MAX_LAYERS, PathLike, SavedFile, opened_file

Classes = dict[str, type[TrainableFunction]]

BUILTIN: Classes = {
    kind.__name__: kind
    for kind in vars(layers).values()
    if isinstance(kind, type) and issubclass(kind, BuiltinLayer)
}


def custom_classes(custom_layers: Iterable[type[TrainableFunction]]) -> Classes:
    kinds = list(custom_layers)
    if not all(isinstance(kind, type) and issubclass(kind, TrainableFunction) for kind in kinds):
        raise TypeError("custom_layers must be a list of subclasses of TrainableFunction")
    return {kind.__name__: kind for kind in kinds}


def _restore_layer(entry: dict[str, Any], custom: Classes) -> TrainableFunction:
    kind = (custom if entry["custom"] else BUILTIN).get(entry["class"])
    if kind is None:
        hint = "pass its class in custom_layers" if entry["custom"] else "it needs a newer nnacl_py"
        raise ValueError(f"it has a layer of class {entry['class']}; {hint}")
    if not isinstance(entry["name"], str) or not entry["name"]:
        raise ValueError(f"a layer's name is {entry['name']!r}")
    layer = kind(**entry["config"])
    layer.name, layer.trainable = entry["name"], _checks.flag("trainable", entry["trainable"])
    return layer


def restore_model(file: SavedFile, custom: Classes) -> Model:
    description = file.description["model"]
    if len(description["layers"]) > MAX_LAYERS:
        raise ValueError(f"it has more than {MAX_LAYERS:,} layers")
    tensors: list[Tensor] = [Input(description["input_shape"])]
    for entry in description["layers"]:
        layer, listed = _restore_layer(entry, custom), isinstance(entry["inputs"], list)
        numbers = entry["inputs"] if listed else [entry["inputs"]]
        inputs = [tensors[_checks.integer("an input", n, 0, len(tensors) - 1)] for n in numbers]
        tensors.append(layer(inputs if listed else inputs[0]))
        if isinstance(layer, BuiltinLayer):
            # Shapes are checked against the tensors first, so a false claim allocates nothing.
            declared = layer._declared(batched_shapes([t._row_shape for t in inputs], 1, listed))
            layer._adopt(
                declared,
                {key: file.read(f"{layer.name}.{key}", d.shape) for key, d in declared.items()},
            )
    model = Model(tensors[0], tensors[-1], seed=description["seed"])
    if len(model.layers) != len(description["layers"]):
        raise ValueError("some of its layers do not lead to the output")
    for layer in model.layers:
        if not isinstance(layer, BuiltinLayer):
            for key, array in layer.params.items():
                array[...] = file.read(f"{layer.name}.{key}", array.shape)
    if unknown := sorted(
        name for name in file.unread if not name.startswith(("optimizer/", "accumulated/"))
    ):
        raise ValueError(f"no layer takes the tensors {_checks.listing(unknown)}")
    model.metadata = dict(description["metadata"])
    model._counter[1] = _checks.integer("dropout_step", description["dropout_step"], 0, 2**62)
    return model


def load_model(path: PathLike, custom_layers: Iterable[type[TrainableFunction]] = ()) -> Model:
    """Read a model from what ``Model.save`` or ``Trainer.save`` wrote.

    ``custom_layers`` are the classes of your own layers.
    """
    custom = custom_classes(custom_layers)
    with opened_file(path) as file:
        return restore_model(file, custom)
