"""Loading weights by name, in our layouts or PyTorch's."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _checks, layers
from ._arrays import Array, real_array
from ._checks import Shape
from ._engine.node import Node
from ._files.container import PathLike, read_foreign_tensors
from ._files.formats import FROM_PYTORCH
from .layers._convolution import WindowedLayer

# These treat each feature by itself, so a flattened image's order passes through them.
FEATUREWISE = (layers.Activation, layers.Dropout, layers.PReLU, layers.BatchNorm, layers.LayerNorm)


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
    report = "; ".join(
        f"{fault}: {_checks.listing(keys)}" for fault, keys in faults.items() if keys
    )
    if report and _checks.flag("strict", strict):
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


def chw_positions(row_shape: Shape) -> Array:
    """For each feature of a flattened channels-last row, its place when channels come first."""
    order = np.arange(math.prod(row_shape)).reshape(row_shape[-1], *row_shape[:-1])
    return np.moveaxis(order, 0, -1).reshape(-1)


def _converted(
    layer: layers.TrainableFunction, key: str, array: Array, order: Array | None
) -> Array:
    if isinstance(layer, WindowedLayer) and key == "weight" and array.ndim in (3, 4):
        return (array if array.ndim == 4 else array[:, :, None]).transpose(2, 3, 1, 0)
    if isinstance(layer, layers.Dense):
        if key != "weight":
            return array
        array = array.T
    return array[order] if order is not None and array.shape[:1] == order.shape else array


def from_torch(
    nodes: Sequence[Node], row_shapes: Sequence[Shape], weights: PathLike | Mapping[str, Any]
) -> dict[str, Any]:
    given = weights if isinstance(weights, Mapping) else read_foreign_tensors(weights)
    result = {
        key: value for key, value in given.items() if not str(key).endswith("num_batches_tracked")
    }
    orders: dict[int, Array] = {}
    for node in nodes:
        layer, source = node.layer, node.inputs[0]
        order = orders.get(source) if isinstance(layer, (*FEATUREWISE, layers.Dense)) else None
        for key in (*layer.params, *layer.state):
            if (name := f"{node.name}.{key}") in result:
                result[name] = _converted(layer, key, real_array(name, result[name]), order)
        flattens = (
            isinstance(layer, (layers.Flatten, layers.Reshape))
            and len(row_shapes[node.output]) == 1
        )
        if flattens and len(row_shapes[source]) == 3:
            orders[node.output] = chw_positions(row_shapes[source])
        elif source in orders and (flattens or isinstance(layer, FEATUREWISE)):
            orders[node.output] = orders[source]
    return result
