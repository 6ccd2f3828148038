"""Giving a file's weights to layers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._graph.composite import Composite, Site
from ..._graph.tensor import Parameter, Tensor
from ...layers._builtin import BuiltinLayer
from ...layers._composed import Layer
from .survey import Survey

MAX_ROW_ELEMENTS = 1 << 26  # where a table with an entry for each feature is needed

# Files do not say what was trained. These are the names that exporters give to the constants that
# they fold, and that people give to buffers.
_NOT_TRAINED = re.compile(
    r"""
    onnx::.* | /.* | \d+ | (const|scalar|lifted_tensor|convert_element_type|_to_copy)[^.]*
    | (val|add|sub|mul|div|pow|neg|exp|sin|cos|cat|stack|view|expand|repeat|slice|select|clone
       |(un)?squeeze|permute|transpose|arange|where|tri[lu]|(ones|zeros|full)(_like)?|to|eye)(_\d+)?
    | (.*[._])? (mean|std|var|mask|pe|freqs?|(sin|cos)(_cached)?)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def looks_trained(name: str, survey: Survey) -> bool:
    array = survey.initializers[name]
    if array.dtype.kind != "f" or array.size < 2:
        return False
    if survey.is_from_keras:
        is_named_so = "ReadVariableOp" in name or "Gather" in survey.reading_operators(name)
    else:
        is_named_so = not _NOT_TRAINED.fullmatch(name)
    return is_named_so and bool(-1e4 < array.min() <= array.max() < 1e4)  # masks hold huge numbers


class Weights(Layer):
    """Holds trained arrays that belong to no built-in layer, such as an embedding table."""

    _built = True

    def hold(self, key: str, array: Array) -> Tensor:
        self._parameters = {**self._parameters, key: Parameter(array)}
        return self.weight(key)


def adopt(layer: BuiltinLayer, x: Tensor, weights: Mapping[str, Any]) -> None:
    """Builds the layer for x, with these weights. A single value serves every channel."""
    declared, arrays = layer._declared(x.shape), {}
    for key, wanted in declared.items():
        array = np.asarray(weights[key], np.float32)
        if array.size == 1 and math.prod(wanted.shape) <= MAX_ROW_ELEMENTS:
            array = np.broadcast_to(array.reshape(()), wanted.shape)
        if array.shape != wanted.shape:
            raise ValueError(f"its {key} has shape {array.shape}, not {wanted.shape}")
        arrays[key] = array
    layer._shape_to_build = x.shape
    layer._adopt(declared, arrays)


class ByChannel(Composite):
    """A layer with a weight for each channel, to be built once the order of the axes is settled.

    ``axis`` is the one along which the weights vary. With None, the innermost will serve.
    """

    layer: BuiltinLayer
    weights: dict[str, Array]
    axis: int | None

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["x"]


def varying_axes(x: Tensor, *constants: Array) -> list[int] | None:
    """Those of x along which constants vary, or None if they would not leave its shape alone."""
    shape = np.broadcast_shapes(*(constant.shape for constant in constants))
    if len(shape) > x.ndim:
        return None
    axes = [axis for axis, size in enumerate(shape, x.ndim - len(shape)) if size != 1]
    return axes if all(x.shape[axis] == shape[axis - x.ndim] for axis in axes) else None
