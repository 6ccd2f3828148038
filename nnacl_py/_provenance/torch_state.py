"""Where each entry of a PyTorch module's ``state_dict`` lies in the model that was made from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.arrays import Array, real_array
from .._files.container import PathLike, SavedFile, read_foreign_tensors
from .._network.network import Network
from .._network.torch_layouts import told_weight_from_torch, told_weight_to_torch, unwrapped
from .._network.weights import load_state
from ..layers._inside import own_arrays_of

KEPT_PREFIX = "torch/"  # of the names of a file's tensors


class Place(NamedTuple):
    """Names a layer's array. ``shape`` is PyTorch's."""

    layer: str
    key: str
    shape: tuple[int, ...]


class Count(NamedTuple):
    """Stands for a buffer that counts passes in training, such as ``num_batches_tracked``."""

    start: int  # at the model's step 0
    per_step: int


class Kept(NamedTuple):
    """Holds an entry that never changes. If it is read, the graph has its values as constants."""

    array: Array
    is_read: bool


Entry = Place | Count | Kept


def _shape(entry: Entry) -> tuple[int, ...]:
    if isinstance(entry, Count):
        return ()
    return entry.shape if isinstance(entry, Place) else entry.array.shape


class TorchState(NamedTuple):
    entries: Mapping[str, Entry]

    def fits(self, network: Network) -> bool:
        """Tells whether the entries are the network's arrays, which adapters would add to."""
        places = {f"{e.layer}.{e.key}" for e in self.entries.values() if isinstance(e, Place)}
        return places == network.live_arrays().keys()

    def advanced(self, steps: int) -> "TorchState":
        """Returns the record for a model whose step 0 is this step of the present one."""
        counts = {name: e for name, e in self.entries.items() if isinstance(e, Count)}
        later = {name: e._replace(start=e.start + steps * e.per_step) for name, e in counts.items()}
        return TorchState({**self.entries, **later})

    def state_dict(self, network: Network, step: int) -> dict[str, Array]:
        state = {}
        for name, entry in self.entries.items():
            if isinstance(entry, Place):
                array = told_weight_to_torch(network.layers[entry.layer], entry.key)
                state[name] = array.reshape(entry.shape).copy()
            elif isinstance(entry, Count):
                state[name] = np.array(entry.start + step * entry.per_step, np.int64)
            else:
                state[name] = entry.array.copy()
        return state

    def loaded(
        self, network: Network, step: int, weights: PathLike | Mapping[str, Any], strict: bool
    ) -> tuple["TorchState", list[str]]:
        """Copies a ``state_dict`` into the network. Returns the new record and what it skipped."""
        given = weights if isinstance(weights, Mapping) else read_foreign_tensors(weights)
        given = unwrapped(given, self.entries)
        entries, ours, skipped = dict(self.entries), dict[str, Array](), list[str]()
        for name, value in given.items():
            entry = entries.get(name)
            if entry is None or (array := real_array(name, value)).shape != _shape(entry):
                skipped.append(name)
            elif isinstance(entry, Place):
                layer = network.layers[entry.layer]
                ours[f"{entry.layer}.{entry.key}"] = told_weight_from_torch(layer, entry.key, array)
            elif isinstance(entry, Count):
                entries[name] = entry._replace(start=int(array) - step * entry.per_step)
            elif entry.is_read and not np.array_equal(array, entry.array, equal_nan=True):
                raise ValueError(
                    f"the buffer {name} is a constant of this model, and the weights change it; "
                    "load them into the module, and call from_torch() again"
                )
            else:
                entries[name] = entry._replace(array=array.astype(entry.array.dtype))
        # Files of tied weights hold only one of their names.
        skipped += [
            name
            for name, e in entries.items()
            if name not in given and not (isinstance(e, Place) and f"{e.layer}.{e.key}" in ours)
        ]
        if skipped and checks.flag("strict", strict):
            raise ValueError(
                "the weights do not fit the model (missing, unknown or of the wrong shape: "
                f"{checks.listing(skipped)})"
            )
        load_state(network, ours, strict=False)
        return TorchState(entries), skipped

    def described(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Returns a file's entry and arrays."""
        kept = {name: e for name, e in self.entries.items() if isinstance(e, Kept)}
        described = {
            name: {"is_read": kept[name].is_read} if name in kept else entry._asdict()
            for name, entry in self.entries.items()
        }
        return described, {KEPT_PREFIX + name: entry.array for name, entry in kept.items()}

    @classmethod
    def restored(
        cls, described: Mapping[str, Any], file: SavedFile, network: Network
    ) -> "TorchState":
        entries: dict[str, Entry] = {}
        for name, fields in described.items():
            if "layer" in fields:
                place = entries[name] = Place(
                    fields["layer"], fields["key"], tuple(fields["shape"])
                )
                array = own_arrays_of(network.layers[place.layer])[place.key]
                if array.size != np.prod(place.shape):
                    raise ValueError(f"{name} cannot have the shape {place.shape}")
            elif "start" in fields:
                entries[name] = Count(
                    *(checks.integer(k, fields[k], -(2**62), 2**62) for k in Count._fields)
                )
            else:
                entries[name] = Kept(
                    file.read(KEPT_PREFIX + name, dtype=None), bool(fields["is_read"])
                )
        return cls(entries)
