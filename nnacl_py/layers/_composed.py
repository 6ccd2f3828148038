"""Users' own layers that are made of other layers and functions."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .. import functional  # noqa: F401 (it gives tensors their operators)
from .._base import checks
from .._base.arrays import Array, real_array
from .._base.structure import Structure
from .._graph.composite import blaming
from .._graph.graph import Graph
from .._graph.node import current_scope, placed
from .._graph.tensor import Parameter, Tensor, Type
from ._bare import CompiledLayer
from ._base import TrainableFunction, as_list, can_learn, shapes_to_build
from ._building import ResultOf, build_layers, layers_of
from ._storage import gradients_of, values_of


def _tensors_in(value: Any) -> list[Tensor]:
    parts = value.values() if isinstance(value, Mapping) else as_list(value)
    return [part for part in parts if isinstance(part, Tensor)]


def _held_layers(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, TrainableFunction]]:
    parts: Mapping[Any, Any] = {}
    if isinstance(value, (list, tuple)):
        parts = dict(enumerate(value))
    elif isinstance(value, Mapping):
        parts = value
    elif hasattr(type(value), "_attributes"):  # a composed layer, or a model
        parts = value._attributes()
    if id(value) in seen or not (parts or isinstance(value, TrainableFunction)):
        return
    seen.add(id(value))
    if path and isinstance(value, TrainableFunction):
        yield path, value
    for key, part in parts.items():
        yield from _held_layers(f"{path}.{key}" if path else str(key), part, seen)


class Layer(CompiledLayer):
    """Subclass this for a layer with no gradient code. It runs in C, as the built-in ones do.

    Make inner layers in ``__init__``; they are named by their attributes. ``build`` may return
    parameters of the layer's own, and ``call`` composes layers and functions.

    >>> class Block(Layer):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.up, self.down = Dense(4 * width, activation="gelu"), Dense(width)
    ...
    ...     def build(self, input_shape, rng):
    ...         return {"gain": np.ones(input_shape[-1])}
    ...
    ...     def call(self, x):
    ...         return x + self.down(self.up(x)) * self.weight("gain")
    """

    _takes_integers = True
    _is_trainable = True
    _initial: Mapping[str, Array] | None = None  # what build() gave, unless it drew numbers
    _bare_parts: Mapping[str, TrainableFunction] | None = None

    def call(self, *inputs: Any) -> Any:
        """Returns the result: a tensor, or a list or dict of them.

        Runs once for each use in a graph.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call()")

    def build(self, input_shape: Any, rng: "np.random.Generator") -> Mapping[str, Any]:
        """Return the layer's own initial parameters by name.

        ``input_shape`` is the first argument's, with None for free axes. This runs at the first
        call and, if it draws from ``rng``, again once a model has given the seed.
        """
        return {}

    @property
    def trainable(self) -> bool:  # type: ignore[override]
        """Tells whether the layer learns. Setting it sets the inner layers' too."""
        return self._is_trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        inner = self._inner_layers().values()
        for layer in inner if checks.flag("trainable", value) else ():
            layer._check_can_train()
        self._is_trainable = bool(value)
        for layer in inner:
            setattr(layer, "_is_trainable" if isinstance(layer, Layer) else "trainable", value)

    def _at_any_depth(self, attribute: str) -> dict[str, Any]:
        found = dict(getattr(self, attribute))
        for path, layer in self._inner_layers().items():
            found |= {f"{path}.{key}": value for key, value in getattr(layer, attribute).items()}
        return found

    @property
    def params(self) -> Mapping[str, Array]:
        """Gives the live, writable parameters, inner ones too: ``"gain"``, ``"up.weight"``."""
        return values_of(self._at_any_depth("_parameters"))

    @property
    def grads(self) -> Mapping[str, Array]:
        """Gives the live, writable gradients of the parameters."""
        return gradients_of(self._at_any_depth("_parameters"))

    @property
    def state(self) -> Mapping[str, Array]:
        """Gives the inner layers' running statistics."""
        return MappingProxyType(self._at_any_depth("_state"))

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:  # type: ignore[override]
        """Add this layer to a graph. ``call`` gets the same arguments."""
        first = next((a for a in (*inputs, *keywords.values()) if _tensors_in(a)), None)
        if first is None:
            raise TypeError(
                f"calling a {type(self).__name__} builds a graph, so it takes Input tensors or "
                "other layers' results; to run it on arrays, use configure() and forward()"
            )
        with blaming(lambda: repr(self)):
            if not self._built and self._shape_to_build is None:
                self._learn_shapes(first)
            with placed((*current_scope(), self)):
                result = self.call(*inputs, **keywords)
            structure = Structure.of(result)
            parts = structure.flatten("the result", result)
            if not parts or not all(isinstance(part, Tensor) for part in parts):
                raise TypeError(
                    f"call() must return a tensor, or a list or dict of them: {result!r}"
                )
        marked = [ResultOf(self, i)(x=part) for i, part in enumerate(parts)]
        if isinstance(result, Mapping):
            return dict(zip(result, marked))
        return tuple(marked) if isinstance(result, tuple) else structure.build(marked)

    def _learn_shapes(self, first: Any) -> None:
        shapes = shapes_to_build(_tensors_in(first), not isinstance(first, Tensor))
        shapes = dict(zip(first, shapes)) if isinstance(first, Mapping) else shapes
        rng = np.random.default_rng(0)
        unused = rng.bit_generator.state
        initial = self._checked_build(shapes, rng)
        self._initial = initial if rng.bit_generator.state == unused else None
        self._weight_shapes = {name: array.shape for name, array in initial.items()}
        self._shape_to_build = shapes
        if not self.trainable:
            self.trainable = False  # for inner layers that build() has made

    def _checked_build(self, input_shape: Any, rng: "np.random.Generator") -> dict[str, Array]:
        initial = self.build(input_shape, rng)
        if not isinstance(initial, Mapping | None):
            raise TypeError("build() must return a dict of arrays")
        return {str(name): real_array(name, value) for name, value in (initial or {}).items()}

    def _build_once(self, input_shape: Any, entropy: Sequence[int]) -> None:
        if self._built:
            return
        if (initial := self._initial) is None:
            stand_in = object.__new__(type(self))  # the graph has the first run's inner layers
            vars(stand_in).update(vars(self))
            initial = stand_in._checked_build(self._shape_to_build, np.random.default_rng(entropy))
            if {name: array.shape for name, array in initial.items()} != self._weight_shapes:
                raise ValueError(f"{self!r}: build() must give the same shapes for any seed")
            self._drawn_from = tuple(entropy)
        self._parameters = {name: Parameter(array) for name, array in initial.items()}
        self._initial, self._built = None, True

    def _attributes(self) -> Mapping[str, Any]:
        own = ("_parameters", "_bare_parts", "_shape_to_build")
        return {key: value for key, value in vars(self).items() if key not in own}

    def _parts_named_as_arrays(self) -> dict[str, Any]:
        values = {key: vars(self).get(key) for key in ("input", "output")}
        return {key: value for key, value in values.items() if any(_held_layers(key, value, set()))}

    def _inner_layers(self) -> dict[str, TrainableFunction]:
        return dict(_held_layers("", self, set()))

    def _weighted(self) -> list[TrainableFunction]:
        parts = self._inner_layers() if self._bare_parts is None else self._bare_parts
        return [layer for layer in (self, *parts.values()) if can_learn(layer)]

    def _graph(self, types: Sequence[Type], listed: bool) -> Graph:
        """Bare, the arrays of a list go to a ``call`` of several arguments one by one."""
        inputs = [Tensor.of(kind) for kind in types]
        required = [
            p for p in inspect.signature(self.call).parameters.values() if p.default is p.empty
        ]
        y = self(*inputs) if not listed or len(required) > 1 else self(inputs)
        if not isinstance(y, Tensor):
            raise TypeError(f"{self!r} has several results, but a bare layer has one output")
        return Graph([y], inputs)

    def _build_bare(self, input: Any, input_shape: Any, entropy: Sequence[int]) -> None:
        graph = self._graph(
            [Type(x.shape, x.dtype) for x in as_list(input)], type(input_shape) is list
        )
        parts = self._inner_layers()
        known = {id(layer) for layer in (self, *parts.values())}
        build_layers(graph, lambda position: [*entropy, position])
        for layer in (layer for node in graph.nodes for layer in layers_of(node)):
            if layer._parameters and id(layer) not in known:
                raise ValueError(f"{self!r} calls {layer!r}, which must be one of its attributes")
        self._bare_parts = parts
