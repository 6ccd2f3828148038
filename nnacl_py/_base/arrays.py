"""Arrays as users pass them, and as kernels need them."""

import math
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .checks import MAX_ELEMENTS, Shape

Array = np.ndarray[Any, np.dtype[Any]]

FLOATS_PER_LINE = 16


def _as_array(name: str, value: Any) -> Array:
    if hasattr(value, "detach"):  # a torch tensor may want gradients
        value = value.detach()
        if str(getattr(value, "dtype", None)) == "torch.bfloat16":  # NumPy has no such type
            value = value.float()
    elif hasattr(value, "iloc") and value.ndim == 2 and len(set(value.dtypes)) > 1:
        # pandas would make a Python object of each value of a frame with mixed columns.
        columns = [real_array(f"column {key!r} of {name}", part) for key, part in value.items()]
        return np.stack(columns, axis=1)
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} is not an array: {error}") from None


def real_array(name: str, value: Any) -> Array:
    """Returns ``value`` as an array of its own dtype, without a copy where it is one."""
    array = value if type(value) is np.ndarray else _as_array(name, value)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype == object and array.size:  # such as the values of a mixed frame
        unboxed = _as_array(name, array.tolist())
        if unboxed.dtype.kind in "biuf":
            return unboxed
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}")


def float_array(name: str, value: Any) -> Array:
    """Returns ``value`` as contiguous float32, converted only when it has to be."""
    array = np.asarray(real_array(name, value), np.float32, order="C")
    return array if array.flags.aligned else array.copy()


def narrowed(name: str, array: Array, dtype: Any) -> Array:
    """Returns the array as int32 or bool, if no value would change."""
    if array.dtype == dtype or array.dtype == bool:
        return array.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        narrow = array.astype(dtype)
    if (changed := narrow != array).any():
        kind = "True or False" if dtype.kind == "b" else "whole numbers that fit int32"
        raise ValueError(f"{name} must hold {kind}, not {array[changed].flat[0]}")
    return narrow


def check_float32(name: str, value: Any, *, writable: bool) -> None:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
    if value.dtype != np.float32:
        raise TypeError(f"{name} must be float32, not {value.dtype}")
    if writable and not value.flags.writeable:
        raise ValueError(f"{name} must be writable")


def check_shape(name: str, array: Array, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")


def allocate(shape: Shape, fill: Callable[..., Array] = np.zeros) -> Array:
    """Returns a float32 array that starts on a cache line."""
    size = math.prod(shape)
    if size > MAX_ELEMENTS:
        raise MemoryError(f"cannot allocate an array of shape {shape}")
    memory = fill(size + FLOATS_PER_LINE, np.float32)
    start = -memory.ctypes.data // 4 % FLOATS_PER_LINE
    return memory[start : start + size].reshape(shape)


def aligned_copy(values: Array) -> Array:
    array = allocate(values.shape)
    array[...] = values
    return array


def checksum(arrays: Iterable[Array], facts: object = None) -> int:
    """Returns a checksum of the arrays' bytes, and of the ``repr`` of the facts."""
    total = zlib.crc32(repr(facts).encode())
    for array in arrays:
        for part in [array] if array.flags.c_contiguous else array:  # no copy of a large view
            total = zlib.crc32(np.ascontiguousarray(part).data, total)
    return total


def compute_into(
    out: Array | None,
    shape: Shape,
    inputs: Iterable[Array | None],
    compute: Callable[[Array], object],
) -> Array:
    """Give ``out=`` NumPy's meaning: any view serves, and it may overlap the inputs."""
    if out is not None:
        check_float32("out", out, writable=True)
        check_shape("out", out, shape)
        overlaps = any(a is not None and np.may_share_memory(out, a) for a in inputs)
        if out.flags.c_contiguous and out.flags.aligned and not overlaps:
            compute(np.asarray(out))
            return out
    result = allocate(shape, np.empty)
    compute(result)
    if out is None:
        return result
    out[...] = result
    return out
