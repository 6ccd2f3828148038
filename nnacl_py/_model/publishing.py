"""A pretrained model as a folder that transformers opens."""

import functools

from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._files.replacing import replace_files
from .._files.tensors import Deferred, encode
from .adapters import Adapters
from .meaning import Meaningful
from .meaning_files import folder_files
from .network import Network
from .origin import CONFIG, WEIGHTS, Origin, stored_axes

PYTORCH_METADATA = {"format": "pt"}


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
    folder: PathLike, model: Meaningful, network: Network, adapters: Adapters | None
) -> None:
    if (origin := model._origin) is None:
        raise TypeError(
            "save_pretrained() is for the models of from_pretrained(). Use save(); or, if this "
            "one is built around such a model, that model's save_pretrained(): they share weights"
        )
    small_files = folder_files(model, network.graph.outputs[0].shape[-1])
    files = {name: [content] for name, content in small_files.items() if name != CONFIG}
    weights = encode(_tensors(network, origin, adapters), PYTORCH_METADATA)
    replace_files(checked_path(folder), {WEIGHTS: weights, **files, CONFIG: [small_files[CONFIG]]})
