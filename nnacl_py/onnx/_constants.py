"""Evaluates the operators that exporters leave on constants and shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .._arrays import Array

Attributes = dict[str, Any]


def resolved_shape(shape: tuple[int, ...], target: Array, allow_zero: bool) -> tuple[int, ...]:
    """The meaning of 0 and -1 in Reshape."""
    sizes = [
        shape[i] if size == 0 and not allow_zero else int(size) for i, size in enumerate(target)
    ]
    return tuple(math.prod(shape) // -math.prod(sizes) if size == -1 else size for size in sizes)


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    cuts = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        cuts[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(cuts)]


def _constant(attributes: Attributes) -> Array:
    (value,) = attributes.values()
    return np.asarray(value)


def _divide(a: Array, b: Array) -> Array:
    return (a / b).astype(a.dtype)


FOLDERS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Cast": lambda at, x: x.astype(onnx.helper.tensor_dtype_to_np_dtype(at["to"])),
    "CastLike": lambda _, x, like: x.astype(like.dtype),
    "Concat": lambda at, *xs: np.concatenate(xs, at["axis"]),
    "Constant": _constant,
    "ConstantOfShape": lambda at, shape: np.full(shape, at.get("value", np.float32(0)).reshape(())),
    "Div": lambda _, a, b: _divide(a, b),
    "Expand": lambda _, x, shape: x * np.ones(shape, x.dtype),
    "Gather": lambda at, x, indices: x.take(indices, at.get("axis", 0)),
    "Identity": lambda _, x: x,
    "Mul": lambda _, a, b: a * b,
    "Reshape": lambda at, x, shape: x.reshape(
        resolved_shape(x.shape, shape, at.get("allowzero", 0))
    ),
    "Slice": lambda _, *arguments: _slice(*arguments),
    "Squeeze": lambda _, x, axes=None: x.squeeze(None if axes is None else tuple(axes.flat)),
    "Sub": lambda _, a, b: a - b,
    "Transpose": lambda at, x: x.transpose(at.get("perm")),
    "Unsqueeze": lambda _, x, axes: np.expand_dims(x, tuple(axes.flat)),
}


def most_elements(operator: str, inputs: list[Array]) -> int:
    """A bound on the result's size, known before any memory is taken."""
    if operator in ("Add", "Sub", "Mul", "Div"):
        return math.prod(np.broadcast_shapes(*(x.shape for x in inputs)))
    if operator in ("ConstantOfShape", "Expand"):
        shape = tuple(inputs[-1][:65].tolist())
        return math.prod(np.broadcast_shapes(shape, *(x.shape for x in inputs[:-1])))
    if operator == "Gather":
        return inputs[0].size * inputs[1].size
    return sum(x.size for x in inputs)
