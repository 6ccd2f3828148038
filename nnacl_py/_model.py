"""A graph of layers with one input and one output."""

import copy
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from . import _checks, _weights
from ._arrays import Array, real_array
from ._batches import batch_ranges, indexable
from ._checks import Shape
from ._engine.lowering import ForwardPass
from ._engine.memory import plan_memory
from ._engine.plan import Arena, Plan, Ports
from ._engine.tape import Slot, Tape
from ._files.container import PathLike, write_file
from ._files.model import describe_model
from ._graph import Input, Tensor, ancestry, batched_shapes, find_layer, graph_nodes, name_layers
from ._layout_hints import check_batch_shape, shape_hint
from ._locking import ModelLock
from ._model_checks import check_runs_in_model, warn_of_channels_first, warn_of_twins
from ._summary import summarize
from .layers._base import Parameter, TrainableFunction
from .layers._builtin import BuiltinLayer

# Larger batches are run in parts outside training, where rows do not depend on each other.
MOST_PREDICTION_FLOATS = 32 << 20


class Model:
    """The layers between two tensors.

    ``seed`` initialises the layers that have no weights yet, and drives dropout. Calls from
    several threads take turns. ``metadata`` is a dict for your own JSON values, such as class
    names; it is saved with the model.
    """

    def __init__(self, input: Tensor, output: Tensor, *, seed: int = 0) -> None:
        for name, tensor in (("input", input), ("output", output)):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be one Input or layer result, not {tensor!r}")
        seed = _checks.seed(seed)
        self._tensors = ancestry(input, output)
        self._nodes = graph_nodes(self._tensors)
        self._row_shapes = [tensor._row_shape for tensor in self._tensors]
        self.metadata: dict[str, Any] = {}
        self._counter = np.array([seed, 0, 0], np.int64)  # dropout's seed, step and first row
        shapes = [
            batched_shapes([self._row_shapes[i] for i in node.inputs], 1, node.listed)
            for node in self._nodes
        ]
        for node, shape in zip(self._nodes, shapes):
            check_runs_in_model(node.layer)
            if node.layer._built:
                node.layer._check_built_for(shape)
        for node, shape in zip(self._nodes, shapes):
            node.layer._build_once(shape, [seed, node.output])
        warn_of_twins(self._nodes)
        warn_of_channels_first(self._nodes, self._row_shapes[0])
        name_layers(self._nodes)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = ModelLock()
        self._arena = Arena()
        self._layers = {node.name: node.layer for node in self._nodes}
        self._weighted = [node.layer for node in self._nodes if node.layer._parameters]
        self._awaiting_backward: tuple[Plan, tuple[bool, ...]] | None = None
        self._gave_input_grad = False
        self._only_builtin = all(isinstance(node.layer, BuiltinLayer) for node in self._nodes)
        # A custom layer may look at the batch as a whole. 0 stands for not planned yet.
        self._most_predicted_rows = 0 if self._only_builtin else _checks.MAX_ELEMENTS

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_tensors", "_lock", "_arena", "_layers", "_weighted", "_awaiting_backward")
        return {key: value for key, value in vars(self).items() if key not in remade}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _counter=state["_counter"].copy())
        self._tensors = self._replay(Input(self._row_shapes[0]))
        self._start_afresh()
        if snapshot := vars(self).pop("_snapshot", None):
            for key, array in self._live_arrays().items():
                array[...] = snapshot[key]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle reads the layers later, without the lock. Copies cannot stand in for them, since
        # an optimizer or another model in the same pickle may share them.
        with self._lock:
            whole_step = {"_snapshot": self.state_dict(), "_counter": self._counter.copy()}
            return object.__new__, (type(self),), self.__getstate__() | whole_step

    def __copy__(self) -> "Model":
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        twin = memo[id(self)] = object.__new__(type(self))
        with self._lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def _replay(self, input: Tensor) -> list[Tensor]:
        tensors = [input]
        for node in self._nodes:
            inputs = [tensors[i] for i in node.inputs]
            tensors.append(node.layer(inputs if node.listed else inputs[0]))
        return tensors

    def __call__(self, input: Tensor) -> Tensor:
        """Add this model's layers, with their weights, to another graph."""
        if not isinstance(input, Tensor):
            raise TypeError("calling a model builds a graph; to run it on arrays, use predict()")
        return self._replay(input)[-1]

    def __repr__(self) -> str:
        count = sum(array.size for array in self.params.values())
        sizes = f"{len(self._nodes)} layers, {count:,} parameters"
        return f"<{type(self).__name__} {self.input_shape} -> {self.output_shape}, {sizes}>"

    @property
    def input(self) -> Tensor:
        return self._tensors[0]

    @property
    def output(self) -> Tensor:
        return self._tensors[-1]

    @property
    def input_shape(self) -> Shape:
        """Without the batch axis."""
        return self._row_shapes[0]

    @property
    def output_shape(self) -> Shape:
        """Without the batch axis."""
        return self._row_shapes[-1]

    @property
    def layers(self) -> list[TrainableFunction]:
        return list(self._layers.values())

    @property
    def trainable(self) -> bool:
        """Whether any layer with weights is trained. Setting it sets every layer's."""
        return any(self._trainable_flags())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._layers.values():
            layer.trainable = _checks.flag("trainable", value)

    def get_layer(self, name: str) -> TrainableFunction:
        return find_layer(self._layers, name)

    def get_tensor(self, name: str) -> Tensor:
        """A layer's output, for a new head to start from."""
        return self._tensors[self.layers.index(self.get_layer(name)) + 1]

    @property
    def params(self) -> Mapping[str, Array]:
        """The live, writable parameters, keyed ``"<layer name>.weight"``."""
        return MappingProxyType({key: p.value for key, p in self._parameters(frozen=True).items()})

    @property
    def grads(self) -> Mapping[str, Array]:
        """The live, writable gradients of the layers that are not frozen."""
        return MappingProxyType({key: p.grad for key, p in self._parameters(frozen=False).items()})

    def _parameters(self, *, frozen: bool) -> dict[str, Parameter]:
        return {
            f"{name}.{key}": parameter
            for name, layer in self._layers.items()
            if frozen or layer.trainable
            for key, parameter in layer._parameters.items()
        }

    def _live_arrays(self) -> dict[str, Array]:
        return {
            f"{name}.{key}": array
            for name, layer in self._layers.items()
            for key, array in (*layer.params.items(), *layer.state.items())
        }

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and running statistics, in layer order."""
        with self._lock:
            return {key: array.copy() for key, array in self._live_arrays().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Copy arrays into the live ones, all or nothing.

        With ``strict=False``, skips missing, unknown and wrongly shaped entries, and returns
        their names.
        """
        with self._lock:
            return _weights.load_arrays(self._live_arrays(), state, strict)

    def load_torch_weights(
        self, weights: PathLike | Mapping[str, Any], strict: bool = True
    ) -> list[str]:
        """:meth:`load_state_dict` for PyTorch's layouts, from a safetensors file or a dict."""
        return self.load_state_dict(
            _weights.from_torch(self._nodes, self._row_shapes, weights), strict
        )

    def save(self, path: PathLike) -> None:
        """Write the architecture and weights to one safetensors file, atomically."""
        with self._lock:
            write_file(path, {"model": describe_model(self)}, self._live_arrays())

    def summary(self, batch_size: int = 32, *, show: bool = True) -> str:
        """Print and return a table of shapes, parameters, FLOPs and planned memory."""
        text = summarize(self, _checks.integer("batch_size", batch_size))
        if show:
            print(text)
        return text

    def forward(self, x: Any, training: bool = False) -> Array:
        """Run one batch. After ``training=True``, :meth:`backward` may follow."""
        x, training = self._checked_batch(x), _checks.flag("training", training)
        with self._lock:
            if not training:
                return self._predicted(x)
            flags = self._trainable_flags()
            # Keeping what dx needs would cost a frozen backbone its activations' memory.
            plan = self._training_plan(
                len(x), self._gave_input_grad or all(flags) or not self._only_builtin
            )
            plan.ports["x"][...] = x
            self._counter[1] += 1
            plan.run("forward")
            self._awaiting_backward = plan, flags
            return plan.ports["y"].copy()

    def _parts(self, start: int, end: int) -> Iterable[tuple[int, int]]:
        """Of even sizes, since a few rows left over would get other kernels, and other bits."""
        if not self._most_predicted_rows:
            self._record_prediction(1, tape := Tape())
            self._most_predicted_rows = max(MOST_PREDICTION_FLOATS // plan_memory(tape).size, 1)
        count = max(-((start - end) // self._most_predicted_rows), 1)
        return itertools.pairwise(start + (end - start) * i // count for i in range(count + 1))

    def _predicted(self, x: Array) -> Array:
        result = np.empty((len(x), *self.output_shape), np.float32)
        for start, end in self._parts(0, len(x)):
            rows = end - start
            plan = self._plan(("predict", rows), functools.partial(self._record_prediction, rows))
            plan.ports["x"][...] = x[start:end]
            plan.run("forward")
            result[start:end] = plan.ports["y"]
        return result

    def backward(self, dy: Any, input_grad: bool = False) -> Array | None:
        """Overwrite :attr:`grads` for the latest training batch. Returns dx only if asked."""
        with self._lock:
            if self._awaiting_backward is None:
                raise RuntimeError("backward() must directly follow forward(training=True)")
            plan, flags = self._awaiting_backward
            if flags != self._trainable_flags():
                raise RuntimeError("trainable has changed since forward()")
            dy = real_array("dy", dy)
            check_batch_shape("dy", dy.shape, plan.ports["y"].shape)
            section = "backward to input" if _checks.flag("input_grad", input_grad) else "backward"
            if section not in plan.ports:
                plan = self._forward_again(plan.ports["x"].copy())
                self._awaiting_backward = plan, flags
            plan.ports[section][...] = dy
            plan.run(section)
            return plan.ports["dx"].copy() if input_grad else None

    def predict(self, x: Any, batch_size: int = 256) -> Array:
        """Run any number of rows outside training. Needs only ``len(x)`` and ``x[indices]``.

        A batch whose activations would exceed 128 MiB is read and run in parts.
        """
        x = indexable("x", x)
        batches = batch_ranges(0, len(x), _checks.integer("batch_size", batch_size))
        result = np.empty((len(x), *self.output_shape), np.float32)
        for batch in batches:
            for start, end in self._parts(*batch):
                result[start:end] = self.forward(x[np.arange(start, end)])
        return result

    def _checked_batch(self, x: Any) -> Array:
        batch = real_array("x", x)
        if batch.ndim == 0 or batch.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, ("batch", *self.input_shape)))
            hint = shape_hint("x", batch.shape, self.input_shape)
            raise ValueError(f"x must have shape ({expected}), not {batch.shape}{hint}")
        return batch

    def _trainable_flags(self) -> tuple[bool, ...]:
        return tuple([bool(layer.trainable) for layer in self._weighted])

    def _plan(self, key: Hashable, record: Callable[[Tape], Ports]) -> Plan:
        self._awaiting_backward = None  # all plans share the memory
        return self._arena.plan(key, record)

    def _record_forward(
        self,
        tape: Tape,
        batch: int,
        *,
        training: bool,
        input_grad: bool = False,
        also_filled: Sequence[Slot] = (),
    ) -> tuple[ForwardPass, Ports]:
        shapes = {i: (batch, *shape) for i, shape in enumerate(self._row_shapes)}
        x = Slot(shapes[0])
        tape.keep(x, *also_filled)
        recorded = ForwardPass(
            tape,
            self._nodes,
            shapes,
            [x],
            training=training,
            input_grad=input_grad,
            counter=self._counter,
        )
        tape.keep(recorded.output)
        return recorded, {"x": (x, shapes[0]), "y": (recorded.output, (batch, *self.output_shape))}

    def _record_prediction(self, batch: int, tape: Tape) -> Ports:
        return self._record_forward(tape, batch, training=False)[1]

    def _training_plan(self, batch: int, input_grad: bool) -> Plan:
        def record(tape: Tape) -> Ports:
            recorded, ports = self._record_forward(
                tape, batch, training=True, input_grad=input_grad
            )
            made = set(tape.slots("forward"))
            saved = [ports["x"][0]]
            for section in ("backward", "backward to input")[: 1 + input_grad]:
                tape.begin(section)
                tape.keep(dy := Slot(ports["y"][1]))
                ports[section] = dy, ports["y"][1]
                (dx,) = recorded.record_backward(dy, [section != "backward"])
                if dx is not None:
                    tape.keep(dx)
                    ports["dx"] = dx, ports["x"][1]
                saved += (slot for slot in tape.slots(section) if slot in made)
            tape.keep(*saved)  # so that backward() can be repeated
            return ports

        return self._plan(("train", batch, input_grad, self._trainable_flags()), record)

    def _forward_again(self, x: Array) -> Plan:
        """Repeat the latest forward pass, this time keeping what the input's gradient needs."""
        self._gave_input_grad = True
        plan = self._training_plan(len(x), input_grad=True)
        statistics = [
            (array, array.copy()) for layer in self._weighted for array in layer.state.values()
        ]
        plan.ports["x"][...] = x
        plan.run("forward")
        for array, before in statistics:
            array[...] = before
        return plan


class Sequential(Model):
    """A chain of layers, or of whole models. ``input_shape`` leaves out the batch axis."""

    def __init__(
        self,
        layers: Iterable[TrainableFunction | Model],
        input_shape: Sequence[int],
        *,
        seed: int = 0,
    ) -> None:
        output: Tensor
        output = input = Input(input_shape)
        for index, layer in enumerate(layers):
            if not isinstance(layer, (TrainableFunction, Model)):
                raise TypeError(f"layers[{index}] must be a layer or a model, not {layer!r}")
            output = layer(output)
        super().__init__(input, output, seed=seed)
