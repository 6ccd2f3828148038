"""Giving imported weights to layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._graph.composite import Composite, Site
from .._graph.tensor import Parameter, Tensor
from .._network.torch_layouts import torch_axes
from ..layers._builtin import BuiltinLayer, Declared
from ..layers._composed import Layer
from ..layers._convolution import WindowedLayer
from ..layers._inside import build_from, called_with
from .values import permuted


class Weights(Layer):
    """Holds trained arrays that belong to no built-in layer, such as an embedding table."""

    _built = True

    def hold(self, key: str, array: Array) -> Tensor:
        self._parameters = {**self._parameters, key: Parameter(array)}
        return self.weight(key)


def adopt(layer: BuiltinLayer, x: Tensor, weights: Mapping[str, Any]) -> None:
    """Builds the layer for x, with these weights."""

    def read(key: str, wanted: Declared) -> Array:
        array = np.asarray(weights[key], np.float32)
        if array.shape != wanted.shape:
            raise ValueError(f"its {key} has shape {array.shape}, not {wanted.shape}")
        return array

    build_from(layer, x.shape, read)


class Applied(Composite):
    """Calls a layer with weights that are not its own: the node's inputs, in PyTorch's layout.

    The layer's own inputs are x0, x1 and so on. No file can hold such a call.
    """

    layer: BuiltinLayer

    def parted(self, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the layer's inputs, and its weights by name."""
        weights = {key: x for key, x in inputs.items() if not key[1:].isdigit()}
        return [x for key, x in inputs.items() if key not in weights], weights

    def laid_out(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the weights in the layer's layout."""
        laid = {}
        for key, x in weights.items():
            x = x[:, :, None] if isinstance(self.layer, WindowedLayer) and x.ndim == 3 else x
            laid[key] = permuted(x, torch_axes(self.layer, key, x.ndim))
        return laid

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        xs, weights = self.parted(inputs)
        return called_with(self.layer, site, self.laid_out(weights), xs)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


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
