"""The protocol that all layers share, and the base class of users' own layers."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .._base import checks, layout_hints
from .._base.arrays import Array, aligned_copy, check_float32, real_array
from .._base.checks import Shape
from .._graph.compact_parameter import CompactParameter
from .._graph.composite import Composite, Site
from .._graph.node import current_scope
from .._graph.sizes import BATCH
from .._graph.tensor import INT, Frozen, Parameter, Tensor
from .._operations.shaping import numbered
from .._operations.widening import widened
from . import _numpy
from ._storage import gradients_of, storage_of, stored_arrays, values_of


class LayerCall(Composite):
    layer: "TrainableFunction"
    listed: bool  # whether the layer takes its inputs as a list

    def expand(self, site: Site, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.layer._expand(site, list(inputs.values()), self.listed)


def shapes_to_build(inputs: Sequence[Tensor], listed: bool) -> Any:
    """Returns what ``build`` takes: a batch of one row, and None for other free axes."""
    shapes = [
        tuple(1 if size is BATCH else given for size, given in zip(x.sizes, x.shape))
        for x in inputs
    ]
    return shapes if listed else shapes[0]


def parameters_of(layer: "TrainableFunction") -> Mapping[str, Parameter]:
    """Returns a layer's own parameters, without those of inner layers."""
    return layer._parameters


def state_of(layers: Sequence["TrainableFunction"]) -> list[Array]:
    return [array for layer in layers for array in layer._state.values()]


def can_learn(layer: "TrainableFunction") -> bool:
    """Tells whether it has parameters or running statistics of its own."""
    return bool(layer._parameters or layer._state)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _labelled(name: str, value: Any) -> dict[str, Array]:
    if not isinstance(value, (list, tuple)):
        return {name: value}
    return {f"{name}[{i}]": array for i, array in enumerate(value)}


def _check_bindable(
    name: str,
    array: Any,
    *,
    writable: bool,
    shape: Shape | None = None,
    takes_integers: bool = False,
) -> None:
    if not (takes_integers and isinstance(array, np.ndarray) and array.dtype == INT):
        check_float32(name, array, writable=writable)
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(f"{name} must be C-contiguous and aligned, since it is never copied")
    if shape is not None:
        layout_hints.check_batch_shape(name, array.shape, shape)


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
    """A layer is bound once to arrays that the caller owns, and then run with no arguments.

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
    _made_in_call = False  # of a composed layer
    _takes_integers = False  # when bare
    _shape_to_build: Any = None  # from a call, for a graph that has the weights but not the call
    _is_shared = False  # some graph calls it more than once
    _borrows_weights = False  # from a base model, for as long as it stays frozen
    _copied_weights = False  # when it was thawed, and so stopped borrowing them
    # From an imported file: PyTorch's place for each of its input's features, or () for the same.
    _torch_order: tuple[int, ...] | None = None

    def __init__(self, *, name: str | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        if name == "":
            raise ValueError("name must not be empty")
        self.name = name
        if current_scope():
            self._made_in_call = True

    def output_shape(self, input_shape: Any) -> Shape:
        """Returns the output's shape for an input's, both with the batch axis."""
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
        """Returns the constructor's arguments, as values that JSON can hold."""
        raise TypeError(f"{type(self).__name__} must define get_config() to be saved")

    @property
    def params(self) -> Mapping[str, Array]:
        """Gives the live, writable parameters.

        Of one that is held in fewer bits, a read-only copy.
        """
        return values_of(self._parameters)

    @property
    def grads(self) -> Mapping[str, Array]:
        """Gives the live, writable gradients of the parameters."""
        return gradients_of(self._parameters)

    @property
    def state(self) -> Mapping[str, Array]:
        """Gives live arrays that are saved but not trained: batch norm's running statistics."""
        return MappingProxyType(self._state)

    def configure(self, input: Any, output: Array, *, seed: int = 0) -> None:
        """Bind x and y, and create the parameters, from ``seed``, if there are none yet."""
        inputs = _labelled("input", input)
        for name, array in inputs.items():
            _check_bindable(name, array, writable=False, takes_integers=self._takes_integers)
        shapes = [checks.shape(name, array.shape, batched=True) for name, array in inputs.items()]
        input_shape: Any = shapes if isinstance(input, (list, tuple)) else shapes[0]
        _check_bindable("output", output, writable=True)
        try:
            self._check_fits(input, input_shape, output.shape)
        except ValueError as error:
            if "NHWC" in str(error) or not self._fits_channels_last(
                input, input_shape, output.shape
            ):
                raise
            raise ValueError(f"{error}; {layout_hints.conversion('input')}") from None
        _check_disjoint({"output": output}, inputs | dict(self.params))
        # With the shapes mixed in, the bare layers of one network draw different numbers.
        self._build_bare(input, input_shape, [checks.seed(seed), *shapes[0][1:], *output.shape[1:]])
        self._bind_forward(list(input) if isinstance(input, (list, tuple)) else input, output, seed)

    def configureBackward(self, input: Any, back_prop_input: Any, back_prop_output: Array) -> None:
        """Bind dx and dy. ``input`` is the one from :meth:`configure`; dx may be None."""
        bound, output = self._bound()
        if output is None:
            raise RuntimeError("configure() must come before configureBackward()")
        inputs = _labelled("input", input)
        for name, array in inputs.items():
            _check_bindable(name, array, writable=False, takes_integers=self._takes_integers)
        if len(inputs) != len(bound) or not all(map(_same_memory, inputs.values(), bound)):
            raise ValueError("input must be what was given to configure()")
        _check_bindable("back_prop_output", back_prop_output, writable=False, shape=output.shape)
        given = {} if back_prop_input is None else _labelled("back_prop_input", back_prop_input)
        if back_prop_input is not None and len(given) != len(bound):
            raise ValueError(f"back_prop_input must have one array for each of {len(bound)} inputs")
        results = {name: dx for name, dx in given.items() if dx is not None}
        for (name, dx), x in zip(given.items(), bound):
            if dx is not None:
                _check_bindable(name, dx, writable=True, shape=x.shape)
        results["back_prop_output"] = back_prop_output
        _check_disjoint(results, inputs | {"output": output} | dict(self.params))
        self._bind_backward(back_prop_input, back_prop_output)

    def configure_backward(self, *args: Any, **kwargs: Any) -> None:
        """Is :meth:`configureBackward` in Python's spelling."""
        self.configureBackward(*args, **kwargs)

    def __call__(self, inputs: Tensor | Sequence[Tensor]) -> Tensor:
        """Add this layer to a graph. Its calls share its weights."""
        tensors = as_list(inputs)
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(
                f"calling a {type(self).__name__} builds a graph, so it takes Input tensors or "
                "other layers' results; to run it on arrays, use configure() and forward()"
            )
        y = LayerCall(self, isinstance(inputs, (list, tuple)))(**numbered(tensors))
        has_batch = all(x.ndim and x.sizes[0] is BATCH for x in tensors)
        if has_batch and y.sizes[0] is not BATCH:
            raise ValueError(f"{self!r} must keep the batch axis first and whole in a model")
        return y

    def __setattr__(self, name: str, value: Any) -> None:
        if self._borrows_weights and name in ("trainable", "_is_trainable") and value:
            self._parameters = {key: Parameter(p.array) for key, p in self._parameters.items()}
            self._borrows_weights, self._copied_weights = False, True
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{self._type_name}({f'name={self.name!r}' if self.name else ''})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the weights but is bound to nothing."""
        dropped = {*_numpy.BOUND_ARRAYS, "_binding"} - set(self._parts_named_as_arrays())
        return {key: value for key, value in vars(self).items() if key not in dropped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = {name: aligned_copy(array) for name, array in self._state.items()}

    @property
    def _given_name(self) -> str | None:
        return None if self.name == self._name_from_model else self.name

    @property
    def _type_name(self) -> str:
        return type(self).__name__

    def _checked_output_shape(self, input_shape: Any) -> Shape:
        name = f"the output of {type(self).__name__}"
        return checks.shape(name, self.output_shape(input_shape), batched=True)

    def _bare_output_shape(self, input: Any, input_shape: Any) -> Shape:
        return self._checked_output_shape(input_shape)

    def _check_fits(self, input: Any, input_shape: Any, output_shape: Shape) -> None:
        expected = self._bare_output_shape(input, input_shape)
        layout_hints.check_batch_shape("output", output_shape, expected)
        if self._built:
            self._check_built_for(input_shape)

    def _fits_channels_last(self, input: Any, input_shape: Any, output_shape: Shape) -> bool:
        """Tells whether the shapes would fit if the input, or both, were converted from NCHW."""

        def moved(shape: Shape) -> Shape:
            return layout_hints.channels_last(shape) if len(shape) == 4 else shape

        listed = isinstance(input_shape, list)
        converted = [*map(moved, input_shape)] if listed else moved(input_shape)
        for output in (output_shape, moved(output_shape)):
            with contextlib.suppress(ValueError):
                self._check_fits(input, converted, output)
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

    def _build_bare(self, input: Any, input_shape: Any, entropy: Sequence[int]) -> None:
        self._build_once(input_shape, entropy)

    def _needed_shapes(self, input_shape: Any) -> dict[str, Shape]:
        """Returns the shapes of the arrays that this input needs, where those are known."""
        return {}

    def _parameter_tensor(self, key: str) -> Tensor:
        if isinstance(parameter := self._parameters[key], CompactParameter):
            return widened(parameter)
        return parameter if self.trainable else Frozen(parameter)

    def _check_can_train(self) -> None:
        if storage := storage_of(self._parameters):
            raise ValueError(
                f"{self!r} holds its weight as {storage}, which cannot be trained; "
                "use lora.add(), or load it with weights='float32'"
            )

    def _own_arrays(self) -> dict[str, Array]:
        """Returns parameters and state, without those of inner layers."""
        return {name: p.value for name, p in self._parameters.items()} | dict(self._state)

    def _stored_arrays(self) -> dict[str, Array]:
        """Returns the parameters and state, all live and in the form in which they are held."""
        return stored_arrays(self._parameters) | dict(self._state)

    def _weighted(self) -> list["TrainableFunction"]:
        """Returns the layers that can learn, among this one and its parts."""
        return [self] if can_learn(self) else []

    def _inner_layers(self) -> dict[str, "TrainableFunction"]:
        """Returns all the layers that are part of this one, by their paths."""
        return {}

    def _parts_named_as_arrays(self) -> dict[str, Any]:
        """Inner layers may be called ``input`` or ``output``, and then keep those attributes."""
        return {}

    def _bound(self) -> tuple[list[Array], Array | None]:
        return as_list(self.input), self.output

    def _bind_forward(self, input: Any, output: Array, seed: int) -> None:
        vars(self).update({"input": input, "output": output} | self._parts_named_as_arrays())
        self.back_prop_input = self.back_prop_output = None

    def _bind_backward(self, back_prop_input: Any, back_prop_output: Array) -> None:
        self.back_prop_input, self.back_prop_output = back_prop_input, back_prop_output

    def _expand(self, site: Site, inputs: Sequence[Tensor], listed: bool) -> Tensor:
        """Returns the operations that this layer stands for.

        Here that is a call back into Python.
        """
        return _numpy.called_back(self, site, inputs, listed)
