"""The base of the layers that run on C kernels.

Such a layer defines ``_output_shape``, ``_lower`` and, for parameters, ``_declare``. Its
constructor's arguments are attributes of the same names.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .. import _checks, _layout_hints
from .._arrays import Array, aligned_copy
from .._checks import Shape
from .._engine.lowering import ForwardPass
from .._engine.node import Node
from .._engine.plan import Plan
from .._engine.tape import Tape
from ._base import Parameter, TrainableFunction, as_list


class Declared(NamedTuple):
    """An array that a layer needs: ``fill``, or PyTorch's uniform draw if there is a fan-in."""

    shape: Shape
    fill: float = 0.0
    fan_in: int = 0
    trained: bool = True

    def initial(self, rng: "np.random.Generator") -> Array:
        if math.prod(self.shape) > _checks.MAX_ELEMENTS:
            raise MemoryError(f"cannot allocate weights of shape {self.shape}")
        if not self.fan_in:
            return np.full(self.shape, self.fill, np.float32)
        return (rng.random(self.shape, np.float32) * 2 - 1) * np.float32(self.fan_in**-0.5)


class _Binding:
    """A bare layer's programs, one pair for each mode."""

    def __init__(self, layer: "BuiltinLayer", input: Any, output: Array, seed: int) -> None:
        self.inputs, self.output = (
            [np.asarray(x).view() for x in as_list(input)],
            np.asarray(output).view(),
        )
        count = len(self.inputs)
        # The layer owns this binding, so a reference back would keep both until a collection.
        stand_in = object.__new__(type(layer))
        vars(stand_in).update(layer.__getstate__())
        self.node = Node("", stand_in, tuple(range(count)), count, isinstance(input, list))
        self.counter = np.array([seed, 0, 0], np.int64)
        self.gradients: tuple[list[Array | None], Array] | None = None
        self.forwards: dict[tuple[bool, bool], tuple[Plan, ForwardPass]] = {}
        self.backwards: dict[tuple[bool, bool], Plan] = {}
        self.latest: tuple[bool, bool] | None = None

    def forward(self, mode: tuple[bool, bool]) -> Plan:
        if mode not in self.forwards:
            tape = Tape()
            self.node.layer.trainable = mode[1]
            shapes = {i: array.shape for i, array in enumerate([*self.inputs, self.output])}
            recorded = ForwardPass(
                tape,
                [self.node],
                shapes,
                self.inputs,
                training=mode[0],
                input_grad=True,
                counter=self.counter,
            )
            tape.deliver(recorded.output, self.output)
            tape.keep(*tape.slots("forward"))  # for a backward pass that is bound later
            self.forwards[mode] = Plan.with_own_memory(tape), recorded
        return self.forwards[mode][0]

    def backward(self, mode: tuple[bool, bool]) -> Plan:
        if self.gradients is None:
            raise RuntimeError("configureBackward() must come before backward()")
        if mode not in self.backwards:
            dxs, dy = self.gradients
            plan, recorded = self.forwards[mode]
            plan.tape.sections.clear()
            plan.tape.begin("backward")
            for result, dx in zip(
                recorded.record_backward(dy, [dx is not None for dx in dxs]), dxs
            ):
                if result is not None and dx is not None:
                    plan.tape.deliver(result, dx)
            self.backwards[mode] = Plan.with_own_memory(plan.tape)
        return self.backwards[mode]


class BuiltinLayer(TrainableFunction):
    _inputs: ClassVar[tuple[int, float]] = (1, 1)  # how many, at least and at most
    _binding: _Binding | None = None

    def _output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def _declare(self, shape: Shape) -> dict[str, Declared]:
        return {}

    def output_shape(self, input_shape: Any) -> Shape:
        fewest, most = self._inputs
        listed = (
            _checks.is_sequence(input_shape)
            and len(input_shape) > 0
            and _checks.is_sequence(input_shape[0])
        )
        given = input_shape if listed else [input_shape]
        if not fewest <= len(given) <= most or (listed and most == 1):
            takes = (
                "one input"
                if most == 1
                else f"a list of {fewest}{'' if most == fewest else ' or more'} inputs"
            )
            raise ValueError(f"{type(self).__name__} takes {takes}")
        shapes = [_checks.shape("input_shape", shape, batched=True) for shape in given]
        try:
            return self._output_shape(*shapes)
        except ValueError as error:
            suspect = _layout_hints.looks_channels_first(shapes[0])
            hint = f"; {_layout_hints.conversion('x')}" if suspect else ""
            raise ValueError(f"{self!r}: {error}{hint}") from None

    def forward(self, training: bool) -> None:
        if (binding := self._binding) is None:
            raise RuntimeError("configure() must come before forward()")
        mode = (_checks.flag("training", training), self._learns)
        plan = binding.forward(mode)
        binding.counter[1] += mode[0]
        plan.run("forward")
        binding.latest = mode

    def backward(self) -> None:
        if (binding := self._binding) is None or binding.gradients is None:
            raise RuntimeError("configure() and configureBackward() must come before backward()")
        if binding.latest is None or not binding.latest[0]:
            raise RuntimeError("backward() must follow forward(training=True)")
        binding.backward(binding.latest).run("backward")

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._settings()}

    def __setattr__(self, name: str, value: Any) -> None:
        # Programs that are planned already would not notice the change.
        if name in vars(self) and name in self._settings():
            raise AttributeError(f"{name} is fixed when a {type(self).__name__} is made")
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
        return self._declare(input_shape) if self._inputs[1] == 1 else {}

    def _check_built_for(self, input_shape: Any) -> None:
        arrays = {**self.params, **self.state}
        for name, declared in self._declared(input_shape).items():
            if arrays[name].shape != declared.shape:
                raise ValueError(
                    f"{self!r} has a {name} of shape {arrays[name].shape}, "
                    f"but this input needs {declared.shape}"
                )

    def _build_once(self, input_shape: Any, entropy: Sequence[int]) -> None:
        if self._built:
            self._check_built_for(input_shape)
        elif declared := self._declared(input_shape):
            rng = np.random.default_rng(entropy)
            self._adopt(declared, {name: array.initial(rng) for name, array in declared.items()})
            self._drawn_from = tuple(entropy) if any(d.fan_in for d in declared.values()) else ()
        self._built = True

    def _adopt(self, declared: dict[str, Declared], values: Mapping[str, Array]) -> None:
        parameters = {name: Parameter(values[name]) for name, d in declared.items() if d.trained}
        self._state = {
            name: aligned_copy(values[name]) for name, d in declared.items() if not d.trained
        }
        self._parameters, self._built = parameters, True

    def _bind_forward(self, input: Any, output: Array, seed: int) -> None:
        binding = _Binding(self, input, output, seed)
        binding.forward((False, self._learns))
        with contextlib.suppress(ValueError):  # a batch norm may be unable to train on this shape
            binding.forward((True, self._learns))
        if self._binding is not None:
            binding.counter[1] = self._binding.counter[1]  # dropout goes on to new masks
        super()._bind_forward(input, output, seed)
        self._binding = binding

    def _bind_backward(self, back_prop_input: Any, back_prop_output: Array) -> None:
        if (binding := self._binding) is None:
            raise RuntimeError("configure() must come before configureBackward()")
        dxs = [None] * len(binding.inputs) if back_prop_input is None else as_list(back_prop_input)
        binding.gradients = (
            [dx if dx is None else np.asarray(dx).view() for dx in dxs],
            np.asarray(back_prop_output).view(),
        )
        binding.backwards.clear()
        if (True, self._learns) in binding.forwards:
            binding.backward((True, self._learns))
        super()._bind_backward(back_prop_input, back_prop_output)

    def _value(self, name: str) -> Array | None:
        return self._parameters[name].value if name in self._parameters else None

    def _grad(self, name: str, learns: bool) -> Array | None:
        return self._parameters[name].grad if learns and name in self._parameters else None


@functools.cache
def _constructor_defaults(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    return {name: p.default for name, p in parameters.items() if name != "name"}


def _compact(value: Any) -> Any:
    """``(3, 3)`` as the ``3`` that it was probably written as."""
    if isinstance(value, tuple) and len(value) == 2 and value[0] == value[1]:
        return _compact(value[0])
    return value
