"""The operations that functions and most layers expand into, as ONNX operators."""

from collections.abc import Callable, Mapping
from typing import Any

from ..._graph.sizes import Sizes
from ..._graph.tensor import BOOL, FLOAT, INT, Type
from ..._operations import (
    activation,
    attention,
    convolution,
    elementwise,
    gathering,
    product,
    random,
    ranking,
    rows,
    scattering,
    shaping,
    widening,
)
from ..._operations.resizing import Resize
from ..._operations.summing import Broadcast, CumulativeSum, Reduce
from .activations import write_activation
from .attention import write_attention, write_rms_norm, write_rope
from .builder import Builder, Value
from .resizing import write_resize
from .windows import write_convolve, write_convolve_transposed

_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "not_equal": "Equal"}

Inputs = Mapping[str, Value]


def _shared_layout(inputs: Inputs, sizes: Sizes) -> bool:
    """Chooses the first operand's layout, unless one broadcasts from fewer axes and needs ours."""
    shaped = [x for x in inputs.values() if x.sizes]
    alike = all(len(x.sizes) == len(sizes) for x in shaped)
    return bool(shaped) and alike and shaped[0].channels_first


def _binary(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    first = _shared_layout(inputs, y.sizes)
    left, right = (b.read(x, first, y.dtype) for x in inputs.values())
    if y.dtype == BOOL:
        name = b.node("Or" if op.kind == "maximum" else "And", left, right)
    elif y.dtype == INT and op.kind == "divide":  # by zero, it gives zero
        zero = b.constant(0, INT)
        is_zero = b.node("Equal", right, zero)
        quotient = b.node("Div", left, b.node("Where", is_zero, b.constant(1, INT), right))
        name = b.node("Where", is_zero, zero, quotient)
    else:
        name = b.node(_BINARY[op.kind], left, right)
    return Value(name, *y, first)


def _compare(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    first = _shared_layout(inputs, y.sizes)
    operands = [b.read(x, first, x.number_type) for x in inputs.values()]
    name = b.node(_COMPARISONS[op.kind], *operands)
    return Value(b.node("Not", name) if op.kind == "not_equal" else name, *y, first)


def _select(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    first = _shared_layout(inputs, y.sizes)
    condition = b.read(inputs["condition"], first, BOOL)
    choices = [b.read(inputs[name], first, y.stored_dtype) for name in "ab"]
    return Value(b.node("Where", condition, *choices), y.sizes, y.stored_dtype, first)


def _convert(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x"]
    return Value(b.read(x, x.channels_first, y.dtype), *y, x.channels_first)


def _activate(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x"]
    return x._replace(name=write_activation(b, x.name, op.function))


def _softmax(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, operator = inputs["x"], "LogSoftmax" if op.logarithm else "Softmax"
    return x._replace(name=b.node(operator, x.name, axis=x.file_axis(len(x.sizes) - 1)))


def _layer_norm(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    if "bias" not in inputs:
        return write_rms_norm(b, op, inputs, y)
    operands = [b.read(inputs[name]) for name in ("x", "weight", "bias")]
    return Value(b.node("LayerNormalization", *operands, epsilon=op.eps), *y)


def _product(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    left, right, *bias = map(b.read, inputs.values())
    if len(y.sizes) == 2:
        return Value(b.node("Gemm", left, right, *bias), *y)
    name = b.node("MatMul", left, right)
    return Value(b.node("Add", name, *bias) if bias else name, *y)


def _reduce(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, axes = b.read(inputs["x"], dtype=y.stored_dtype), range(op.start, op.end)
    if op.kind == "sum":
        name = b.node("ReduceSum", x, b.sizes.vector(axes))
    else:
        name = b.node(f"Reduce{_BINARY[op.kind]}", x, axes=axes)
    return Value(name, y.sizes, y.stored_dtype)


def _concat(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x0"]
    parts = [b.read(part, x.channels_first, y.dtype) for part in inputs.values()]
    return Value(b.node("Concat", *parts, axis=x.file_axis(op.axis)), *y, x.channels_first)


def _embed(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    before = [r.start for r in op.ranges]
    after = [size - r.start - r.length for r, size in zip(op.ranges, y.sizes)]
    x = b.read(inputs["x"], dtype=y.stored_dtype)
    name = b.node("Pad", x, b.sizes.vector(before + after)) if y.sizes else x
    return Value(name, y.sizes, y.stored_dtype)


def _slice(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, cuts = inputs["x"], []
    for axis, ((start, length, step), size) in enumerate(zip(op.ranges, x.sizes)):
        if step != 1 or not shaping.is_same_shape((start, length), (0, size)):
            # Going backwards, the end may lie before 0, so it counts from the other side.
            end = start + length * step - (size if step < 0 else 0)
            cuts.append((start, end, x.file_axis(axis), step))
    name = b.node("Slice", x.name, *map(b.sizes.vector, zip(*cuts)))
    return x._replace(name=name, sizes=y.sizes)


def _fill(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    if not y.sizes:
        return Value(b.sizes.scalar(op.start, y.dtype), *y)
    (length,) = y.sizes
    numbers = (op.start, op.start + length * op.step, op.step)
    return Value(b.cast(b.node("Range", *[b.sizes.scalar(n, "int64") for n in numbers]), INT), *y)


def _noise(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    return Value(b.node(f"Random{type(op).__name__}Like", b.filled(y.sizes, 0)), y.sizes, FLOAT)


def _reshape(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x"]
    return Value(b.reshape(b.read(x), x.sizes, y.sizes), y.sizes, x.dtype)


def _permute(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x"]
    name = b.node("Transpose", x.name, perm=[x.order.index(axis) for axis in op.axes])
    return Value(name, y.sizes, x.dtype)


def _broadcast(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = inputs["x"]
    return Value(b.node("Expand", b.read(x), b.sizes.vector(y.sizes)), y.sizes, x.dtype)


def _take(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, indices = inputs["x"], b.read(inputs["indices"], dtype=INT)
    return Value(b.node("Gather", b.read(x), indices, axis=op.axis), y.sizes, x.dtype)


def _spread(b: Builder, indices: Value, sizes: Sizes) -> str:
    return b.node("Expand", b.read(indices, dtype=INT), b.sizes.vector(sizes))


def _gather(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, indices = inputs["x"], _spread(b, inputs["indices"], y.sizes)
    return Value(b.node("GatherElements", b.read(x), indices, axis=op.axis), y.sizes, x.dtype)


def _scatter(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, values = (b.read(inputs[name], dtype=y.stored_dtype) for name in ("x", "values"))
    indices, how = (
        _spread(b, inputs["indices"], inputs["values"].sizes),
        "add" if op.adds else "none",
    )
    name = b.node("ScatterElements", x, indices, values, axis=op.axis, reduction=how)
    return Value(name, y.sizes, y.stored_dtype)


def _add_rows(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    vector = inputs["indices"]
    sizes = (*vector.sizes, *[1] * (len(y.sizes) - 1 - op.axis))
    indices = Value(b.reshape(vector.name, vector.sizes, sizes), sizes, vector.dtype)
    operands = {"x": inputs["addend"], "indices": indices, "values": inputs["dy"]}
    return _scatter(b, scattering.Scatter(op.axis, False, False, adds=True), operands, y)


def _top_k(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x = b.read(inputs["x"], dtype=inputs["x"].number_type)
    name = b.node("TopK", x, b.sizes.vector([op.count]), largest=int(op.largest))
    b.nodes[-1].output.insert(0, f"{name}_values")  # the indices are the second result
    return Value(b.cast(name, INT), *y)


def _cumulative_sum(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    x, axis = b.read(inputs["x"], dtype=y.dtype), b.constant(op.axis, INT)
    return Value(b.node("CumSum", x, axis, reverse=int(op.reverse)), *y)


def _widen(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    return Value(b.constant(op.parameter.value), *y)


def _first_input(b: Builder, op: Any, inputs: Inputs, y: Type) -> Value:
    return next(iter(inputs.values()))


OPERATION_WRITERS: dict[type, Callable[[Builder, Any, Inputs, Type], Value]] = {
    activation.Activate: _activate,
    attention.Attend: write_attention,
    attention.Rotate: write_rope,
    convolution.Convolve: write_convolve,
    convolution.ConvolveGradInput: write_convolve_transposed,
    widening.Widen: _widen,
    elementwise.Binary: _binary,
    elementwise.Compare: _compare,
    elementwise.Convert: _convert,
    elementwise.Extreme: _first_input,
    elementwise.Select: _select,
    gathering.LookUp: _take,
    gathering.Take: _take,
    gathering.TakeGrad: _add_rows,
    product.Product: _product,
    random.Normal: _noise,
    random.Uniform: _noise,
    ranking.TopK: _top_k,
    scattering.Gather: _gather,
    scattering.Scatter: _scatter,
    rows.LayerNormalize: _layer_norm,
    rows.LogSoftmax: _softmax,
    rows.Softmax: _softmax,
    shaping.Concat: _concat,
    shaping.ContiguousSlice: _slice,
    shaping.Embed: _embed,
    shaping.Fill: _fill,
    shaping.Permute: _permute,
    shaping.Reinterpret: _first_input,
    shaping.Reshape: _reshape,
    shaping.Slice: _slice,
    Broadcast: _broadcast,
    CumulativeSum: _cumulative_sum,
    Reduce: _reduce,
    Resize: write_resize,
}
