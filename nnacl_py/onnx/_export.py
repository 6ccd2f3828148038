"""Layers as ONNX operators. Images stay NCHW from layer to layer, as runtimes like them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .. import _activations, layers
from .._checks import Shape
from .._files import formats
from .._files.container import PathLike, checked_path
from .._files.replacing import replace_file
from .._model import Model
from .._version import __version__
from .._window import window_axes

OPSET = 17
IR_VERSION = 8


class Value(NamedTuple):
    name: str
    shape: Shape  # ours, without the batch axis
    channels_first: bool


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.scope = "input"  # the layer that is being written

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.float32, key: str = "") -> str:
        name = f"{self.scope}.{key}" if key else f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def weights(
        self, layer: Any, *keys: str, change: Callable[[Any], Any] = np.asarray
    ) -> list[str]:
        arrays = {**layer.params, **layer.state}
        return [self.constant(change(arrays[key]), key=key) for key in keys if key in arrays]

    def laid_out(self, x: Value, channels_first: bool) -> str:
        rank = len(x.shape)
        if x.channels_first == channels_first or rank < 2:
            return x.name
        return self.node(
            "Transpose",
            x.name,
            perm=[0, rank, *range(1, rank)] if channels_first else [0, *range(2, rank + 1), 1],
        )

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.constant([0, *shape], np.int64))


def _channel_axis(x: Value) -> int:
    return 1 if x.channels_first else -1


def _by_channel(x: Value) -> Callable[[Any], Any]:
    return lambda values: values.reshape(-1, *[1] * (len(x.shape) - 1) * x.channels_first)


def _window(layer: Any, shape: Shape, kernel: Any, dilation: Any) -> dict[str, Any]:
    h, w = window_axes((1, *shape), kernel, layer.stride, dilation, layer.padding)
    return {
        "kernel_shape": kernel,
        "strides": layer.stride,
        "pads": [h.before, w.before, h.after, w.after],
    }


def _convolution(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    weights = b.weights(layer, "weight", change=lambda w: w.transpose(3, 2, 0, 1)) + b.weights(
        layer, "bias"
    )
    transposed = isinstance(layer, layers.Conv2DTranspose)
    window = _window(layer, shape if transposed else x.shape, layer.kernel_size, layer.dilation) | {
        "dilations": layer.dilation
    }
    if not transposed:
        return b.node(
            "Conv", x.name, *weights, group=getattr(layer, "groups", x.shape[-1]), **window
        )
    extra = [
        shape[i]
        + sum(window["pads"][i::2])
        - (x.shape[i] - 1) * layer.stride[i]
        - (layer.kernel_size[i] - 1) * layer.dilation[i]
        - 1
        for i in range(2)
    ]
    return b.node("ConvTranspose", x.name, *weights, output_padding=extra, **window)


def _pool(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    """Spells ceil_mode out as padding, since runtimes disagree about it."""
    window, name = _window(layer, x.shape, layer.size, (1, 1)), x.name
    top, left, bottom, right = window["pads"]
    overhang = [
        (shape[i] - 1) * layer.stride[i] + layer.size[i] - x.shape[i] - window["pads"][i]
        for i in range(2)
    ]
    counts_padding = getattr(layer, "count_include_pad", False)
    if counts_padding and (
        overhang[0] > bottom
        or overhang[1] > right
        or bottom >= layer.size[0]
        or right >= layer.size[1]
    ):
        name = b.node("Pad", name, b.constant([0, 0, top, left, 0, 0, bottom, right], np.int64))
        # A clamp that changes nothing keeps runtimes from merging this padding into the pool's.
        name = b.node("Clip", name, b.constant(-math.inf), b.constant(math.inf))
        top, left, overhang, counts_padding = (
            0,
            0,
            [overhang[0] - bottom, overhang[1] - right],
            False,
        )
    window["pads"] = [top, left, max(overhang[0], 0), max(overhang[1], 0)]
    if isinstance(layer, layers.MaxPool2D):
        return b.node("MaxPool", name, **window)
    return b.node("AveragePool", name, count_include_pad=int(counts_padding), **window)


def _pad(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    (top, bottom), (left, right) = layer.padding
    return b.node("Pad", x.name, b.constant([0, 0, top, left, 0, 0, bottom, right], np.int64))


def _batch_norm(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    weights = b.weights(layer, "weight", "bias", "running_mean", "running_var")
    return b.node(
        "BatchNormalization", x.name, *weights, epsilon=layer.eps, momentum=1 - layer.momentum
    )


def _group_norm(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    grouped = b.reshape(x.name, [layer.groups, math.prod(shape) // layer.groups])
    ones, zeros = b.constant(np.ones(layer.groups)), b.constant(np.zeros(layer.groups))
    y = b.reshape(
        b.node("InstanceNormalization", grouped, ones, zeros, epsilon=layer.eps),
        [shape[-1], *shape[:-1]],
    )
    weight, bias = b.weights(layer, "weight", "bias", change=_by_channel(x))
    return b.node("Add", b.node("Mul", y, weight), bias)


def _dense(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    weight, *bias = b.weights(layer, "weight", "bias")
    if len(shape) == 1:
        return b.node("Gemm", x.name, weight, *bias)
    y = b.node("MatMul", x.name, weight)
    return b.node("Add", y, *bias) if bias else y


def _mean(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    return b.node(
        "ReduceMean",
        x.name,
        axes=sorted(layer._reduced_axes((1, *x.shape))),
        keepdims=int(layer.keepdims),
    )


def _global_pool(b: Builder, layer: Any, x: Value, shape: Shape) -> str:
    y = b.node("GlobalAveragePool", x.name)
    return y if layer.keepdims else b.node("Flatten", y)


def _activation(b: Builder, x: str, function: _activations.Function) -> str:
    kind, alpha, beta = function
    if kind == _activations.CLAMP:
        return (
            b.node("Relu", x)
            if (alpha, beta) == (math.inf, 0)
            else b.node("Clip", x, b.constant(beta), b.constant(alpha))
        )
    if kind == _activations.SILU:
        return b.node("Mul", x, b.node("Sigmoid", x))
    if kind == _activations.GELU:
        gate = b.node("Add", b.node("Erf", b.node("Div", x, b.constant(2**0.5))), b.constant(1))
        return b.node("Mul", b.node("Mul", x, gate), b.constant(0.5))
    operator, attributes = {
        _activations.LEAKY_RELU: ("LeakyRelu", {"alpha": alpha}),
        _activations.ELU: ("Elu", {"alpha": alpha}),
        _activations.HSIGMOID: ("HardSigmoid", {"alpha": 1 / 6}),
        _activations.SIGMOID: ("Sigmoid", {}),
        _activations.TANH: ("Tanh", {}),
        _activations.HSWISH: ("HardSwish", {}),
        _activations.SOFTPLUS: ("Softplus", {}),
    }[kind]
    return b.node(operator, x, **attributes)


# For each layer of one input: whether it wants channels first (None for either), and its writer.
WRITERS: dict[type, tuple[bool | None, Callable[[Builder, Any, Value, Shape], str]]] = {
    **dict.fromkeys(
        (layers.Conv2D, layers.DepthwiseConv2D, layers.Conv2DTranspose), (True, _convolution)
    ),
    **dict.fromkeys((layers.MaxPool2D, layers.AvgPool2D), (True, _pool)),
    **dict.fromkeys(
        (layers.Flatten, layers.Reshape),
        (False, lambda b, layer, x, shape: b.reshape(x.name, shape)),
    ),
    layers.Pad: (True, _pad),
    layers.BatchNorm: (True, _batch_norm),
    layers.GroupNorm: (True, _group_norm),
    layers.GlobalAvgPool2D: (True, _global_pool),
    layers.Dense: (False, _dense),
    layers.Mean: (False, _mean),
    layers.LayerNorm: (
        False,
        lambda b, layer, x, _: b.node(
            "LayerNormalization", x.name, *b.weights(layer, "weight", "bias"), epsilon=layer.eps
        ),
    ),
    layers.Activation: (None, lambda b, layer, x, _: _activation(b, x.name, layer._function)),
    layers.PReLU: (
        None,
        lambda b, layer, x, _: b.node(
            "PRelu", x.name, *b.weights(layer, "weight", change=_by_channel(x))
        ),
    ),
    layers.Softmax: (
        None,
        lambda b, layer, x, _: b.node(
            "LogSoftmax" if layer.log else "Softmax", x.name, axis=_channel_axis(x)
        ),
    ),
    layers.Dropout: (
        None,
        lambda b, layer, x, _: b.node("Dropout", x.name, b.constant(min(layer.rate, 0.999999))),
    ),
}
JOINS = {
    layers.Add: "Add",
    layers.Subtract: "Sub",
    layers.Multiply: "Mul",
    layers.Divide: "Div",
    layers.Concatenate: "Concat",
}


def _known_class(layer: layers.TrainableFunction) -> Any:
    return next((kind for kind in type(layer).__mro__ if kind in WRITERS or kind in JOINS), None)


def _write_layer(
    b: Builder, layer: layers.TrainableFunction, inputs: list[Value], shape: Shape
) -> Value:
    kind, x = _known_class(layer), inputs[0]
    if kind in JOINS:
        attributes = {"axis": _channel_axis(x)} if kind is layers.Concatenate else {}
        return Value(
            b.node(JOINS[kind], *(b.laid_out(v, x.channels_first) for v in inputs), **attributes),
            shape,
            x.channels_first,
        )
    wanted, writer = WRITERS[kind]
    first = x.channels_first if wanted is None else wanted
    y = writer(b, layer, Value(b.laid_out(x, first), x.shape, first), shape)
    if name := getattr(layer, "activation", None) if kind is not layers.Activation else None:
        y = _activation(b, y, _activations.BY_NAME[name])
    return Value(y, shape, first)


def _port(name: str, shape: Shape) -> Any:
    sizes = (shape[2], *shape[:2]) if len(shape) == 3 else shape
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sizes])


def write_model(model: Model, path: PathLike) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {model!r}")
    if own := sorted({type(layer).__name__ for layer in model.layers if not _known_class(layer)}):
        raise ValueError(f"only built-in layers can be exported, not {', '.join(own)}")
    path, b = checked_path(path), Builder()
    values = [Value("input", model.input_shape, len(model.input_shape) == 3)]
    with model._lock:
        for node in model._nodes:
            b.scope = node.name
            values.append(
                _write_layer(
                    b, node.layer, [values[i] for i in node.inputs], model._row_shapes[node.output]
                )
            )
    result = b.laid_out(values[-1], len(model.output_shape) == 3)
    b.nodes.append(helper.make_node("Identity", [result], ["output"]))
    graph = helper.make_graph(
        b.nodes,
        "model",
        [_port("input", model.input_shape)],
        [_port("output", model.output_shape)],
        b.initializers,
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nnacl_py",
        producer_version=__version__,
    )
    replace_file(path, [proto.SerializeToString()])
    formats.warn_of_misleading_suffix(path, formats.ONNX)
