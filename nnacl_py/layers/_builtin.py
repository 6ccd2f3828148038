"""The base of the layers that come with the package.

Such a layer defines ``_call`` and, for parameters, ``_declare``. Its constructor's arguments are
attributes of the same names.
"""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._base import checks, layout_hints
from .._base.arrays import Array, aligned_copy
from .._base.checks import Shape
from .._graph.composite import Site
from .._graph.sizes import Size, Sizes, is_fixed
from .._graph.tensor import FLOAT, Parameter, Stored, Tensor, Type
from ._bare import CompiledLayer


class Declared(NamedTuple):
    """Declares an array: ``fill``, or PyTorch's uniform draw if there is a fan-in."""

    shape: Shape
    fill: float = 0.0
    fan_in: int = 0
    trained: bool = True

    def initial(self, rng: "np.random.Generator") -> Array:
        if math.prod(self.shape) > checks.MAX_ELEMENTS:
            raise MemoryError(f"cannot allocate weights of shape {self.shape}")
        if not self.fan_in:
            return np.full(self.shape, self.fill, np.float32)
        return (rng.random(self.shape, np.float32) * 2 - 1) * np.float32(self.fan_in**-0.5)


Arrays = Mapping[str, Tensor]


class BuiltinLayer(CompiledLayer):
    _inputs: ClassVar[tuple[int, float]] = (1, 1)  # how many, at least and at most
    _takes_any_type: ClassVar[bool] = False

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        """Composes operations. ``arrays`` are the tensors of what ``_declare`` names."""
        raise NotImplementedError

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        return {}

    def _expand(self, site: Site, inputs: Sequence[Tensor], listed: bool) -> Tensor:
        fewest, most = self._inputs
        if not fewest <= len(inputs) <= most or (listed and most == 1):
            others = "" if most == fewest else " or more" if most == math.inf else f" or {most}"
            several = f"a list of {fewest}{others} inputs"
            raise ValueError(f"{type(self).__name__} takes {'one input' if most == 1 else several}")
        if not (self._takes_any_type or inputs[0].dtype == FLOAT):
            raise TypeError(
                f"{self!r} takes floats, not {inputs[0].dtype}; use functional.astype()"
            )
        shape = inputs[0].sizes
        try:
            if not shape or any(size == 0 for size in shape[1:]):
                raise ValueError(f"the input of shape {shape} has no values in a row")
            return self._call(site, self._arrays(shape), *inputs)
        except ValueError as error:
            suspect = is_fixed(shape[1:]) and layout_hints.looks_channels_first(shape)
            hint = f"; {layout_hints.conversion('x')}" if suspect else ""
            raise ValueError(f"{self!r}: {error}{hint}") from None

    def _arrays(self, shape: Sizes) -> Arrays:
        """Returns the layer's arrays as tensors.

        Until the layer is built, and where its arrays do not suit, stand-ins give the shapes.
        """
        shapes = self._needed_shapes(shape)
        if shapes and not self._built:
            self._weight_shapes = {k: d.shape for k, d in self._declare(shape).items() if d.trained}
            self._shape_to_build = tuple(n if is_fixed([n]) else None for n in shape)
        own: dict[str, Tensor] = {key: Stored(array) for key, array in self._state.items()}
        own |= {key: self._parameter_tensor(key) for key in self._parameters}
        return {
            key: own[key] if key in own and own[key].shape == sizes else Tensor.of(Type(sizes))
            for key, sizes in shapes.items()
        }

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._settings()}

    def __setattr__(self, name: str, value: Any) -> None:
        # Programs that are planned already would not notice the change.
        if name in vars(self) and name in self._settings():
            raise AttributeError(f"{name} is fixed when a {type(self).__name__} is made")
        if name == "trainable" and value:
            self._check_can_train()
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        parts = []
        for name, default in self._settings().items():
            value = (
                getattr(self, name) if name in ("shape", "axis") else _compact(getattr(self, name))
            )
            if default is inspect.Parameter.empty:
                parts.append(repr(value))
            elif value != default:
                parts.append(f"{name}={value!r}")
        parts += [f"name={self.name!r}"] if self.name else []
        return f"{type(self).__name__}({', '.join(parts)})"

    @classmethod
    def _settings(cls) -> dict[str, Any]:
        return _constructor_defaults(
            next(c for c in cls.__mro__ if c.__module__.startswith(__package__ or ""))
        )

    def _declared(self, input_shape: Any) -> dict[str, Declared]:
        shape = _first(input_shape)
        return self._declare(tuple(Size() if size is None else size for size in shape))

    def _needed_shapes(self, input_shape: Any) -> dict[str, Shape]:
        shapes = {name: declared.shape for name, declared in self._declared(input_shape).items()}
        if not all(map(is_fixed, shapes.values())):
            raise ValueError(f"its weights need a fixed last axis, not the shape {input_shape}")
        return shapes

    def _build_once(self, input_shape: Any, entropy: Sequence[int]) -> None:
        if self._built:
            self._check_built_for(input_shape)
        elif declared := self._declared(input_shape):
            self._shape_to_build = input_shape
            rng = np.random.default_rng(entropy)
            self._adopt(declared, {name: array.initial(rng) for name, array in declared.items()})
            self._drawn_from = tuple(entropy) if any(d.fan_in for d in declared.values()) else ()
        self._built = True

    def _adopt(self, declared: dict[str, Declared], values: Mapping[str, Any]) -> None:
        """Takes these values as the layer's own. A value is an array, or a parameter already."""
        parameters = {
            name: value if isinstance(value := values[name], Parameter) else Parameter(value)
            for name, d in declared.items()
            if d.trained
        }
        self._state = {
            name: aligned_copy(values[name]) for name, d in declared.items() if not d.trained
        }
        self._parameters, self._built = parameters, True
        self._shape_to_build = _first(self._shape_to_build)


def _first(input_shape: Any) -> Any:
    """Of several inputs, the first settles the weights."""
    return input_shape[0] if isinstance(input_shape, list) else input_shape


@functools.cache
def _constructor_defaults(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    return {name: p.default for name, p in parameters.items() if name != "name"}


def _compact(value: Any) -> Any:
    """Shows ``(3, 3)`` as the ``3`` that it was probably written as."""
    if isinstance(value, tuple) and len(value) == 2 and value[0] == value[1]:
        return _compact(value[0])
    return value
