"""Loading weights by name, in our layouts or PyTorch's."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .. import layers
from .._base import checks
from .._base.arrays import Array, real_array
from .._files.container import PathLike, read_foreign_tensors
from .._files.formats import FROM_PYTORCH
from ..layers._convolution import WindowedLayer
from .feature_order import feature_orders, uses_of
from .network import Network

# What PyTorch's DataParallel and compile() put before the names of the module that they wrap.
WRAPPER_PREFIXES = ("module.", "_orig_mod.")


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _may_be_live(array: Array, live_owners: set[int]) -> bool:
    owner = _owner(array)
    return id(owner) in live_owners or not owner.flags.owndata


def load_arrays(live: dict[str, Array], given: Mapping[str, Any], strict: bool) -> list[str]:
    if isinstance(given, (str, os.PathLike)):
        raise TypeError(
            "state must map names to arrays, not be a path; use load_model() for a saved model, "
            f"or {FROM_PYTORCH}"
        )
    if not isinstance(given, Mapping):
        raise TypeError(f"state must map names to arrays, not be a {type(given).__name__}")
    arrays = {key: real_array(key, given[key]) for key in live if key in given}
    misshapen = {
        key: array.shape for key, array in arrays.items() if array.shape != live[key].shape
    }
    missing, unknown = (
        [key for key in live if key not in given],
        [str(key) for key in given if key not in live],
    )
    shapes = [f"{key} is {shape}, not {live[key].shape}" for key, shape in misshapen.items()]
    faults = {"missing": missing, "unknown": unknown, "wrong shape": shapes}
    report = "; ".join(f"{fault}: {checks.listing(keys)}" for fault, keys in faults.items() if keys)
    if report and checks.flag("strict", strict):
        raise ValueError(f"the weights do not fit the model ({report})")
    if report and len(arrays) == len(misshapen):
        raise ValueError(f"none of the weights fit the model ({report})")
    # Converted first: that may fail, and the sources may be the live arrays in another order.
    owners = {id(_owner(array)) for array in live.values()}
    converted = {
        key: array.astype(np.float32, copy=_may_be_live(array, owners))
        for key, array in arrays.items()
        if key not in misshapen
    }
    for key, array in converted.items():
        live[key][...] = array
    return [*missing, *unknown, *misshapen]


def _unwrapped(given: Mapping[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Without the wrappers' prefixes, unless the model's own names have them."""
    state = {str(k): v for k, v in given.items() if not str(k).endswith("num_batches_tracked")}
    while state and not any(key in wanted for key in state):
        prefix = next((p for p in WRAPPER_PREFIXES if all(k.startswith(p) for k in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    # Parts of a network may be compiled by themselves.
    plain = {k if k in wanted else k.replace("._orig_mod.", "."): v for k, v in state.items()}
    return plain if len(plain) == len(state) else state


def _in_our_layout(layer: layers.TrainableFunction, key: str, array: Array) -> Array:
    if key != "weight":
        return array
    if isinstance(layer, WindowedLayer) and array.ndim in (3, 4):
        return (array if array.ndim == 4 else array[:, :, None]).transpose(2, 3, 1, 0)
    if isinstance(layer, layers.PReLU) and array.shape == (1,):
        return np.broadcast_to(array, layer.params[key].shape)
    return array.T if isinstance(layer, layers.Dense) else array


def from_torch(network: Network, weights: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    live = {
        f"{name}.{key}": (name, key, array.shape)
        for name, layer in network.layers.items()
        for key, array in layer._own_arrays().items()
    }
    given = weights if isinstance(weights, Mapping) else read_foreign_tensors(weights)
    state, fitting = _unwrapped(given, live), {}
    for entry, (name, key, shape) in live.items():
        if entry in state:
            array = real_array(entry, state[entry])
            state[entry] = _in_our_layout(network.layers[name], key, array)
            if state[entry].shape == shape:
                fitting[entry] = name
    uses, row_shapes = uses_of(network)
    orders = feature_orders(uses, row_shapes, len(network.graph.inputs), set(fitting.values()))
    for entry, name in fitting.items():
        calls = [use for use in uses if use.name == name and use.layer is network.layers[name]]
        rows = _agreed(name, [orders.get(use.inputs[0]) for use in calls])
        columns = _agreed(name, [orders.get(use.output) for use in calls])
        if state[entry].ndim == 2 and rows is not None:
            state[entry] = state[entry][rows]
        if columns is not None:
            state[entry] = state[entry][..., columns]
    return state


def _agreed(name: str, orders: Sequence[Any]) -> Array | None:
    if not all(np.array_equal(order, orders[0]) for order in orders):
        raise ValueError(
            f"the calls of {name} see PyTorch's features in different orders; "
            "convert the weights yourself and use load_state_dict()"
        )
    return orders[0] if orders else None
