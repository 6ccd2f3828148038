"""Add, Sub, Mul and Div, and the activations that exporters spell out with them.

A chain of arithmetic with numbers is noted as ``scale * base + shift``. That reveals a GELU.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .... import layers
from ...._graph.tensor import FLOAT, Tensor
from ....layers._base import LayerCall
from ..node import Node
from ..values import Value, dtype_of, is_constant

FUNCTIONS = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
LAYERS = {"Add": layers.Add, "Sub": layers.Subtract, "Mul": layers.Multiply, "Div": layers.Divide}
GATED = {"sigmoid": "silu", "hsigmoid": "hswish"}  # x * gate(x)


class Chain(NamedTuple):
    base: Tensor
    scale: float = 1
    shift: float = 0
    erf: bool = False  # whether erf(base / sqrt 2) stands in the base's place


def _chain(node: Node, x: Tensor) -> Chain:
    note = node.notes.get(x)
    return note if isinstance(note, Chain) else Chain(x)


def _noted(node: Node, y: Tensor, x: Tensor, scale: float, shift: float) -> Tensor:
    """Returns y, which is ``scale * x + shift``, or x if that is the same."""
    if (scale, shift) == (1, 0):
        return x
    chain = _chain(node, x)
    if (chain.scale * scale, chain.shift, shift, chain.erf) == (1, 0, 0, False) and scale == 0.5:
        return chain.base  # a GELU that was doubled, since its half comes last
    node.notes[y] = chain._replace(scale=chain.scale * scale, shift=chain.shift * scale + shift)
    return y


def rescaled(node: Node, x: Tensor, scale: float, shift: float = 0) -> Tensor:
    return _noted(node, x * scale + shift if shift else x * scale, x, scale, shift)


def _with_constant(node: Node, a: Value, b: Value) -> Tensor:
    x, constant = (a, b) if isinstance(a, Tensor) else (b, a)
    y = node.do(FUNCTIONS[node.operator], a, b)
    if constant.size != 1 or constant.ndim > x.ndim:
        return y
    number = constant.item()
    if node.operator == "Add":
        return _noted(node, y, x, 1, number)
    if node.operator == "Sub":
        return _noted(node, y, x, 1, -number) if x is a else _noted(node, y, x, -1, number)
    if node.operator == "Mul":
        return _noted(node, y, x, number, 0)
    return _noted(node, y, x, 1 / number, 0) if x is a and number else y


def activation_of(y: Value, x: Value) -> str | None:
    """The activation that makes y of x, if there is one."""
    maker = y.node if isinstance(y, Tensor) else None
    if maker and isinstance(maker.op, LayerCall) and isinstance(maker.op.layer, layers.Activation):
        return maker.op.layer.activation if x in maker.inputs.values() else None
    return None


def _equals(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _gated(node: Node, x: Tensor, gate: Tensor) -> Tensor | None:
    """``x * gate(x)`` as one activation."""
    own, other = _chain(node, x), _chain(node, gate)
    if own.erf or own.shift:
        return None
    is_one_plus_erf = other.erf and _equals(other.shift, other.scale)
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
    if chain and _equals(chain.scale, 0.5**0.5) and not (chain.shift or chain.erf):
        node.notes[y] = Chain(chain.base, erf=True)
    return y


def arithmetic(node: Node, a: Value, b: Value) -> Value:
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
    return LAYERS[node.operator](name=node.name())([a, b])


OPERATORS: dict[str, Callable[..., Any]] = {"Erf": erf}
OPERATORS |= dict.fromkeys(FUNCTIONS, arithmetic)
