"""A checkpoint's tensors, as the parameters of layers."""

import re
from collections.abc import Callable, Collection

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.checks import Shape
from .._files.shards import Shards
from .._graph.compact import STORAGES, CompactParameter
from .._graph.tensor import Parameter
from .._model.compacting import scales_shape
from ..layers import TrainableFunction
from ..layers._storage import storage_of, stored_arrays

# Buffers that older releases of transformers saved among a body's weights.
BUFFERS = re.compile(r"\.(position_ids|token_type_ids|inv_freq|attn\.bias|masked_bias)$")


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

    def shape(self, name: str) -> Shape:
        return self._shards.shapes[self._stored[self._plain_name(name)]]

    def rename(self, old: str, new: str) -> None:
        self._stored[self._plain_name(new)] = self._stored.pop(self._plain_name(old))
        self.unread.discard(self._plain_name(old))

    def check(self, name: str, shape: Shape, axes: tuple[int, ...]) -> None:
        """``axes`` transpose a weight of this shape to the checkpoint's layout."""
        if name not in self:
            raise ValueError(f"the tensor {name} is missing")
        self._shards.check(self._stored[self._plain_name(name)], tuple(shape[i] for i in axes))

    def parameter(self, name: str, shape: Shape, axes: tuple[int, ...]) -> Parameter:
        self.check(name, shape, axes)
        parameter = Parameter(np.broadcast_to(np.float32(0), shape))
        self._read_into(name, parameter.array.transpose(axes))
        return parameter

    def compact(
        self, name: str, shape: Shape, axes: tuple[int, ...], storage: str, channel_axis: int
    ) -> CompactParameter:
        """As :meth:`parameter`, rounded block by block where the file's rows are the channels."""
        self.check(name, shape, axes)
        if axes[0] != channel_axis:
            return CompactParameter.of(self.array(name).transpose(axes), storage, channel_axis)
        scales = np.zeros(scales_shape(shape, channel_axis)) if storage == "int8" else None
        whole = CompactParameter(np.broadcast_to(np.zeros((), STORAGES[storage]), shape), scales)
        targets, row = [array.transpose(axes) for array in stored_arrays({"": whole}).values()], 0
        for block in self._shards.blocks(self._stored[self._plain_name(name)]):
            part = CompactParameter.of(block.astype(np.float32, copy=False), storage, 0)
            for target, array in zip(targets, stored_arrays({"": part}).values()):
                target[row : row + len(block)] = array
            row += len(block)
        self.unread.discard(self._plain_name(name))
        return whole

    def array(self, name: str) -> Array:
        self.check(name, shape := self.shape(name), tuple(range(len(shape))))
        self._read_into(name, array := np.empty(shape, np.float32))
        return array

    def _read_into(self, name: str, target: Array) -> None:
        self._shards.read_into(self._stored[self._plain_name(name)], target)
        self.unread.discard(self._plain_name(name))

    def are_equal(self, a: str, b: str) -> bool:
        return self._shards.are_equal(*[self._stored[self._plain_name(name)] for name in (a, b)])

    def warn_of_unread(self, body: Collection[str]) -> None:
        """Of those that lie among the weights of the body, unlike another task's head."""
        parts = {self._plain_name(name).partition(".")[0] for name in body}
        if unread := sorted(
            self._stored[name]
            for name in self.unread
            if name.partition(".")[0] in parts and not BUFFERS.search(name)
        ):
            checks.warn(f"the config has no place for the tensors {checks.listing(unread, 3)}")


def give(layer: TrainableFunction, parameters: dict[str, Parameter]) -> None:
    """A model then finds the layer built, and draws nothing for it."""
    layer._parameters, layer._built = parameters, True
    if storage_of(parameters):
        layer.trainable = False
