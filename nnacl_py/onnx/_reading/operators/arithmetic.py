"""Add, Sub, Mul and Div, and the activations that exporters spell out with them.

A chain of arithmetic with constants is noted as ``scale * base + shift``. That reveals a GELU, and
in a plain graph the chain becomes one frozen layer.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .... import layers
from ...._base.arrays import Array
from ...._graph.sizes import BATCH
from ...._graph.tensor import FLOAT, Tensor
from ....layers._base import LayerCall
from ..node import Node
from ..values import Value, dtype_of, is_constant
from ..weights import ByChannel, varying_axes

FUNCTIONS = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
LAYERS = {"Add": layers.Add, "Sub": layers.Subtract, "Mul": layers.Multiply, "Div": layers.Divide}
GATED = {"sigmoid": "silu", "hsigmoid": "hswish"}  # x * gate(x)
LARGEST_MERGED_SHIFT = 100  # (x - 1e6) / 2 loses its digits as x / 2 - 5e5


class Chain(NamedTuple):
    base: Tensor
    scale: Array = np.ones(())
    shift: Array = np.zeros(())
    erf: bool = False  # whether erf(base / sqrt 2) stands in the base's place

    @property
    def is_empty(self) -> bool:
        return not self.erf and bool((self.scale == 1).all()) and not self.shift.any()


def _chain(node: Node, x: Tensor) -> Chain:
    note = node.notes.get(x)
    return note if isinstance(note, Chain) else Chain(x)


def _is_by_channel(x: Tensor, *constants: Array) -> bool:
    axes = varying_axes(x, *constants)
    return axes is not None and len(axes) < 2 and 0 not in axes


def settled(node: Node, x: Value) -> Value:
    """In a plain graph, a chain that ends here becomes a frozen 1x1 depthwise convolution."""
    if not (node.is_plain and isinstance(x, Tensor)) or x not in node.notes:
        return x
    if x in node.context.settled:
        return node.context.settled[x]
    chain = _chain(node, x)
    if chain.is_empty or chain.erf or x.ndim < 2 or x._sizes[0] is not BATCH or None in x.shape[1:]:
        return x
    layer = layers.DepthwiseConv2D(1)
    layer.trainable = False
    axes = varying_axes(x, chain.scale, chain.shift)
    weights = {"weight": chain.scale.reshape(1, 1, 1, -1), "bias": chain.shift.reshape(-1)}
    node.context.settled[x] = ByChannel(layer, weights, axes[0] if axes else None)(x=chain.base)
    return node.context.settled[x]


def _noted(node: Node, y: Tensor, x: Tensor, scale: Any, shift: Any) -> Tensor:
    """y, which is ``scale * x + shift``."""
    scale, shift, chain = np.asarray(scale), np.asarray(shift), _chain(node, x)
    if not (_is_by_channel(x, scale, shift) and np.isfinite(scale + shift).all()):
        return y
    if not _is_by_channel(x, scale, shift, chain.scale, chain.shift) or (
        np.abs(chain.shift * scale).max() > LARGEST_MERGED_SHIFT and (scale != 1).any()
    ):
        chain = Chain(x)
    chain = chain._replace(
        scale=np.asarray(chain.scale * scale), shift=np.asarray(chain.shift * scale + shift)
    )
    if chain.is_empty:
        return chain.base
    node.notes[y] = chain
    return y


def rescaled(node: Node, x: Tensor, scale: Any, shift: float = 0) -> Tensor:
    return _noted(node, x * scale + shift if shift else x * scale, x, scale, shift)


def _with_constant(node: Node, a: Value, b: Value) -> Tensor:
    x, constant = (a, b) if isinstance(a, Tensor) else (b, a)
    y, wide = node.do(FUNCTIONS[node.operator], a, b), constant.astype(np.float64)
    if node.operator == "Add":
        return _noted(node, y, x, 1, wide)
    if node.operator == "Sub":
        return _noted(node, y, x, 1, -wide) if x is a else _noted(node, y, x, -1, wide)
    if node.operator == "Mul":
        return _noted(node, y, x, wide, 0)
    return _noted(node, y, x, 1 / wide, 0) if x is a else y


def activation_of(y: Value, x: Value) -> str | None:
    """The activation that makes y of x, if there is one."""
    maker = y._node if isinstance(y, Tensor) else None
    if maker and isinstance(maker.op, LayerCall) and isinstance(maker.op.layer, layers.Activation):
        return maker.op.layer.activation if x in maker.inputs.values() else None
    return None


def _equals(values: Array, number: float) -> bool:
    return values.size == 1 and math.isclose(values.item(), number, rel_tol=1e-6)


def _gated(node: Node, x: Tensor, gate: Tensor) -> Tensor | None:
    """``x * gate(x)`` as one activation."""
    own, other = _chain(node, x), _chain(node, gate)
    if own.erf or own.shift.any():
        return None
    is_one_plus_erf = (
        other.erf and other.scale.size == 1 and _equals(other.shift, other.scale.item())
    )
    if is_one_plus_erf and other.base is own.base:
        name, scale = "gelu", 2 * own.scale * other.scale
    elif (kind := activation_of(gate, own.base)) in GATED:
        name, scale = GATED[kind], own.scale
    else:
        return None
    return rescaled(node, layers.Activation(name, name=node.name())(own.base), scale)


def erf(node: Node, x: Value) -> Tensor:
    y = node.do("erf", x)
    chain = _chain(node, x) if isinstance(x, Tensor) else None
    if chain and _equals(chain.scale, 0.5**0.5) and not (chain.shift.any() or chain.erf):
        node.notes[y] = Chain(chain.base, erf=True)
    return y


def arithmetic(node: Node, a: Value, b: Value) -> Value:
    x, other = (a, b) if isinstance(a, Tensor) else (b, a)
    is_layer = node.is_plain and isinstance(x, Tensor) and is_constant(other)
    if not (is_layer and _is_by_channel(x, other)):
        a, b = node.operands()
    if FLOAT not in (dtype_of(a), dtype_of(b)):
        return node.do("trunc_divide" if node.operator == "Div" else FUNCTIONS[node.operator], a, b)
    tensors = [x for x in (a, b) if isinstance(x, Tensor) and x.dtype == FLOAT]
    if len(tensors) == 1 and (is_constant(a) or is_constant(b)):
        return _with_constant(node, a, b)
    if len(tensors) < 2 or not (a.ndim and b.ndim):
        return node.do(FUNCTIONS[node.operator], a, b)
    if node.operator == "Mul" and (gated := _gated(node, a, b) or _gated(node, b, a)):
        return gated
    if node.trained(0) or node.trained(1):
        return node.do(FUNCTIONS[node.operator], a, b)
    return LAYERS[node.operator](name=node.name())([settled(node, a), settled(node, b)])


OPERATORS: dict[str, Callable[..., Any]] = {"Erf": erf}
OPERATORS |= dict.fromkeys(FUNCTIONS, arithmetic)
