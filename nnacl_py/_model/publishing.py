"""A pretrained model as a folder that transformers opens."""

import contextlib
import functools
from pathlib import Path

from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._files.folders import replace_files
from .._files.json_files import read_bytes, read_json
from .._files.shards import listed_shards
from .._files.tensors import Deferred, encode
from .adapters import Adapters
from .meaning import Meaningful
from .meaning_files import MOST_SETTINGS_BYTES, folder_files
from .network import Network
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

PYTORCH_METADATA = {"format": "pt"}
OTHER_WEIGHTS = (INDEX, "pytorch_model.bin", "tf_model.h5", "flax_model.msgpack")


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


def _has_same_tokens(folder: Path, origin: Origin) -> bool:
    earlier, own = read_json(folder / CONFIG, MOST_SETTINGS_BYTES), origin.config
    return all(earlier.get(key) == own.get(key) for key in ("model_type", "vocab_size"))


def earlier_files(folder: Path, origin: Origin) -> list[str]:
    """The files of a model in the folder that readers would take for the new one's."""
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


def write_pretrained(
    folder: PathLike, model: Meaningful, network: Network, adapters: Adapters | None
) -> None:
    if (origin := model._origin) is None:
        raise TypeError(
            "save_pretrained() is for the models of from_pretrained(). Use save(); or, if this "
            "one is built around such a model, that model's save_pretrained(): they share weights"
        )
    small_files = folder_files(model, network.graph.outputs[0].shape[-1])
    files = {name: [content] for name, content in small_files.items()}
    weights = encode(_tensors(network, origin, adapters), PYTORCH_METADATA)
    stale = earlier_files(Path(path := checked_path(folder)), origin)
    replace_files(path, {WEIGHTS: weights, **files}, stale)
