"""onert's protocol, once, for every layer that is made of operations."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.backup import Backup
from .._base.checks import Shape
from .._compiler.arena import Arena
from .._compiler.gradients import gradients
from .._compiler.inlining import first_site, inlined
from .._compiler.passes import before_gradients
from .._compiler.plan import Plan, Section
from .._graph.graph import Graph
from .._graph.tensor import FLOAT, Stored, Tensor, Type
from .._operations.shaping import Store
from ._base import TrainableFunction, as_list, state_of
from ._building import WeightOf

Mode = tuple[bool, ...]  # whether training, and then which layers are trained


class _Binding:
    """Holds a bare layer's arrays and plans. The layer owns it, so it must not refer back."""

    def __init__(self, input: Any, output: Array, seed: int) -> None:
        # Views of their own, which a user who sets an array's shape leaves alone.
        self.inputs = [np.asarray(x).view() for x in as_list(input)]
        self.output, self.listed = np.asarray(output).view(), isinstance(input, list)
        self.counter = np.array([seed, 0, 0], np.int64)
        self.gradients: tuple[list[Array | None], Array] | None = None
        self.plans: dict[Mode, Plan] = {}
        self.latest: Mode | None = None  # of the forward pass
        self.has_saved = False  # whether that ran on the plan that is there now

    def plan(self, layer: "CompiledLayer", mode: Mode) -> Plan:
        if mode not in self.plans:
            self.plans[mode] = Arena().plan(None, (), lambda free: self._sections(layer, mode[0]))
        return self.plans[mode]

    def _sections(self, layer: "CompiledLayer", training: bool) -> dict[str, Section]:
        xs = [Stored(x) for x in self.inputs]
        graph = layer._graph([x.type for x in xs], self.listed)
        names = [repr(layer)] * len(graph.nodes)
        (y,) = before_gradients(inlined(graph, xs, names, first_site(training, self.counter)))
        sections = {"forward": Section((), (), [Store(self.output)(x=y)])}
        if training and self.gradients is not None:
            dxs, dy = self.gradients
            trained = [part for part in layer._weighted() if part.trainable]
            wanted = {p: p.grad for part in trained for p in part._parameters.values()}
            arrays = {x: dx for x, dx in zip(xs, dxs) if dx is not None} | wanted
            found = gradients([(y, Stored(dy))], list(arrays))
            stores = [Store(array)(x=tensor) for array, tensor in zip(arrays.values(), found)]
            sections["backward"] = Section((), (), stores)
        return sections


class CompiledLayer(TrainableFunction):
    _binding: _Binding | None = None
    _weight_shapes: Mapping[str, Shape] = {}  # known from a call, before the weights exist

    def weight(self, name: str) -> Tensor:
        """Returns a parameter as a tensor, for ``call`` or to tie another part of a graph to."""
        if name in self._parameters:
            return WeightOf(self, name, self._parameters[name].shape)()
        shapes: Mapping[str, Any] = self._parameters or self._weight_shapes
        if name not in shapes:
            known = f"it has {checks.listing(list(shapes))}" if shapes else "call the layer first"
            raise ValueError(f"{self!r} has no parameter {name!r}; {known}")
        return WeightOf(self, name, shapes[name])()

    def output_shape(self, input_shape: Any) -> Shape:
        return self._traced_shape(input_shape, None)

    def _bare_output_shape(self, input: Any, input_shape: Any) -> Shape:
        return self._traced_shape(input_shape, [x.dtype for x in as_list(input)])

    def _traced_shape(self, input_shape: Any, dtypes: Sequence[Any] | None) -> Shape:
        is_sequence = checks.is_sequence
        listed = is_sequence(input_shape) and len(input_shape) > 0 and is_sequence(input_shape[0])
        given = input_shape if listed else [input_shape]
        shapes = [checks.shape("input_shape", shape, batched=True) for shape in given]
        types = list(map(Type, shapes, dtypes or [FLOAT] * len(shapes)))
        (y,) = self._graph(types, listed).outputs
        if y.dtype != FLOAT:
            raise TypeError(f"{self!r} gives {y.dtype}, but a bare layer's output is float32")
        return y.sizes

    def _graph(self, types: Sequence[Type], listed: bool) -> Graph:
        inputs = [Tensor.of(kind) for kind in types]
        return Graph([self(inputs if listed else inputs[0])], inputs)

    def _mode(self, training: bool) -> Mode:
        return (training, *[bool(layer.trainable) for layer in self._weighted()])

    def forward(self, training: bool) -> None:
        if (binding := self._binding) is None:
            raise RuntimeError("configure() must come before forward()")
        mode = self._mode(checks.flag("training", training))
        plan = binding.plan(self, mode)
        binding.counter[1] += mode[0]
        plan.run("forward")
        binding.latest, binding.has_saved = mode, True

    def backward(self) -> None:
        if (binding := self._binding) is None or binding.gradients is None:
            raise RuntimeError("configure() and configureBackward() must come before backward()")
        if binding.latest is None or not binding.latest[0]:
            raise RuntimeError("backward() must follow forward(training=True)")
        if not binding.has_saved:  # configureBackward() came in between
            binding.latest = self._mode(True)
            backup = Backup(state_of(self._weighted()))
            backup.take()  # the running statistics have counted this batch already
            try:
                binding.plan(self, binding.latest).run("forward")
            finally:
                backup.restore()
            binding.has_saved = True
        binding.plans[binding.latest].run("backward")

    def _prepare_training(self, binding: _Binding) -> None:
        with contextlib.suppress(ValueError):  # a batch norm may be unable to train on this shape
            binding.plan(self, self._mode(True))

    def _bound(self) -> tuple[list[Array], Array | None]:
        return (self._binding.inputs, self._binding.output) if self._binding else ([], None)

    def _bind_forward(self, input: Any, output: Array, seed: int) -> None:
        binding = _Binding(input, output, seed)
        binding.plan(self, self._mode(False))
        self._prepare_training(binding)
        if self._binding is not None:
            binding.counter[1] = self._binding.counter[1]  # dropout goes on to new masks
        super()._bind_forward(input, output, seed)
        self._binding = binding

    def _bind_backward(self, back_prop_input: Any, back_prop_output: Array) -> None:
        if (binding := self._binding) is None:
            raise RuntimeError("configure() must come before configureBackward()")
        dxs = [] if back_prop_input is None else as_list(back_prop_input)
        binding.gradients = (
            [dx if dx is None else np.asarray(dx).view() for dx in dxs],
            np.asarray(back_prop_output).view(),
        )
        binding.plans = {mode: plan for mode, plan in binding.plans.items() if not mode[0]}
        binding.has_saved = False
        self._prepare_training(binding)
        super()._bind_backward(back_prop_input, back_prop_output)

    def _check_built_for(self, input_shape: Any) -> None:
        arrays: dict[str, Any] = {**self._parameters, **self._state}
        for name, shape in self._needed_shapes(input_shape).items():
            if arrays[name].shape != shape:
                raise ValueError(
                    f"{self!r} has a {name} of shape {arrays[name].shape}, "
                    f"but this input needs {shape}"
                )
