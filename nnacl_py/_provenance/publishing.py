"""A pretrained model as a folder that transformers opens."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._files.folders import replace_files
from .._files.json_files import json_bytes, json_object, read_bytes, read_json
from .._files.shards import listed_shards
from .._files.tensors import STORED_TYPES, Deferred, encode
from .._graph.compact_parameter import CompactParameter
from .._graph.tensor import Parameter
from .._network.network import Network
from ..layers._base import parameters_of
from .adapters import Adapters
from .meaning import Meaningful, origin_of, provenance_of
from .meaning_files import MOST_SETTINGS_BYTES, folder_files
from .origin import (
    ADAPTER_CONFIG,
    ADAPTER_FILES,
    COMPANIONS,
    CONFIG,
    INDEX,
    MODULES,
    SENTENCE_FILES,
    TOKENIZER_FILES,
    WEIGHTS,
    Origin,
    module_files,
    module_folders,
    stored_axes,
)
from .tokenizer_class import corrected_files

PYTORCH_METADATA = {"format": "pt"}
OTHER_WEIGHTS = (INDEX, "pytorch_model.bin", "tf_model.h5", "flax_model.msgpack")
HALF_TYPES = {"BF16": "bfloat16", "F16": "float16"}  # as safetensors and a config name them


def dtype_settings(config: Mapping[str, Any], stored_type: str) -> dict[str, str]:
    """Returns what a config must say beside weights of this type.

    Others than halves become float32.
    """
    keys = [key for key in ("dtype", "torch_dtype") if key in config]
    keys = keys or ["dtype"] * (stored_type in HALF_TYPES)
    return dict.fromkeys(keys, HALF_TYPES.get(stored_type, "float32"))


def _halved(values: Array, stored_type: str) -> Array | None:
    """Gives None if that would change any value."""
    if stored_type == "BF16":  # a float32's upper half
        bits = values.view(np.uint32)
        return None if bits.astype(np.uint16).any() else (bits >> 16).astype(np.uint16)
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    return halves if np.array_equal(halves, values) else None


def _as_they_came(
    tensors: dict[str, Deferred], config: Mapping[str, Any]
) -> tuple[dict[str, Deferred], str]:
    """Returns the tensors and their type: the checkpoint's, if it holds all of them exactly.

    Training moves a weight by less than a half's last bit, so rounding would undo much of it.
    """
    given = config.get("dtype", config.get("torch_dtype"))
    for kind, name in HALF_TYPES.items():
        blocks = (block for tensor in tensors.values() for block in tensor.blocks())
        halved = functools.partial(_halved, stored_type=kind)
        if name == given and all(halved(block) is not None for block in blocks):
            dtype = STORED_TYPES[kind]
            return {key: tensor.converted(halved, dtype) for key, tensor in tensors.items()}, kind
    return tensors, "F32"


def stored_tensors(
    network: Network, origin: Origin, adapters: Adapters | None
) -> dict[str, Deferred]:
    """Give the weights in a checkpoint's names and layouts, with any adapters merged in."""

    def stored(name: str, key: str, weight: Parameter, axes: tuple[int, ...]) -> Deferred:
        shape = tuple(weight.shape[axis] for axis in axes)
        if adapters and key == "weight" and name in adapters.layers:
            return Deferred(shape, lambda: adapters.merged_weight(name, network).transpose(axes))
        whole = Deferred(shape, lambda: weight.value.transpose(axes))
        if isinstance(weight, CompactParameter):  # a widened embedding may outweigh the model
            return whole._replace(make_blocks=functools.partial(weight.blocks, axes))
        return whole

    tensors = {name: Deferred(array.shape, array.view) for name, array in origin.spare.items()}
    left_out = adapters.own_layers if adapters else set()
    for name, layer in network.layers.items():
        for key, weight in parameters_of(layer).items() if name not in left_out else ():
            axes = stored_axes(origin, name, layer, key, weight.ndim)
            tensors[f"{name}.{key}"] = stored(name, key, weight, axes)
    return {origin.stored_name(name): tensor for name, tensor in tensors.items()}


def _has_same_tokens(folder: Path, origin: Origin) -> bool:
    earlier, own = read_json(folder / CONFIG, MOST_SETTINGS_BYTES), origin.config
    return all(earlier.get(key) == own.get(key) for key in ("model_type", "vocab_size"))


def earlier_files(folder: Path, origin: Origin) -> list[str]:
    """Returns the files of a model in the folder that readers would take for the new one's."""
    if not (folder / CONFIG).exists():
        if (folder / ADAPTER_CONFIG).exists():
            raise ValueError(
                f"{folder} holds adapters, which whoever opened it would add to this model; "
                "name another folder"
            )
        return []
    names = [*OTHER_WEIGHTS, *COMPANIONS, *SENTENCE_FILES, *ADAPTER_FILES]
    unreadable = contextlib.suppress(OSError, ValueError, LookupError, TypeError)
    with unreadable:
        names += listed_shards(folder / INDEX)
    with unreadable:
        modules = module_folders(read_bytes(folder / MODULES, MOST_SETTINGS_BYTES))
        names += module_files(folder, modules)
    with unreadable:
        # The user has put a tokenizer beside a model that has none.
        if origin.files.keys().isdisjoint(TOKENIZER_FILES) and _has_same_tokens(folder, origin):
            names = [name for name in names if name not in TOKENIZER_FILES]
    return names


def write_pretrained(folder: PathLike, model: Meaningful, network: Network) -> None:
    if (origin := origin_of(model)) is None:
        raise TypeError(
            "save_pretrained() is for the models of from_pretrained(). Use save(); or, if this "
            "one is built around such a model, that model's save_pretrained(): they share weights"
        )
    small_files = folder_files(model, network.graph.outputs[0].shape[-1])
    small_files |= corrected_files(small_files)
    config = json_object(small_files[CONFIG])
    stored = stored_tensors(network, origin, provenance_of(model).adapters)
    tensors, stored_type = _as_they_came(stored, config)
    small_files[CONFIG] = json_bytes(config | dtype_settings(config, stored_type))
    files = {name: [content] for name, content in small_files.items()}
    weights = encode(tensors, PYTORCH_METADATA)
    stale = earlier_files(Path(path := checked_path(folder)), origin)
    replace_files(path, {WEIGHTS: weights, **files}, stale)
