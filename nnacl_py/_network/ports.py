"""A model's edge: the arrays that go in and come out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array, narrowed, real_array
from .._base.checks import Shape
from .._base.layout_hints import channels_last, shape_hint
from .._base.structure import Structure
from .._graph.graph import Graph
from .._graph.sizes import Dim, Size, Substitution
from .._graph.tensor import FLOAT, Tensor, Type
from .input_rules import completed, lenient, rule_of

Free = tuple[int, ...]  # the rows, and then the size of each other free axis of each input


def flattened(name: str, side: Any) -> tuple[Structure, list[Tensor]]:
    structure = Structure.of(side)
    if isinstance(side, dict) and not all(isinstance(key, str) for key in side):
        raise TypeError(f"the keys of {name} must be strings")
    tensors = structure.flatten(name, side) if structure.keys != () else []
    if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(
            f"{name} must be an Input or a layer's result, or a list or dict of them, not {side!r}"
        )
    return structure, tensors


def free_axes(types: Sequence[Type]) -> list[tuple[int, int]]:
    """Lists the free axes, each as the number of its tensor and its axis.

    The first axes do not count.
    """
    return [
        (i, axis)
        for i, kind in enumerate(types)
        for axis, size in enumerate(kind.sizes)
        if axis and isinstance(size, Size)
    ]


def placeholders(types: Sequence[Type], rows: Dim, others: Sequence[Dim]) -> list[Tensor]:
    sizes = [[rows, *kind.sizes[1:]] for kind in types]
    for (i, axis), size in zip(free_axes(types), others):
        sizes[i][axis] = size
    return [Tensor.of(Type(tuple(shape), kind.dtype)) for shape, kind in zip(sizes, types)]


class Ports:
    def __init__(self, graph: Graph, inputs: Structure, outputs: Structure) -> None:
        self.inputs, self.outputs = lenient(inputs, graph.inputs), outputs
        self._rules = [rule_of(x) for x in graph.inputs] if self.inputs is not inputs else []
        self._graph = graph
        self._types = [x.type for x in graph.inputs]
        self._expected = [
            (n, x.shape[1:], x.dtype) for n, x in zip(inputs.names("x"), graph.inputs)
        ]
        self.free_axes = free_axes(self._types)
        is_plain = inputs.keys is None and self._types[0].dtype == FLOAT
        self._plain_shape = self._expected[0][1] if is_plain else None  # for small models' sake
        self._latest_shapes: tuple[Free, list[Shape]] = (), []

    def checked(self, x: Any) -> tuple[list[Array], Free]:
        """Checks one batch, and returns its arrays and its free sizes."""
        if (
            type(x) is np.ndarray
            and x.dtype is FLOAT
            and x.shape[1:] == self._plain_shape
            and x.ndim
        ):
            return [x], x.shape[:1]
        arrays, values = [], self.inputs.flatten("x", x)
        if self._rules:
            values = completed(self.inputs.names("x"), values, self._rules)
        for value, (name, shape, dtype) in zip(values, self._expected):
            array = real_array(name, value)
            if array.ndim == 0 or array.shape[1:] != shape:
                _check_free_shape(name, array.shape, shape)
            arrays.append(array if dtype == FLOAT else narrowed(name, array, dtype))
            if len(array) != len(arrays[0]):
                first = f"{self._expected[0][0]} has {len(arrays[0])} rows"
                raise ValueError(f"{first}, but {name} has {len(array)}")
        return arrays, (len(arrays[0]), *[arrays[i].shape[axis] for i, axis in self.free_axes])

    def placeholders(self, free: Sequence[Dim]) -> list[Tensor]:
        return placeholders(self._types, free[0], free[1:])

    def output_sizes(self, free: Sequence[Dim]) -> list[tuple[Dim, ...]]:
        sizes = Substitution()
        for kind, x in zip(self._types, self.placeholders(free)):
            sizes.learn(kind.sizes, x.sizes)
        return [tuple(map(sizes, y.sizes)) for y in self._graph.outputs]

    def output_shapes(self, free: Free) -> list[Shape]:
        latest = self._latest_shapes
        if latest[0] != free:
            latest = self._latest_shapes = free, self.output_sizes(free)
        return latest[1]

    def results(self, arrays: Sequence[Array]) -> list[Array]:
        """Returns copies for the caller to keep."""
        return [np.array(a, y.dtype) for a, y in zip(arrays, self._graph.outputs)]


def _check_free_shape(name: str, shape: Shape, expected: tuple[Any, ...]) -> None:
    fits = len(shape) == len(expected) + 1 and all(
        size > 0 if wanted is None else size == wanted for size, wanted in zip(shape[1:], expected)
    )
    if not fits:
        sizes = ", ".join(["batch", *("any" if n is None else str(n) for n in expected)])
        moved = channels_last(shape)[1:] if len(shape) == len(expected) + 1 == 4 else expected
        hint = shape_hint(name, shape, tuple(n or free for n, free in zip(expected, moved)))
        raise ValueError(f"{name} must have shape ({sizes}), not {shape}{hint}")
