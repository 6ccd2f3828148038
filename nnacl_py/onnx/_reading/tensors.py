"""A file's tensors and attributes as arrays and numbers."""

import os
from pathlib import PurePath
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ..._base.arrays import Array
from ..._graph.tensor import BOOL, FLOAT, INT

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
WIDE_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64)
_NARROW_INTEGERS = (TensorProto.INT8, TensorProto.INT16, TensorProto.UINT8, TensorProto.UINT16)
DTYPES: dict[int, np.dtype[Any]] = {
    **dict.fromkeys(_FLOATS, FLOAT),
    **dict.fromkeys((*WIDE_INTEGERS, *_NARROW_INTEGERS), INT),
    TensorProto.BOOL: BOOL,
}


def _external_bytes(tensor: TensorProto, folder: str) -> bytes:
    """Follows symbolic links, which onnx refuses and Hugging Face's cache is made of."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePath(entries.get("location", ""))
    if location.is_absolute() or ".." in location.parts:
        raise ValueError(f"its external data {str(location)!r} lies outside its folder")
    if not os.path.isfile(path := os.path.join(folder, location)):
        raise ValueError(f"its external data {path} is missing")
    size, offset = os.path.getsize(path), int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"its external data {path} is too short for {tensor.name!r}")
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def array_of(tensor: TensorProto, folder: str) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        content = _external_bytes(tensor, folder)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    array = onnx.numpy_helper.to_array(tensor)
    return array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)


def attribute_value(attribute: onnx.AttributeProto, folder: str) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1e-05 rather than 9.999999747e-06
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return array_of(value, folder) if isinstance(value, TensorProto) else value
