"""Loading weights by name."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from .._files.formats import FROM_PYTORCH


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
