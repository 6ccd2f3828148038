"""Giving a file's weights to layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._graph.composite import Composite, Site
from ..._graph.tensor import Parameter, Tensor
from ...layers._builtin import BuiltinLayer
from ...layers._composed import Layer


class Weights(Layer):
    """Holds trained arrays that belong to no built-in layer, such as an embedding table."""

    _built = True

    def hold(self, key: str, array: Array) -> Tensor:
        self._parameters = {**self._parameters, key: Parameter(array)}
        return self.weight(key)


def adopt(layer: BuiltinLayer, x: Tensor, weights: Mapping[str, Any]) -> None:
    """Builds the layer for x, with these weights."""
    declared, arrays = layer._declared(x.shape), {}
    for key, wanted in declared.items():
        array = np.asarray(weights[key], np.float32)
        if array.shape != wanted.shape:
            raise ValueError(f"its {key} has shape {array.shape}, not {wanted.shape}")
        arrays[key] = array
    layer._shape_to_build = x.shape
    layer._adopt(declared, arrays)


class ByChannel(Composite):
    """A layer with a weight for each channel, to be built once the order of the axes is settled."""

    layer: BuiltinLayer
    weight: Array
    axis: int  # along which the weight varies

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["x"]


class LayerToCall(Composite):
    """A composed layer that gives the likes of ``x``, to be called in the model's final graph."""

    layer: Layer

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["x"]


def varying_axes(x: Tensor, *constants: Array) -> list[int] | None:
    """Those of x along which constants vary, or None if they would not leave its shape alone."""
    shape = np.broadcast_shapes(*(constant.shape for constant in constants))
    if len(shape) > x.ndim:
        return None
    axes = [axis for axis, size in enumerate(shape, x.ndim - len(shape)) if size != 1]
    return axes if all(x.shape[axis] == shape[axis - x.ndim] for axis in axes) else None
