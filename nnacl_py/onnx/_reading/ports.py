"""A model's inputs and outputs, and their layouts beside the file's."""

from typing import Any

import numpy as np
import onnx

from ... import functional as F
from ..._graph.sizes import BATCH, Dim
from ..._graph.tensor import FLOAT, INT, Input, Tensor
from ..._lowering.checks import FixedRows
from ..._lowering.values import are_same, moved
from ..._lowering.view import View, shaped
from ..._lowering.weights import LayerToCall
from .batch import AnyBatch, RowsMixError
from .survey import ARITHMETIC, Survey, declared_sizes
from .tensors import DTYPES, type_name

LAYOUTS = ("NCHW", "NHWC")
TO_CHANNELS_FIRST = [0, 3, 1, 2]
_PREPARING = ARITHMETIC | {"Cast", "Clip", "Identity", "Pad", "Dropout"}
_SLIDING = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}


def _makes_channels_first(node: onnx.NodeProto) -> bool:
    return node.op_type == "Transpose" and any(a.ints == TO_CHANNELS_FIRST for a in node.attribute)


def _dtype(survey: Survey, port: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    """Bytes that the graph only casts to floats are pixels, which models take as floats."""
    kind = port.type.tensor_type.elem_type
    is_cast = set(survey.reading_operators(port.name)) - {"Shape"} == {"Cast"}
    targets = (a.i for n in survey.readers[port.name] if n for a in n.attribute if a.name == "to")
    is_pixels = (
        kind == onnx.TensorProto.UINT8 and is_cast and {*map(DTYPES.get, targets)} == {FLOAT}
    )
    return FLOAT if is_pixels else DTYPES.get(kind)


def _guessed_layout(survey: Survey, port: onnx.ValueInfoProto) -> str:
    """NCHW, unless the graph starts by making its images so, or is Keras's and shows nothing."""
    if any(map(_makes_channels_first, filter(None, survey.readers[port.name]))):
        return "NHWC"
    readers = survey.readers_past(port.name, _PREPARING)
    if any(node.op_type in _SLIDING for node in readers):
        return "NCHW"
    if _dtype(survey, port) is not FLOAT:
        return "NHWC"  # no image, so it stays as it is
    if survey.is_ours:
        return "NCHW"
    is_grey = survey.is_from_keras and declared_sizes(port)[-1] == 1  # then a reshape does it
    for node in readers:
        is_turned = _makes_channels_first(node) or (is_grey and node.op_type == "Reshape")
        later = survey.readers_past(node.output[0], _PREPARING) if is_turned else []
        if any(reader.op_type in _SLIDING | {"BatchNormalization"} for reader in later):
            return "NHWC"
    return "NHWC" if survey.is_from_keras else "NCHW"


def _is_signal(survey: Survey, port: onnx.ValueInfoProto) -> bool:
    """Whether a 1-D convolution or a batch norm takes it for (batch, channels, length)."""
    passed = () if 1 in declared_sizes(port)[1:] else _PREPARING
    readers = survey.readers_past(port.name, passed)
    return any(node.op_type in ("Conv", "BatchNormalization") for node in readers)


class Ports:
    """``layout`` is the user's word on the file's images. ``rows`` is its fixed batch, if any."""

    def __init__(self, survey: Survey, layout: str | None) -> None:
        self._survey, self._layout = survey, layout
        self._named_sizes: dict[str, Dim] = {}
        self._image_layouts: set[str] = set()
        self._has_signal = False
        self.inputs: dict[str, Tensor] = {}
        self._turned: set[str] = set()
        if not (survey.inputs and survey.outputs):
            raise ValueError("it needs an input and an output")
        for port in survey.inputs:
            self.inputs[port.name] = self._input(port)
        first_sizes = {declared_sizes(port)[0] for port in survey.inputs} - {None}
        if len(first_sizes) > 1:
            raise ValueError(f"its inputs must share their first axis, but have {first_sizes} rows")
        self.rows = first_sizes.pop() if first_sizes else None

    def _input(self, port: onnx.ValueInfoProto) -> Tensor:
        if not (sizes := declared_sizes(port)):
            raise ValueError(f"its input {port.name!r} must hold numbers, with a batch axis first")
        if (dtype := _dtype(self._survey, port)) is None:
            kind = type_name(port.type.tensor_type.elem_type)
            raise ValueError(f"its input {port.name!r} holds {kind}, which models cannot take")
        if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in _dims(port)[1:]):
            raise ValueError(f"its input {port.name!r} has an axis of size 0")
        if len(sizes) == 4:
            self._image_layouts.add(layout := self._layout or _guessed_layout(self._survey, port))
            is_turned = layout == "NCHW"
        else:
            is_turned = (
                len(sizes) == 3 and self._layout != "NHWC" and _is_signal(self._survey, port)
            )
            self._has_signal |= is_turned
        if not is_turned:
            return Input(sizes[1:], dtype)
        self._turned.add(port.name)
        return Input((1, *sizes[2:], sizes[1])[-3:], dtype)

    def integer_types(self) -> dict[str, np.dtype[Any]]:
        return {
            port.name: onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            for port in self._survey.inputs
            if self.inputs[port.name].dtype == INT
        }

    def as_in_file(self, rows: Dim) -> dict[str, Tensor]:
        """The inputs as the file's nodes take them. Axes of one name get one size."""
        tensors = {}
        for port in self._survey.inputs:
            x, names = self.inputs[port.name], [dim.dim_param for dim in _dims(port)]
            if port.name in self._turned:
                names = [names[0], *names[2:], names[1]]
            sizes = [rows, *x.sizes[x.ndim - len(names) + 1 :]]
            for axis, name in enumerate(names):
                if name and name != "?" and (axis == 0 or name != _dims(port)[0].dim_param):
                    sizes[axis] = self._named_sizes.setdefault(name, sizes[axis])
            sizes[0] = rows
            if isinstance(rows, int):
                name = f"{port.name} needs batches of {rows} rows, as in the file"
                x = LayerToCall(FixedRows(rows, name=name))(x=x)
            x = x if are_same(sizes, x.sizes) else F.reshape(x, sizes)
            tensors[port.name] = moved(x, -1, 1) if port.name in self._turned else x
        return tensors

    def with_rows_first(self, batch: AnyBatch, y: Tensor) -> Tensor:
        """A classifier for one row may have squeezed the batch axis away, and gets it back."""
        if not batch.axes(y.sizes) or y.sizes[0] is BATCH:
            return y
        sizes = batch.as_in_file(y.sizes)
        squeezes_all = any(
            node.op_type == "Squeeze" and not (node.input[1:] or node.attribute)
            for node in self._survey.nodes
        )
        if sizes[0] != batch.rows and squeezes_all and self._layout != "NHWC":
            sizes = (1, *sizes)
        if (target := batch.reshaped(y.sizes, sizes))[0] is not BATCH:
            raise RowsMixError
        return F.reshape(y, target)

    def _is_turned(self, y: View) -> bool:
        """Whether the model gives with its channels last what the file gives with them first."""
        if y.rank not in (3, 4) or self._layout == "NHWC":
            return False
        if y.rank == 4 and self._layout:
            return True
        if self._survey.is_ours:
            return y.rank == 4 and y.tensor.dtype == FLOAT
        lies_so = y.lies((0, *range(2, y.rank), 1))
        if y.rank == 3:
            return self._has_signal and lies_so
        return "NCHW" in self._image_layouts or (lies_so and not self._image_layouts)

    def output(self, port: onnx.ValueInfoProto, y: View) -> Tensor:
        if self._is_turned(y):
            y = y.transposed((0, *range(2, y.rank), 1))
            y = y if y.rank == 4 else y.reshaped((y.sizes[0], 1, *y.sizes[1:]))
        tensor = y.arranged()
        first_name = _dims(port)[0].dim_param if _dims(port) else ""
        is_named_so = tensor.shape[:1] == (None,) and self._named_sizes.get(first_name) is BATCH
        if tensor.ndim and (is_named_so or tensor.shape[0] == (self.rows or -1)):
            return shaped(tensor, (BATCH, *tensor.sizes[1:]))
        return tensor


def _dims(port: onnx.ValueInfoProto) -> Any:
    return port.type.tensor_type.shape.dim
