"""The protocol that all layers share, and the base class of users' own layers."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .. import _checks, _graph, _layout_hints
from .._activations import Clamp
from .._arrays import Array, aligned_copy, allocate, check_float32, real_array
from .._checks import Shape
from .._engine.node import Call, Gradients, Lowered, Upstream
from .._engine.tape import Slot, Tape

BOUND_ARRAYS = ("input", "output", "back_prop_input", "back_prop_output")


class Parameter:
    """A weight and its gradient. Neither ever moves, since users and programs hold on to them."""

    def __init__(self, value: Array) -> None:
        self.value = aligned_copy(value)
        self.grad = allocate(value.shape)

    def __setstate__(self, state: dict[str, Array]) -> None:
        # joblib may hand over read-only memory maps.
        self.value, self.grad = aligned_copy(state["value"]), aligned_copy(state["grad"])


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _labelled(name: str, value: Any) -> dict[str, Array]:
    if not isinstance(value, (list, tuple)):
        return {name: value}
    return {f"{name}[{i}]": array for i, array in enumerate(value)}


def _check_bindable(name: str, array: Any, *, writable: bool, shape: Shape | None = None) -> None:
    check_float32(name, array, writable=writable)
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(f"{name} must be C-contiguous and aligned, since it is never copied")
    if shape is not None:
        _layout_hints.check_batch_shape(name, array.shape, shape)


def _check_disjoint(arrays: dict[str, Array], others: dict[str, Array]) -> None:
    pairs = [
        *itertools.combinations(arrays.items(), 2),
        *itertools.product(arrays.items(), others.items()),
    ]
    for (name, array), (other_name, other) in pairs:
        if np.may_share_memory(array, other):
            raise ValueError(f"{name} overlaps {other_name}")


def _same_memory(a: Array, b: Array) -> bool:
    return a.shape == b.shape and (a.size == 0 or a.ctypes.data == b.ctypes.data)


class TrainableFunction:
    """A layer: bound once to arrays that the caller owns, then run with no arguments.

    To write one in NumPy, subclass this with :meth:`output_shape`, :meth:`forward`,
    :meth:`backward` and, for parameters, :meth:`build`. To be saved it needs :meth:`get_config`.

    Attributes
    ----------
    input, output, back_prop_input, back_prop_output
        The bound arrays: x, y, dx (or None) and dy. A model may rebind them between steps.
    trainable
        False freezes the layer.
    """

    # Defaults on the class let a subclass leave out super().__init__().
    name: str | None = None
    trainable: bool = True
    input: Any = None
    output: Any = None
    back_prop_input: Any = None
    back_prop_output: Any = None
    _name_from_model: str | None = None
    _name_stem = ""
    _built = False
    _drawn_from: tuple[int, ...] = ()  # the entropy of the initial weights, if they are random
    _parameters: Mapping[str, Parameter] = {}
    _state: Mapping[str, Array] = {}

    # What the fusion passes may do with this layer.
    _is_sum = False
    _takes_addend = False
    _takes_clamp = False
    _commutes_with_clamp = False
    _adds_to_pending = False
    _is_batch_norm = False

    def __init__(self, *, name: str | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        if name == "":
            raise ValueError("name must not be empty")
        self.name = name

    def output_shape(self, input_shape: Any) -> Shape:
        """The output's shape for an input's, both with the batch axis."""
        raise NotImplementedError(f"{type(self).__name__} must define output_shape()")

    def build(self, input_shape: Any, rng: "np.random.Generator") -> Mapping[str, Any]:
        """Return the initial parameters by name. Runs once."""
        return {}

    def forward(self, training: bool) -> None:
        """Compute ``output`` from ``input``."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def backward(self) -> None:
        """From ``back_prop_output``, overwrite ``back_prop_input`` and ``grads``."""
        raise NotImplementedError(f"{type(self).__name__} must define backward()")

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, as values that JSON can hold."""
        raise TypeError(f"{type(self).__name__} must define get_config() to be saved")

    @property
    def params(self) -> Mapping[str, Array]:
        """The live, writable parameters."""
        return MappingProxyType({name: p.value for name, p in self._parameters.items()})

    @property
    def grads(self) -> Mapping[str, Array]:
        """The live, writable gradients of the parameters."""
        return MappingProxyType({name: p.grad for name, p in self._parameters.items()})

    @property
    def state(self) -> Mapping[str, Array]:
        """Live arrays that are saved but not trained: batch norm's running statistics."""
        return MappingProxyType(self._state)

    def configure(self, input: Any, output: Array, *, seed: int = 0) -> None:
        """Bind x and y, and create the parameters, from ``seed``, if there are none yet."""
        inputs = _labelled("input", input)
        for name, array in inputs.items():
            _check_bindable(name, array, writable=False)
        shapes = [_checks.shape(name, array.shape, batched=True) for name, array in inputs.items()]
        input_shape: Any = shapes if isinstance(input, (list, tuple)) else shapes[0]
        _check_bindable("output", output, writable=True)
        try:
            self._check_fits(input_shape, output.shape)
        except ValueError as error:
            if "NHWC" in str(error) or not self._fits_channels_last(input_shape, output.shape):
                raise
            raise ValueError(f"{error}; {_layout_hints.conversion('input')}") from None
        _check_disjoint({"output": output}, inputs | dict(self.params))
        # With the shapes mixed in, the bare layers of one network draw different numbers.
        self._build_once(input_shape, [_checks.seed(seed), *shapes[0][1:], *output.shape[1:]])
        self._bind_forward(list(input) if isinstance(input, (list, tuple)) else input, output, seed)

    def configureBackward(self, input: Any, back_prop_input: Any, back_prop_output: Array) -> None:
        """Bind dx and dy. ``input`` is the one from :meth:`configure`; dx may be None."""
        if self.output is None:
            raise RuntimeError("configure() must come before configureBackward()")
        inputs = _labelled("input", input)
        for name, array in inputs.items():
            _check_bindable(name, array, writable=False)
        bound = as_list(self.input)
        if len(inputs) != len(bound) or not all(map(_same_memory, inputs.values(), bound)):
            raise ValueError("input must be what was given to configure()")
        _check_bindable(
            "back_prop_output", back_prop_output, writable=False, shape=self.output.shape
        )
        given = {} if back_prop_input is None else _labelled("back_prop_input", back_prop_input)
        if back_prop_input is not None and len(given) != len(bound):
            raise ValueError(f"back_prop_input must have one array for each of {len(bound)} inputs")
        results = {name: dx for name, dx in given.items() if dx is not None}
        for (name, dx), x in zip(given.items(), bound):
            if dx is not None:
                _check_bindable(name, dx, writable=True, shape=x.shape)
        results["back_prop_output"] = back_prop_output
        _check_disjoint(results, inputs | {"output": self.output} | dict(self.params))
        self._bind_backward(back_prop_input, back_prop_output)

    def configure_backward(self, *args: Any, **kwargs: Any) -> None:
        """:meth:`configureBackward` in Python's spelling."""
        self.configureBackward(*args, **kwargs)

    def __call__(self, inputs: "_graph.Tensor | Sequence[_graph.Tensor]") -> "_graph.Tensor":
        """Add this layer to a graph."""
        return _graph.connect(self, inputs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'name={self.name!r}' if self.name else ''})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the weights but is bound to nothing."""
        return {
            key: value
            for key, value in vars(self).items()
            if key not in (*BOUND_ARRAYS, "_binding")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = {name: aligned_copy(array) for name, array in self._state.items()}

    @property
    def _given_name(self) -> str | None:
        return None if self.name == self._name_from_model else self.name

    @property
    def _learns(self) -> bool:
        return bool(self.trainable and self._parameters)

    def _checked_output_shape(self, input_shape: Any) -> Shape:
        name = f"the output of {type(self).__name__}"
        return _checks.shape(name, self.output_shape(input_shape), batched=True)

    def _check_fits(self, input_shape: Any, output_shape: Shape) -> None:
        expected = self._checked_output_shape(input_shape)
        _layout_hints.check_batch_shape("output", output_shape, expected)
        if self._built:
            self._check_built_for(input_shape)

    def _fits_channels_last(self, input_shape: Any, output_shape: Shape) -> bool:
        """Whether these shapes would be right if the input, or both, were converted from NCHW."""

        def moved(shape: Shape) -> Shape:
            return _layout_hints.channels_last(shape) if len(shape) == 4 else shape

        listed = isinstance(input_shape, list)
        converted = [*map(moved, input_shape)] if listed else moved(input_shape)
        for output in (output_shape, moved(output_shape)):
            with contextlib.suppress(ValueError):
                self._check_fits(converted, output)
                return True
        return False

    def _check_built_for(self, input_shape: Any) -> None:
        """Raise if the parameters that exist do not suit this input."""

    def _build_once(self, input_shape: Any, entropy: Sequence[int]) -> None:
        if self._built:
            self._check_built_for(input_shape)
            return
        rng = np.random.default_rng(entropy)
        unused = rng.bit_generator.state
        initial = self.build(input_shape, rng)
        if not isinstance(initial, Mapping):
            raise TypeError(f"{type(self).__name__}.build() must return a dict of arrays")
        self._parameters = {
            name: Parameter(real_array(name, value)) for name, value in initial.items()
        }
        self._drawn_from = () if rng.bit_generator.state == unused else tuple(entropy)
        self._built = True

    def _bind_forward(self, input: Any, output: Array, seed: int) -> None:
        self.input, self.output = input, output
        self.back_prop_input = self.back_prop_output = None

    def _bind_backward(self, back_prop_input: Any, back_prop_output: Array) -> None:
        self.back_prop_input, self.back_prop_output = back_prop_input, back_prop_output

    def _as_clamp(self) -> Clamp | None:
        """The bounds, if this layer is nothing but a clamp."""
        return None

    def _activation_layer(self) -> "TrainableFunction | None":
        """The layer that ``activation=`` stands for."""
        return None

    def _normalizes_as_it_reads(self, input_shape: Shape) -> bool:
        return False

    def _applies_norm_grad(self, call: Call) -> bool:
        return False

    def _masks_its_clamp(self, call: Call) -> bool:
        """Whether the backward pass takes care of a fused clamp's gradient."""
        return False

    def _lower(self, tape: Tape, call: Call) -> Lowered:
        """Record the forward pass. Here that is a call back into Python."""
        y = Slot(call.output_shape)
        count = len(call.inputs)

        def shaped(flat: Sequence[Array | None]) -> Any:
            arrays = [a if a is None else a.reshape(s) for a, s in zip(flat, call.input_shapes)]
            return arrays if call.listed else arrays[0]

        def forward(output: Array, *inputs: Array) -> None:
            self.input, self.output = shaped(inputs), output.reshape(call.output_shape)
            self._run_unrebound(lambda: self.forward(call.training), "output")

        def backward(output: Array, dy: Array, *arrays: Array) -> None:
            self.input, self.output = shaped(arrays[:count]), output.reshape(call.output_shape)
            self.back_prop_input = shaped(arrays[count:]) if arrays[count] is not None else None
            self.back_prop_output = dy.reshape(call.output_shape)
            self._run_unrebound(self.backward, "back_prop_input")

        def record_backward(upstream: Upstream) -> Gradients:
            dxs = [Slot(shape) if any(upstream.wanted) else None for shape in call.input_shapes]
            tape.call(backward, [y, upstream.dy, *call.inputs, *dxs])
            return dxs

        tape.call(forward, [y, *call.inputs])
        return y, record_backward

    def _run_unrebound(self, method: Any, result: str) -> None:
        """``self.output = ...`` would leave the model reading memory that nothing wrote."""
        before = as_list(getattr(self, result))
        method()
        after = as_list(getattr(self, result))
        if before[0] is not None and any(a is not b for a, b in zip(before, after)):
            raise RuntimeError(
                f"{type(self).__name__} replaced self.{result}; "
                f"write into it: self.{result}[...] = ..."
            )
