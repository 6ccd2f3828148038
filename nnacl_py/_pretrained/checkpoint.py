"""A checkpoint's tensors, as the parameters of layers."""

import re
from collections.abc import Callable, Collection

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Shape
from .._files.shards import Shards
from .._graph.compact_parameter import STORAGES, CompactParameter
from .._graph.tensor import Parameter
from .._network.compacting import scales_shape
from ..layers import TrainableFunction
from ..layers._inside import replace_parameters
from ..layers._storage import storage_of, stored_arrays

# Buffers that older releases of transformers saved among a body's weights.
BUFFERS = re.compile(r"\.(position_ids|token_type_ids|inv_freq|attn\.bias|masked_bias)$")
# transformers expects them in a body, although its last hidden states do not depend on them.
SPARE = ("pooler.dense.weight", "pooler.dense.bias", "embeddings.mask_token")


class Checkpoint:
    """Finds a tensor by any spelling of its name: ``plain_name`` makes them all one."""

    def __init__(self, shards: Shards, plain_name: Callable[[str], str]) -> None:
        self._shards, self._plain_name = shards, plain_name
        self._stored: dict[str, str] = {}
        for name in shards.shapes:
            if (first := self._stored.setdefault(plain_name(name), name)) != name:
                raise ValueError(f"the tensors {first} and {name} stand for the same weight")
        self.unread = set(self._stored)

    def __contains__(self, name: str) -> bool:
        return self._plain_name(name) in self._stored

    def names(self) -> list[str]:
        """Returns the tensors' plain names."""
        return list(self._stored)

    def stored_name(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"the tensor {name} is missing")
        return self._stored[self._plain_name(name)]

    def shape(self, name: str) -> Shape:
        return self._shards.shapes[self.stored_name(name)]

    def rename(self, old: str, new: str) -> None:
        self._stored[self._plain_name(new)] = self._stored.pop(self._plain_name(old))
        self.unread.discard(self._plain_name(old))

    def check(self, name: str, shape: Shape, axes: tuple[int, ...]) -> None:
        """``axes`` transpose a weight of this shape to the checkpoint's layout."""
        self._shards.check(self.stored_name(name), tuple(shape[i] for i in axes))

    def check_any_shape(self, name: str) -> None:
        self._shards.check(self.stored_name(name), self.shape(name))

    def parameter(self, name: str, shape: Shape, axes: tuple[int, ...]) -> Parameter:
        self.check(name, shape, axes)
        parameter = Parameter(np.broadcast_to(np.float32(0), shape))
        self._read_into(name, parameter.array.transpose(axes))
        return parameter

    def compact(
        self, name: str, shape: Shape, axes: tuple[int, ...], storage: str, channel_axis: int
    ) -> CompactParameter:
        """Reads as :meth:`parameter` does, rounding in blocks if the file's rows are channels."""
        self.check(name, shape, axes)
        if axes[0] != channel_axis:
            return CompactParameter.rounded(self.array(name).transpose(axes), storage, channel_axis)
        scales = np.zeros(scales_shape(shape, channel_axis)) if storage == "int8" else None
        whole = CompactParameter(np.broadcast_to(np.zeros((), STORAGES[storage]), shape), scales)
        targets, row = [array.transpose(axes) for array in stored_arrays({"": whole}).values()], 0
        for block in self._shards.blocks(self.stored_name(name)):
            part = CompactParameter.rounded(block.astype(np.float32, copy=False), storage, 0)
            for target, array in zip(targets, stored_arrays({"": part}).values()):
                target[row : row + len(block)] = array
            row += len(block)
        self.unread.discard(self._plain_name(name))
        return whole

    def array(self, name: str) -> Array:
        self.check_any_shape(name)
        self._read_into(name, array := np.empty(self.shape(name), np.float32))
        return array

    def _read_into(self, name: str, target: Array) -> None:
        self._shards.read_into(self.stored_name(name), target)
        self.unread.discard(self._plain_name(name))

    def are_equal(self, a: str, b: str) -> bool:
        return self._shards.are_equal(self.stored_name(a), self.stored_name(b))

    def check_all_read(self, prefix: str, layers: Collection[str]) -> None:
        """Refuse what is left under the body's prefix or in these layers.

        The checkpoint was made with those tensors, so without them it would answer otherwise.
        """
        starts = tuple(f"{self._plain_name(name)}." for name in layers)
        if unread := sorted(
            self._stored[name]
            for name in self.unread
            if name.startswith(starts) or self._stored[name].startswith(f"{prefix}.")
            if not (BUFFERS.search(name) or name in SPARE)
        ):
            raise ValueError(
                f"the config has no place for the tensors {checks.listing(unread, 3)}; "
                "give the config that belongs to these weights, or delete those tensors"
            )


def give(layer: TrainableFunction, parameters: dict[str, Parameter]) -> None:
    """Gives a layer its parameters.

    A model then finds the layer built, and draws nothing for it.
    """
    replace_parameters(layer, parameters)
    if storage_of(parameters):
        layer.trainable = False
