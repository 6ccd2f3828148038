"""Loading weights by name."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from .._base.checks import Shape
from .._files.formats import FROM_PYTORCH
from .._graph.compact_parameter import CompactParameter
from .._graph.composite import blaming
from ..layers._base import parameters_of
from ..layers._inside import forget_entropy
from ..layers._storage import SCALES, storage_of, stored_arrays
from .compacting import channel_axis
from .network import Network


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _may_be_live(array: Array, live_owners: set[int]) -> bool:
    owner = _owner(array)
    return id(owner) in live_owners or not owner.flags.owndata


def load_state(network: Network, given: Mapping[str, Any], strict: bool) -> list[str]:
    """Copies arrays into a network's, and returns the names of those that were skipped.

    A weight that is held in fewer bits takes floats, and rounds them.
    """
    live, layers = network.live_arrays(), {}
    for name, layer in network.layers.items():
        if storage_of(parameters_of(layer)):
            layers[f"{name}.weight"] = layer
    scales = {key + SCALES for key in layers}
    shapes = {key: array.shape for key, array in live.items() if key not in scales}
    arrays, skipped = _fitting(shapes, given, strict)
    # Converted first: that may fail, and the sources may be the live arrays in another order.
    owners, converted = {id(_owner(array)) for array in live.values()}, {}
    for key, array in arrays.items():
        converted[key] = array.astype(np.float32, copy=_may_be_live(array, owners))
        if key in layers:
            storage, axis = str(storage_of(parameters_of(layers[key]))), channel_axis(layers[key])
            with blaming(functools.partial(str, key)):
                converted |= stored_arrays(
                    {key: CompactParameter.rounded(converted[key], storage, axis)}
                )
    for key, array in converted.items():
        live[key][...] = array
    for name, layer in network.layers.items():
        if any(f"{name}.{key}" in converted for key in parameters_of(layer)):
            forget_entropy(layer)  # if it now equals another layer, that is meant
    return skipped


def _fitting(
    shapes: Mapping[str, Shape], given: Mapping[str, Any], strict: bool
) -> tuple[dict[str, Array], list[str]]:
    """Returns the arrays that fit, and the names of all that are missing or do not."""
    if isinstance(given, (str, os.PathLike)):
        raise TypeError(
            "state must map names to arrays, not be a path; use load_model() for a saved model, "
            f"or {FROM_PYTORCH}"
        )
    if not isinstance(given, Mapping):
        raise TypeError(f"state must map names to arrays, not be a {type(given).__name__}")
    arrays = {key: real_array(key, given[key]) for key in shapes if key in given}
    misshapen = {key: array.shape for key, array in arrays.items() if array.shape != shapes[key]}
    missing, unknown = (
        [key for key in shapes if key not in given],
        [str(key) for key in given if key not in shapes],
    )
    wrong = [f"{key} is {shape}, not {shapes[key]}" for key, shape in misshapen.items()]
    faults = {"missing": missing, "unknown": unknown, "wrong shape": wrong}
    report = "; ".join(f"{fault}: {checks.listing(keys)}" for fault, keys in faults.items() if keys)
    if report and checks.flag("strict", strict):
        raise ValueError(f"the weights do not fit the model ({report})")
    if report and len(arrays) == len(misshapen):
        raise ValueError(f"none of the weights fit the model ({report})")
    fitting = {key: array for key, array in arrays.items() if key not in misshapen}
    return fitting, [*missing, *unknown, *misshapen]
