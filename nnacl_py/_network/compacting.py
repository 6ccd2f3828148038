"""Which weights may be held in fewer bits, and reading those from a model's file."""

import numpy as np

from .._base.checks import Shape
from .._files.container import SavedFile
from .._graph.compact_parameter import CompactParameter
from ..layers import Dense, Embedding, TrainableFunction
from ..layers._storage import SCALES

FILE_TYPES = {"bfloat16": "BF16", "int8": "I8"}


def channel_axis(layer: TrainableFunction) -> int:
    """Returns the weight's axis of the layer's outputs or, for an embedding, its tied head's."""
    if not isinstance(layer, (Dense, Embedding)):
        raise ValueError(f"{layer!r} cannot hold its weight in fewer bits")
    return int(isinstance(layer, Dense))


def scales_shape(shape: Shape, axis: int) -> Shape:
    return (1, shape[1]) if axis else (shape[0], 1)


def read_compact(
    file: SavedFile, name: str, shape: Shape, storage: str, axis: int
) -> CompactParameter:
    elements, scales = file.read(name, shape, FILE_TYPES[storage]), None
    if storage == "int8":
        scales = file.read(name + SCALES, scales_shape(shape, axis))
        if not np.isfinite(scales).all():
            raise ValueError(f"{name}{SCALES} is not finite")
    return CompactParameter(elements, scales)
