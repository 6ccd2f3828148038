"""Giving a new graph's layers their weights: a checkpoint's, or those of a new head."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from .._graph.composite import blaming
from .._graph.tensor import Parameter
from .._network.compacting import channel_axis
from .._network.naming import Layers
from .._provenance.origin import WITH_CLASSES, Origin, stored_axes
from ..layers import Dense, TrainableFunction
from .checkpoint import Checkpoint, give
from .heads import Choice, copy_rows

TOKEN_TABLES = (".word_embeddings", ".tok_embeddings", ".wte", ".embed_tokens")


def weight_shapes(layers: Layers) -> dict[str, Mapping[str, tuple[int, ...]]]:
    shapes = {name: getattr(layer, "_weight_shapes", {}) for name, layer in layers.items()}
    return {name: own for name, own in shapes.items() if own}


def _is_large(name: str, layer: TrainableFunction, origin: Origin) -> bool:
    """Tells whether ``weights=`` applies to it. A classifier's head is there to be trained."""
    if isinstance(layer, Dense):
        return origin.task not in WITH_CLASSES or name not in origin.head
    return name.endswith(TOKEN_TABLES)


def fill(
    layers: Layers, new: Sequence[str], checkpoint: Checkpoint, origin: Origin, storage: str
) -> None:
    """Gives the layers the checkpoint's weights.

    Every tensor is checked before the first is read.
    """
    wanted = {
        name: {
            key: (f"{name}.{key}", shape, stored_axes(origin, name, layers[name], key, len(shape)))
            for key, shape in shapes.items()
        }
        for name, shapes in weight_shapes(layers).items()
        if name not in new
    }
    for tensors in wanted.values():
        for tensor in tensors.values():
            checkpoint.check(*tensor)
    for name, tensors in wanted.items():
        layer, parameters = layers[name], dict[str, Parameter]()
        for key, tensor in tensors.items():
            if storage != "float32" and key == "weight" and _is_large(name, layer, origin):
                with blaming(functools.partial(str, name)):
                    parameters[key] = checkpoint.compact(*tensor, storage, channel_axis(layer))
            else:
                parameters[key] = checkpoint.parameter(*tensor)
        give(layer, parameters)


def draw_head(
    layers: Layers, choice: Choice, checkpoint: Checkpoint, spread: float, seed: int
) -> None:
    """Draws a head's weights as transformers does.

    Its last layer then gets the rows of the known classes.
    """
    rng, last = np.random.default_rng(seed), list(layers)[-1]
    for name, shapes in weight_shapes(layers).items():
        known = {
            key: checkpoint.parameter(f"{name}.{key}", (*shape[:-1], choice.own_count), axes)
            for key, shape in (shapes.items() if choice.rows and name == last else ())
            for axes in [stored_axes(None, name, layers[name], key, len(shape))]
        }
        values = {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}
        if isinstance(layers[name], Dense):
            values["weight"] = spread * rng.standard_normal(shapes["weight"], np.float32)
        else:  # a norm
            values["weight"] += 1
        for key, parameter in known.items():
            copy_rows(choice.rows, parameter.array, values[key])
        give(layers[name], {key: Parameter(value) for key, value in values.items()})
