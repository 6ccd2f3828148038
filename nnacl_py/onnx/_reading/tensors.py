"""A file's tensors and attributes as arrays and numbers."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ..._base.arrays import Array
from ..._graph.tensor import BOOL, FLOAT, INT

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_INTEGERS = (
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
)
_NOT_REAL = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
DTYPES: dict[int, np.dtype[Any]] = {
    **dict.fromkeys(FLOAT_TYPES, FLOAT),
    **dict.fromkeys(_INTEGERS, INT),
    TensorProto.BOOL: BOOL,
}


def type_name(kind: int) -> str:
    is_known = kind in TensorProto.DataType.values()
    return TensorProto.DataType.Name(kind).lower() if is_known else f"the type {kind}"


def _external_path(location: str, model_path: str) -> str:
    """Finds it beside the model, or beside the file that the model's path is a link to.

    Hugging Face's cache is made of such links. Any that lead elsewhere would let a file from an
    archive read its user's own files into the weights.
    """
    folders = [os.path.dirname(path) for path in (model_path, os.path.realpath(model_path))]
    paths = [os.path.join(folder, location) for folder in folders]
    path = next(filter(os.path.lexists, paths), paths[0])
    if not any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders):
        raise ValueError(f"its external data {location!r} lies outside its folder; copy it there")
    if not os.path.isfile(path):
        raise ValueError(f"its external data {path} is missing")
    return path


def _external_array(tensor: TensorProto, model_path: str) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _external_path(entries.get("location", ""), model_path)
    size, offset = os.path.getsize(path), int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"its external data {path} is too short for {tensor.name!r}")
    with open(path, "rb") as file:
        file.seek(offset)
        content = file.read(length)
    if tensor.data_type == TensorProto.FLOAT:  # without a message, which holds at most 2 GiB
        return np.frombuffer(content, "<f4").reshape(tensor.dims)
    inline = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    return onnx.numpy_helper.to_array(inline)


def array_of(tensor: TensorProto, model_path: str) -> Array:
    if tensor.data_type in _NOT_REAL:
        raise ValueError(f"its tensor {tensor.name!r} holds {type_name(tensor.data_type)}")
    is_external = tensor.data_location == TensorProto.EXTERNAL
    array = (
        _external_array(tensor, model_path) if is_external else onnx.numpy_helper.to_array(tensor)
    )
    if array.dtype.kind in "biu":
        return array
    floats = array.astype(np.float32, copy=False)
    if array.dtype == np.float64 and (np.isinf(floats) != np.isinf(array)).any():
        raise ValueError(f"its tensor {tensor.name!r} holds doubles beyond the range of float32")
    return floats


def attribute_value(attribute: onnx.AttributeProto, model_path: str) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1e-05 rather than 9.999999747e-06
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return array_of(value, model_path) if isinstance(value, TensorProto) else value
