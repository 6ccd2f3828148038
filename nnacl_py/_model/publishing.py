"""A pretrained model as a folder that transformers opens."""

import functools
from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._files.json_files import json_bytes
from .._files.replacing import replace_files
from .._files.tensors import Deferred, encode
from .adapters import Adapters
from .network import Network
from .origin import CONFIG, WEIGHTS, Origin, stored_axes

PYTORCH_METADATA = {"format": "pt"}


def _labels(metadata: Mapping[str, Any], count: int) -> dict[str, Any]:
    classes = metadata.get("classes")
    names = [f"LABEL_{i}" for i in range(count)] if classes is None else classes
    if not checks.is_sequence(names) or len(names) != count:
        raise ValueError(f"metadata['classes'] must be a list of {count} names, not {names!r:.80}")
    return {
        "id2label": {i: str(name) for i, name in enumerate(names)},
        "label2id": {str(name): i for i, name in enumerate(names)},
    }


def _tensors(
    network: Network, origin: Origin, adapters: Adapters | None
) -> dict[str, Array | Deferred]:
    def stored(name: str, key: str, axes: tuple[int, ...]) -> Array:
        if adapters and key == "weight" and name in adapters.layers:
            return adapters.merged_weight(name, network).transpose(axes)
        return network.layers[name]._parameters[key].value.transpose(axes)

    tensors: dict[str, Array | Deferred] = dict(origin.spare)
    left_out = adapters.own_layers if adapters else set()
    for name, layer in network.layers.items():
        for key, weight in layer._parameters.items() if name not in left_out else ():
            axes = stored_axes(origin, name, layer, key, weight.ndim)
            shape = tuple(weight.shape[axis] for axis in axes)
            tensors[f"{name}.{key}"] = Deferred(shape, functools.partial(stored, name, key, axes))
    return {origin.stored_name(name): tensor for name, tensor in tensors.items()}


def write_pretrained(
    folder: PathLike,
    network: Network,
    origin: Origin | None,
    adapters: Adapters | None,
    metadata: Mapping[str, Any],
) -> None:
    if origin is None:
        raise TypeError(
            "save_pretrained() is for the models of from_pretrained(). Use save(); or, if this "
            "one is built around such a model, that model's save_pretrained(): they share weights"
        )
    config = origin.config
    if origin.task == "classify":
        config |= _labels(metadata, network.graph.outputs[0].shape[-1])
    files = {name: [content] for name, content in origin.files.items() if name != CONFIG}
    weights = encode(_tensors(network, origin, adapters), PYTORCH_METADATA)
    replace_files(checked_path(folder), {WEIGHTS: weights, **files, CONFIG: [json_bytes(config)]})
