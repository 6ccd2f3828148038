"""ONNX has an LSTM's and a GRU's gates in another order than PyTorch and we do."""

import numpy as np

from .._base.arrays import Array

_OUR_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


def our_columns(operator: str, units: int) -> Array:
    """Returns our column for each of the file's."""
    return np.concatenate([np.arange(units) + gate * units for gate in _OUR_GATES[operator]])
