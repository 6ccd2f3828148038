"""A model's weights from and to PyTorch's names and layouts."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .. import layers
from .._base.arrays import Array, real_array
from .._files import formats
from .._files.container import PathLike, checked_path, read_foreign_tensors
from .._files.replacing import replace_file
from .._files.tensors import encode
from ..layers._base import can_learn
from ..layers._convolution import WindowedLayer
from ..layers._inside import own_arrays_of, torch_order_of
from ..layers._recurrent import Recurrent
from .feature_order import feature_orders, uses_of
from .network import Network

# What PyTorch's DataParallel and compile() put before the names of the module that they wrap.
WRAPPER_PREFIXES = ("module.", "_orig_mod.")
BATCH_COUNT = "num_batches_tracked"
PROJECTIONS = {"query": "q_proj_weight", "key": "k_proj_weight", "value": "v_proj_weight"}

ORDERS_PROPERTY = "nnacl_py.torch_order"  # of an ONNX file
Orders = tuple[Array | None, Array | None]  # PyTorch's places of a layer's inputs and outputs


def unwrapped(given: Mapping[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Drops the wrappers' prefixes from the names, unless the model's own names have them."""
    state = {str(key): value for key, value in given.items()}
    while state and not any(key in wanted for key in state):
        prefix = next((p for p in WRAPPER_PREFIXES if all(k.startswith(p) for k in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    # Parts of a network may be compiled by themselves.
    plain = {k if k in wanted else k.replace("._orig_mod.", "."): v for k, v in state.items()}
    return plain if len(plain) == len(state) else state


def _torch_key(layer: layers.TrainableFunction, key: str) -> str:
    return re.sub("_[ih]h", r"\g<0>_l0", key) if isinstance(layer, Recurrent) else key


def torch_axes(layer: layers.TrainableFunction, key: str, ndim: int) -> tuple[int, ...]:
    """Returns PyTorch's axis for each of ours."""
    if isinstance(layer, WindowedLayer) and ndim == 4:
        return 2, 3, 1, 0
    is_linear = isinstance(layer, (layers.Dense, layers.Conv1D, WindowedLayer, Recurrent))
    is_reversed = is_linear and key.startswith("weight")
    return tuple(range(ndim))[:: -1 if is_reversed else 1]


def in_our_layout(layer: layers.TrainableFunction, key: str, array: Array) -> Array:
    if isinstance(layer, WindowedLayer) and array.ndim == 3:  # a signal, as an image of one line
        array = array[:, :, None]
    if isinstance(layer, layers.PReLU) and array.shape == (1,):
        return np.broadcast_to(array, layer.params[key].shape)
    return array.transpose(torch_axes(layer, key, array.ndim))


def checked_order(name: str, order: Sequence[int]) -> tuple[int, ...]:
    """Returns a layer's ``torch_order``, as a file has it."""
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"the torch_order of {name} is not an order of its features")
    return tuple(map(int, order))


def _agreed(name: str, orders: Sequence[Any]) -> Array | None:
    if not all(np.array_equal(order, orders[0]) for order in orders):
        raise ValueError(
            f"the calls of {name} see PyTorch's features in different orders; "
            "convert the weights yourself and use load_state_dict()"
        )
    return orders[0] if orders else None


def _told_orders(layer: layers.TrainableFunction) -> Orders:
    order = np.array(told) if (told := torch_order_of(layer)) else None
    return (order, None) if isinstance(layer, layers.Dense) else (None, order)


def _orders(network: Network, names: Collection[str]) -> dict[str, Orders]:
    told = (name for name in names if torch_order_of(network.layers[name]) is not None)
    found = {name: _told_orders(network.layers[name]) for name in told}
    if not (names := dict.fromkeys(name for name in names if name not in found)):
        return found
    uses, row_shapes = uses_of(network)
    orders = feature_orders(uses, row_shapes, len(network.graph.inputs), names)
    for name in names:
        calls = [use for use in uses if use.name == name and use.layer is network.layers[name]]
        rows = _agreed(name, [orders.get(use.inputs[0]) for use in calls])
        found[name] = rows, _agreed(name, [orders.get(use.output) for use in calls])
    return found


def _reordered(array: Array, rows: Array | None, columns: Array | None) -> Array:
    if array.ndim == 2 and rows is not None:
        array = array[rows]
    return array if columns is None else array[..., columns]


def _as_in_torch(layer: layers.TrainableFunction, key: str, array: Array, orders: Orders) -> Array:
    inverses = [order if order is None else np.argsort(order) for order in orders]
    return _reordered(array, *inverses).transpose(np.argsort(torch_axes(layer, key, array.ndim)))


def told_weight_to_torch(layer: layers.TrainableFunction, key: str) -> Array:
    """Returns an array of an imported layer, which knows PyTorch's order of its features."""
    return _as_in_torch(layer, key, own_arrays_of(layer)[key], _told_orders(layer))


def told_weight_from_torch(layer: layers.TrainableFunction, key: str, array: Array) -> Array:
    """Is the inverse of :func:`told_weight_to_torch`."""
    return _reordered(in_our_layout(layer, key, array), *_told_orders(layer))


def _attention_names(network: Network) -> list[str]:
    """Finds attention by its inner layers, since a loaded ``Layer`` has no class of its own."""
    return [
        name
        for name in network.layers
        if all(
            isinstance(network.layers.get(f"{name}.{part}"), layers.Dense)
            for part in (*PROJECTIONS, "output")
        )
    ]


def _unpack_attention(name: str, state: dict[str, Any]) -> None:
    """Gives the weights of a ``torch.nn.MultiheadAttention`` our names."""
    for key in "weight", "bias":
        if (entry := f"{name}.in_proj_{key}") in state:
            packed = np.atleast_1d(real_array(entry, state.pop(entry)))
            state |= zip((f"{name}.{p}.{key}" for p in PROJECTIONS), np.array_split(packed, 3))
    renamed = {f"out_proj.{key}": f"output.{key}" for key in ("weight", "bias")}
    for theirs, ours in (renamed | {v: f"{k}.weight" for k, v in PROJECTIONS.items()}).items():
        if f"{name}.{theirs}" in state:
            state[f"{name}.{ours}"] = state.pop(f"{name}.{theirs}")


def _pack_attention(name: str, state: dict[str, Array]) -> None:
    for key in "weight", "bias":
        if f"{name}.output.{key}" not in state:
            continue
        parts = [state.pop(f"{name}.{part}.{key}") for part in PROJECTIONS]
        if len({part.shape for part in parts}) == 1:
            state[f"{name}.in_proj_{key}"] = np.concatenate(parts)
        elif len({len(part) for part in parts}) == 1:  # the context has another width
            state |= zip((f"{name}.{theirs}" for theirs in PROJECTIONS.values()), parts)
        else:
            raise ValueError(f"{name} has fewer kv_heads than heads, which PyTorch cannot pack")
        state[f"{name}.out_proj.{key}"] = state.pop(f"{name}.output.{key}")


def from_torch(network: Network, weights: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    live = {
        f"{name}.{_torch_key(layer, key)}": (name, key, array.shape)
        for name, layer in network.layers.items()
        for key, array in own_arrays_of(layer).items()
    }
    given = weights if isinstance(weights, Mapping) else read_foreign_tensors(weights)
    uncounted = {key: value for key, value in given.items() if not str(key).endswith(BATCH_COUNT)}
    state, fitting = unwrapped(uncounted, live), {}
    for name in _attention_names(network):
        _unpack_attention(name, state)
    for entry, (name, key, shape) in live.items():
        if entry in state:
            array = in_our_layout(network.layers[name], key, real_array(entry, state.pop(entry)))
            state[f"{name}.{key}"] = array
            if array.shape == shape:
                fitting[f"{name}.{key}"] = name
    orders = _orders(network, dict.fromkeys(fitting.values()))
    return state | {entry: _reordered(state[entry], *orders[n]) for entry, n in fitting.items()}


def to_torch(network: Network, pack_attention: bool) -> dict[str, Array]:
    """Returns copies of the weights, in PyTorch's names and layouts."""
    weighted = {name: layer for name, layer in network.layers.items() if can_learn(layer)}
    state, orders = {}, _orders(network, weighted)
    for name, layer in weighted.items():
        for key, array in own_arrays_of(layer).items():
            converted = _as_in_torch(layer, key, array, orders[name])
            state[f"{name}.{_torch_key(layer, key)}"] = converted.copy()
        if isinstance(layer, layers.BatchNorm):
            state[f"{name}.{BATCH_COUNT}"] = np.zeros((), np.int64)
    for name in _attention_names(network) if pack_attention else ():
        _pack_attention(name, state)
    return state


def write_for_torch(path: PathLike, state: Mapping[str, Array]) -> None:
    formats.check_suffix(path := checked_path(path), formats.SAFETENSORS)
    replace_file(path, encode(state, {"format": "pt"}))
