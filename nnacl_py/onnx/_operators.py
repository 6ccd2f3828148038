"""ONNX operators as layers. Each function takes the node and its inputs, flows or constants."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import layers
from .._arrays import Array
from .._graph import Tensor
from ._constants import resolved_shape
from ._flow import Flow, UnsupportedError, channels_last, connect

if TYPE_CHECKING:
    from ._walk import Visit

ACTIVATIONS = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "HardSwish": "hswish",
    "Softplus": "softplus",
}
GATED = {"sigmoid": "silu", "hsigmoid": "hswish"}  # x * gate(x)


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def _axis(x: Flow, axis: int) -> int:
    """Among the axes after the batch."""
    _require(0 < abs(axis) <= len(x.shape), "on the batch axis")
    return int(axis) - 1 if axis > 0 else int(axis) + len(x.shape)


def _images(x: Flow) -> Tensor:
    _require(len(x.shape) in (2, 3), "neither 1-D nor 2-D")
    return x.arranged(channels_last(len(x.shape)), 3)


def _image_flow(y: Tensor, like: Flow) -> Flow:
    rank = len(like.shape)
    return Flow(y, (y.shape[-1], *y.shape[4 - rank : 3]), channels_last(rank))


def _both_axes(values: Any, fill: int) -> tuple[int, ...]:
    return (fill, fill, *values)[-2:]


def _window(node: "Visit") -> dict[str, Any]:
    pads, mode = node.get("pads", []), node.get("auto_pad", b"NOTSET")
    _require(mode != b"SAME_LOWER", "auto_pad SAME_LOWER")
    half = len(pads) // 2
    return {
        "stride": _both_axes(node.get("strides", []), 1),
        "padding": "same"
        if mode == b"SAME_UPPER"
        else tuple(zip(_both_axes(pads[:half], 0), _both_axes(pads[half:], 0))),
    }


def conv(node: "Visit", x: Flow, w: Array, bias: Array | None = None) -> Flow:
    images, groups = _images(x), node.get("group", 1)
    w = (w if w.ndim == 4 else w[:, :, None]).transpose(2, 3, 1, 0)
    settings: dict[str, Any] = _window(node) | {
        "dilation": _both_axes(node.get("dilations", []), 1),
        "use_bias": bias is not None,
        "name": node.name(),
    }
    layer: Any
    if node.operator == "ConvTranspose":
        _require(groups == 1 and node.get("output_shape") is None, "with groups or output_shape")
        layer = layers.Conv2DTranspose(
            w.shape[2],
            w.shape[:2],
            output_padding=_both_axes(node.get("output_padding", []), 0),
            **settings,
        )
    elif 1 < groups == x.shape[0]:
        layer = layers.DepthwiseConv2D(
            w.shape[:2], depth_multiplier=w.shape[3] // groups, **settings
        )
    else:
        layer = layers.Conv2D(w.shape[3], w.shape[:2], groups=groups, **settings)
    return _image_flow(connect(layer, images, weight=w, bias=bias), x)


def pool(node: "Visit", x: Flow) -> Flow:
    _require(set(node.get("dilations", [1])) == {1}, "with dilation")
    size = _both_axes(
        x.shape[1:] if node.operator == "GlobalMaxPool" else node.get("kernel_shape"), 1
    )
    settings: dict[str, Any] = _window(node) | {
        "ceil_mode": node.get("ceil_mode", 0),
        "name": node.name(),
    }
    if node.operator == "AveragePool":
        return _image_flow(
            layers.AvgPool2D(size, count_include_pad=node.get("count_include_pad", 0), **settings)(
                _images(x)
            ),
            x,
        )
    return _image_flow(layers.MaxPool2D(size, **settings)(_images(x)), x)


def mean(node: "Visit", x: Flow, axes: Array | None = None) -> Flow:
    everywhere = node.operator == "GlobalAveragePool"
    given = (
        range(2, len(x.shape) + 1)
        if everywhere
        else node.get("axes", [0] if axes is None else axes)
    )
    reduced = {_axis(x, axis) for axis in given}
    _require(reduced and x.places is None, "on the batch axis or a flattened image")
    if len(x.shape) == 3 and reduced == {1, 2} and x.long_axes(x.order) == x.long_axes((1, 2, 0)):
        y = layers.GlobalAvgPool2D(keepdims=True, name=node.name())(_images(x))
    else:
        y = layers.Mean(
            [x.order.index(a) + 1 for a in sorted(reduced)], keepdims=True, name=node.name()
        )(x.arranged(x.order))
    kept = Flow(y, tuple(1 if a in reduced else n for a, n in enumerate(x.shape)), x.order)
    return (
        kept
        if node.get("keepdims", 1)
        else kept.reshaped(tuple(n for a, n in enumerate(x.shape) if a not in reduced))
    )


def dense(node: "Visit", x: Flow, w: Array, bias: Array | None = None) -> Flow:
    _require(w.ndim == 2 and not node.get("transA"), "other than rows times a matrix")
    w = (w.T if node.get("transB") else w) * np.float32(node.get("alpha", 1))
    y = replace(x, shape=(*x.shape[:-1], w.shape[1]), places=None)
    bias = (
        node.absorb("Add", y, len(y.shape) - 1)
        if bias is None
        else bias * np.float32(node.get("beta", 1))
    )
    layer = layers.Dense(w.shape[1], use_bias=bias is not None, name=node.name())
    axis = len(x.shape) - 1
    order = (*(other for other in x.order if other != axis), axis)
    tensor = connect(
        layer, x.arranged(order), weight=x.ours(w), bias=bias if bias is None else bias.reshape(-1)
    )
    return replace(y, tensor=tensor, order=order)


def batch_norm(node: "Visit", x: Flow, weight: Array, bias: Array, mean: Array, var: Array) -> Flow:
    layer = layers.BatchNorm(
        momentum=round(1 - node.get("momentum", 0.9), 6),
        eps=node.get("epsilon", 1e-5),
        name=node.name(),
    )
    arrays = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": var}
    return replace(
        x, tensor=connect(layer, x.along(0), **{key: x.ours(a) for key, a in arrays.items()})
    )


def layer_norm(node: "Visit", x: Flow, weight: Array, bias: Array | None = None) -> Flow:
    axis = _axis(x, node.get("axis", -1))
    _require(axis == len(x.shape) - 1, "over several axes")
    layer = layers.LayerNorm(eps=node.get("epsilon", 1e-5), name=node.name())
    return replace(
        x,
        tensor=connect(
            layer, x.along(axis), weight=x.ours(weight), bias=0 if bias is None else x.ours(bias)
        ),
    )


def group_norm(node: "Visit", x: Flow, weight: Array, bias: Array, groups: int = 0) -> Flow:
    layer = layers.GroupNorm(
        groups or node.get("num_groups", x.shape[0]),
        eps=node.get("epsilon", 1e-5),
        name=node.name(),
    )
    _require(x.places is None, "on a flattened image")
    tensor = x.arranged(channels_last(len(x.shape)))
    return Flow(
        connect(layer, tensor, weight=weight, bias=bias), x.shape, channels_last(len(x.shape))
    )


def _spelt_out_group_norm(node: "Visit", x: Flow, groups: int) -> Flow:
    """Reshape, InstanceNormalization, Reshape, Mul and Add: group norm before opset 21."""
    _, scales, shifts = node.continue_to("InstanceNormalization")
    _require(x.shape[0] % groups == 0 and node.is_followed_by("Reshape"), "of a reshaped tensor")
    epsilon = node.get("epsilon", 1e-5)
    node.continue_to("Reshape")
    weight, bias = node.absorb("Mul", x, 0), node.absorb("Add", x, 0)
    scales, shifts = (np.repeat(values, x.shape[0] // groups) for values in (scales, shifts))
    if weight is not None:
        scales, shifts = scales * weight, shifts * weight
    node.attributes = {"epsilon": epsilon}
    return group_norm(node, x, scales, shifts if bias is None else shifts + bias, groups)


def reshape(node: "Visit", x: Flow, argument: Array | None = None) -> Flow:
    full = (node.batch, *x.shape)
    shape: tuple[int, ...]
    if node.operator == "Flatten":
        axis = node.get("axis", 1)
        shape = (math.prod(full[:axis]), math.prod(full[axis:]))
    elif argument is None:
        shape = (node.batch, *(size for size in x.shape if size > 1))
    elif node.operator == "Reshape":
        shape = resolved_shape(full, argument, node.get("allowzero", 0))
    else:
        change = np.squeeze if node.operator == "Squeeze" else np.expand_dims
        shape = change(np.broadcast_to(np.int8(0), full), tuple(argument.flat)).shape
    _require(shape[0] == node.batch and min(shape) > 0, "changes the batch axis")
    if len(shape) == 3 and node.is_followed_by("InstanceNormalization"):
        return _spelt_out_group_norm(node, x, shape[1])
    return x.reshaped(shape[1:])


def transpose(node: "Visit", x: Flow) -> Flow:
    axes = node.get("perm", [-1])
    _require(axes[0] == 0 and sorted(axes) == list(range(len(x.shape) + 1)), "moves the batch axis")
    return x.transposed([axis - 1 for axis in axes[1:]])


def pad(
    node: "Visit", x: Flow, pads: Array, value: Array | None = None, axes: Array | None = None
) -> Flow:
    widths = np.zeros((len(x.shape) + 1, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    if not widths.any():
        return x
    _require(
        node.get("mode", b"constant") == b"constant" and not np.any(value), "other than with zeros"
    )
    _require(not widths[:2].any() and widths.min() >= 0, "other than around images")
    return _image_flow(
        layers.Pad([(0, 0), *widths[2:].tolist()][-2:], name=node.name())(_images(x)), x
    )


def _aligned(flows: tuple[Flow, ...], order: tuple[int, ...]) -> list[Tensor]:
    _require(all(len(flow.shape) == len(order) for flow in flows), "on tensors of different ranks")
    return [flow.arranged(order) for flow in flows]


def _fullest(flows: tuple[Flow, ...]) -> Flow:
    return max(flows, key=lambda flow: len(flow.long_axes(flow.order)))


def concat(node: "Visit", *xs: Flow) -> Flow:
    _require(all(isinstance(x, Flow) for x in xs), "with a constant")
    axis = _axis(xs[0], node.get("axis"))
    order = (*(other for other in _fullest(xs).order if other != axis), axis)
    y = layers.Concatenate(name=node.name())(_aligned(xs, order))
    places = None
    if any(x.places is not None for x in xs):
        starts = np.cumsum([0, *(x.shape[axis] for x in xs)])
        places = np.concatenate(
            [x.ours(np.arange(start, start + x.shape[axis])) for x, start in zip(xs, starts)]
        )
    return Flow(
        y, tuple(y.shape[-1] if a == axis else n for a, n in enumerate(xs[0].shape)), order, places
    )


def _activated(node: "Visit", x: Flow, name: str, **settings: Any) -> Flow:
    return replace(x, tensor=layers.Activation(name, name=node.name(), **settings)(x.tensor))


def activation(node: "Visit", x: Flow, *bounds: Array | None) -> Flow:
    if node.operator == "Clip":
        low, high = (
            None if bound is None else float(bound.item()) for bound in (*bounds, None, None)[:2]
        )
        if (low, high) == (0, 6):
            return _activated(node, x, "relu6")
        return _activated(node, x, "relu", alpha=high, beta=-math.inf if low is None else low)
    if node.operator == "HardSigmoid":  # ours has the slope 1/6 and the offset 1/2
        scale, shift = 6 * node.get("alpha", 0.2), 6 * node.get("beta", 0.5) - 3
        return _activated(node, x.affine(round(scale, 6), round(shift, 6)).settled(), "hsigmoid")
    if node.operator == "Gelu":
        _require(node.get("approximate", b"none") == b"none", "the tanh approximation")
        return _activated(node, x, "gelu")
    if node.operator in ("LeakyRelu", "Elu"):
        name = "elu" if node.operator == "Elu" else "leaky_relu"
        return _activated(node, x, name, alpha=node.get("alpha"))
    return _activated(node, x, ACTIVATIONS[node.operator])


def greater(node: "Visit", x: Flow, threshold: Array) -> Flow:
    """Only as in PyTorch's softplus, which is x above 20 to float32 precision anyway."""
    _require(node.is_followed_by("Where") and (threshold >= 20).all(), "outside a softplus")
    _, above, below = node.continue_to("Where")
    _require(isinstance(above, Flow) and isinstance(below, Flow), "outside a softplus")
    is_softplus = getattr(below.tensor._layer, "activation", None) == "softplus"
    _require(
        is_softplus and below.tensor._inputs[0] is above.tensor is x.tensor, "outside a softplus"
    )
    return below


def prelu(node: "Visit", x: Flow, slopes: Array) -> Flow:
    axis = x.varying_axis(slopes)
    tensor = x.tensor if axis is None else x.along(axis)
    return replace(
        x, tensor=connect(layers.PReLU(name=node.name()), tensor, weight=x.ours(slopes.reshape(-1)))
    )


def softmax(node: "Visit", x: Flow) -> Flow:
    layer = layers.Softmax(log=node.operator == "LogSoftmax", name=node.name())
    return replace(x, tensor=layer(x.along(_axis(x, node.get("axis", -1)))))


def dropout(
    node: "Visit", x: Flow, rate: Array | None = None, training: Array | None = None
) -> Flow:
    layer = layers.Dropout(0.5 if rate is None else round(float(rate.item()), 6), name=node.name())
    return replace(x, tensor=layer(x.tensor))


def identity(node: "Visit", x: Flow) -> Flow:
    floats = (1, 10, 11, 16)  # TensorProto's FLOAT, FLOAT16, DOUBLE and BFLOAT16
    _require(node.get("to", 1) in floats, "to a type that is not a float")
    return x


def _equals(values: Array, number: float) -> bool:
    return values.size == 1 and math.isclose(values.item(), number, rel_tol=1e-6)


def erf(node: "Visit", x: Flow) -> Flow:
    _require(_equals(x.scale, 0.5**0.5) and not x.shift.any() and not x.erf, "outside a GELU")
    return replace(x, scale=np.ones(()), erf=True)


def _gated(node: "Visit", x: Flow, gate: Flow) -> Flow | None:
    """x * gate(x) as one activation."""
    if x.erf or x.shift.any() or (x.shape, x.order) != (gate.shape, gate.order):
        return None
    plain = Flow(x.tensor, x.shape, x.order, x.places)
    if (
        gate.erf
        and gate.tensor is x.tensor
        and gate.scale.size == 1
        and _equals(gate.shift, gate.scale.item())
    ):
        return _activated(node, plain, "gelu").affine(2 * x.scale * gate.scale, 0)
    layer = gate.tensor._layer
    if (
        gate.is_settled
        and isinstance(layer, layers.Activation)
        and layer.activation in GATED
        and gate.tensor._inputs[0] is x.tensor
    ):
        return _activated(node, plain, GATED[layer.activation]).affine(x.scale, 0)
    return None


def _with_constant(operator: str, a: Flow | Array, b: Flow | Array) -> Flow:
    x, constant = (a, b) if isinstance(a, Flow) else (b, a)
    assert isinstance(x, Flow) and not isinstance(constant, Flow)
    constant = constant.astype(np.float64)
    if operator == "Sub":
        return x.affine(1, -constant) if x is a else x.affine(-1, constant)
    _require(operator != "Div" or x is a, "of a constant by a tensor")
    return (
        x.affine(1, constant)
        if operator == "Add"
        else x.affine(constant if operator == "Mul" else 1 / constant, 0)
    )


def arithmetic(node: "Visit", a: Flow | Array, b: Flow | Array) -> Flow:
    if not (isinstance(a, Flow) and isinstance(b, Flow)):
        return _with_constant(node.operator, a, b)
    if node.operator == "Mul" and (gated := _gated(node, a, b) or _gated(node, b, a)):
        return gated
    a, b = flows = node.settled(0), node.settled(1)
    shuffled = [flow.places for flow in flows if math.prod(flow.shape) > 1]
    _require(np.array_equal(shuffled[0], shuffled[-1]) if shuffled else True, "needs a transpose")  # type: ignore[arg-type]
    kind = {"Add": layers.Add, "Sub": layers.Subtract, "Mul": layers.Multiply, "Div": layers.Divide}
    fullest = _fullest(flows)
    y = kind[node.operator](name=node.name())(_aligned(flows, fullest.order))
    return replace(fullest, tensor=y, shape=tuple(map(max, a.shape, b.shape)))


OPERATORS: dict[str, Callable[..., Flow]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), conv),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool"), pool),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), mean),
    **dict.fromkeys(("Gemm", "MatMul"), dense),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), group_norm),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), reshape),
    **dict.fromkeys((*ACTIVATIONS, "Clip", "HardSigmoid", "Gelu", "LeakyRelu", "Elu"), activation),
    **dict.fromkeys(("Softmax", "LogSoftmax"), softmax),
    **dict.fromkeys(("Identity", "Cast"), identity),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), arithmetic),
    "BatchNormalization": batch_norm,
    "LayerNormalization": layer_norm,
    "Transpose": transpose,
    "Pad": pad,
    "Concat": concat,
    "PRelu": prelu,
    "Dropout": dropout,
    "Erf": erf,
    "Greater": greater,
}
# These look at waiting constant arithmetic; for the others it is settled first.
TAKE_UNSETTLED = (arithmetic, erf)
TAKE_SEVERAL_FLOWS = (arithmetic, concat)
