"""PyTorch's tensors as ours: their types, and constants."""

from typing import Any

import numpy as np
import torch

from .. import functional as F
from .._base.arrays import Array
from .._graph.tensor import BOOL, FLOAT, INT, Tensor
from .._lowering.values import call_behind, expanded, require

DTYPES = {torch.float32: FLOAT, torch.int64: INT, torch.int32: INT, torch.bool: BOOL}


def dtype_of(example: torch.Tensor) -> np.dtype[Any]:
    """Returns the type in which we hold a tensor, or refuses the tensor."""
    require(example.device.type == "cpu", f"on the device {example.device.type}")
    require(
        example.layout == torch.strided and not example.is_nested, "of a sparse or nested tensor"
    )
    require(example.dtype in DTYPES, f"of {str(example.dtype).removeprefix('torch.')}")
    return DTYPES[example.dtype]


def tensor_of(constant: torch.Tensor) -> Tensor:
    """Makes a constant of our graph. Along an axis where it repeats itself, it is stored once."""
    require(not constant.is_complex(), "of complex numbers")
    require(constant.layout == torch.strided, "of a sparse tensor")
    array = (constant.float() if constant.is_floating_point() else constant).numpy(force=True)
    for axis in range(array.ndim if array.size else 0):
        bits = array.view(np.int32) if array.dtype == FLOAT else array
        if (bits == bits.take([0], axis)).all():
            array = array.take([0], axis)
    array = array.reshape(()) if array.size == 1 else array
    return expanded(F.asarray(array), tuple(constant.shape))


def unexpanded(x: Any) -> Any:
    """Returns what a tensor was broadcast from, with as many axes or none. Anything else stays."""
    source = x
    while given := call_behind(source, "broadcast_to"):
        source = given["x"]
    if not isinstance(source, Tensor):  # a number that was broadcast
        source = x if source is x else F.asarray(source)
    if isinstance(x, Tensor) and 0 < source.ndim < x.ndim:
        return F.reshape(source, (1,) * (x.ndim - source.ndim) + source.sizes)
    return source


def constant_of(x: Any) -> Array | None:
    """Returns the values of a constant, in an array that broadcasts to it, and else None."""
    while given := call_behind(x, "broadcast_to"):
        x = given["x"]
    if given := call_behind(x, "asarray"):
        x = given["obj"]
    return np.asarray(x) if isinstance(x, (np.ndarray, bool, int, float)) else None


def is_filled_with(x: Any, value: float) -> bool:
    return (values := constant_of(x)) is not None and bool((values == value).all())
