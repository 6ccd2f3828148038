"""A graph of layers and functions, from inputs to outputs."""

import copy
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges, dataset
from .._base.locking import ModelLock
from .._base.reading import read_rows
from .._compiler.arena import compiled
from .._compiler.plan import Plan
from .._compiler.precision import checked_precision
from .._files.container import PathLike, write_file
from .._graph.composite import blaming
from .._graph.graph import Graph
from .._graph.tensor import Input, Tensor
from .._network import torch_layouts
from .._network import weights as named_weights
from .._network.describing import Description, described
from .._network.input_rules import Rule, completed_tensors, rule_of, set_rule
from .._network.naming import find_layer
from .._network.network import Network, has_rows
from .._network.ports import Ports, flattened
from .._network.running import Runner
from .._network.summary import limit_note, summarize
from .._provenance.meaning import Provenance, provenance_of
from .._provenance.meaning_files import described_meaning
from .._provenance.publishing import write_pretrained
from ..layers._base import LayerCall, TrainableFunction
from ..layers._building import ResultOf
from ..layers._inside import check_can_train, own_arrays_of
from ..layers._storage import gradients_of, values_of

Tensors = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


class Model:
    """Is the layers and functions between some tensors and others.

    Parameters
    ----------
    input, output : each a tensor, a list or a dict. Methods take and give arrays likewise.
    seed : initialises the layers that have no weights yet, and drives dropout.

    Calls from several threads take turns. ``metadata`` is a dict for your own JSON values, such as
    class names; it is saved with the model.
    """

    def __init__(self, input: Tensors, output: Tensors, *, seed: int = 0) -> None:
        inputs, xs = flattened("input", input)
        outputs, ys = flattened("output", output)
        for name, x in zip(inputs.names("input"), xs):
            if not has_rows(x):
                raise ValueError(f"{name} must have the batch as its first axis, but is {x!r}")
        network = Network(Graph(ys, xs), checks.seed(seed))
        self._runner = Runner(network, (inputs, outputs), np.array([seed, 0, 0], np.int64))
        self._provenance = Provenance()
        self.metadata: dict[str, Any] = {}

    @property
    def _network(self) -> Network:
        return self._runner.network

    def __getstate__(self) -> dict[str, Any]:
        runner = self._runner  # its plans and its lock cannot be copied
        return vars(self) | {
            "_runner": (runner.network, runner.structures, runner.counter),
            "_rules": [rule_of(x) for x in runner.network.graph.inputs],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _provenance=copy.copy(state["_provenance"]))
        network, structures, counter = state["_runner"]
        rules: list[Rule] = vars(self).pop("_rules")  # a copied graph has new inputs
        for x, rule in zip(network.graph.inputs, rules):
            set_rule(x, rule)
        self._runner = Runner(network, structures, counter.copy())
        if snapshot := vars(self).pop("_snapshot", None):
            self._runner.counter[...], arrays = snapshot
            for key, array in network.live_arrays().items():
                array[...] = arrays[key]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle reads the layers later, without the lock. Copies cannot stand in for them, since
        # an optimizer or another model in the same pickle may share them.
        with self._runner.lock:
            arrays = {key: array.copy() for key, array in self._network.live_arrays().items()}
            whole_step = {"_snapshot": (self._runner.counter.copy(), arrays)}
            return object.__new__, (type(self),), self.__getstate__() | whole_step

    def __copy__(self) -> "Model":
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        twin = memo[id(self)] = object.__new__(type(self))
        with self._runner.lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __call__(self, input: Tensors) -> Any:
        """Add this model's layers, with their weights, to another graph."""
        given = self._runner.ports.inputs.flatten("input", input)
        tensors = completed_tensors(given, self._network.graph.inputs)
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError("calling a model builds a graph; to run it on arrays, use predict()")
        return self._runner.structures[1].build(self._network.called(tensors))

    def __repr__(self) -> str:
        count = sum(math.prod(p.shape) for p in self._network.parameters(frozen=True).values())
        sizes = f"{len(self.layers)} layers, {count:,} parameters"
        return f"<{type(self).__name__} {self.input_shape} -> {self.output_shape}, {sizes}>"

    @property
    def input(self) -> Any:
        return self._runner.structures[0].build(self._network.graph.inputs)

    @property
    def output(self) -> Any:
        return self._runner.structures[1].build(self._network.graph.outputs)

    @property
    def input_shape(self) -> Any:
        """Gives the input's shape, without the batch axis."""
        return self._runner.structures[0].build([x.shape[1:] for x in self._network.graph.inputs])

    @property
    def output_shape(self) -> Any:
        """Gives the output's shape, without the batch axis."""
        return self._runner.structures[1].build([y.shape[1:] for y in self._network.graph.outputs])

    @property
    def layers(self) -> list[TrainableFunction]:
        """Gives each layer once, without those inside another."""
        return list(self._attributes().values())

    def _attributes(self) -> dict[str, TrainableFunction]:
        return {name: self._network.layers[name] for name in self._network.outer_names}

    @property
    def trainable(self) -> bool:
        """Tells whether any layer with weights is trained. Setting it sets every layer's."""
        return any(self._network.trainable_flags())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._network.weighted if checks.flag("trainable", value) else ():
            check_can_train(layer)
        for layer in self._network.layers.values():
            layer.trainable = bool(value)

    def get_layer(self, name: str) -> TrainableFunction:
        """Returns the layer of this name. An inner layer has a name such as ``"block.up"``."""
        return find_layer(self._network.layers, name)

    def get_tensor(self, name: str) -> Any:
        """Returns what a layer's first call gives, for a new head to start from."""
        layer, results = self.get_layer(name), dict[int, Tensor]()
        if changed := self._provenance.changed_result_of(layer, self._network):
            return changed
        for node in self._network.graph.nodes:
            if isinstance(node.op, (LayerCall, ResultOf)) and node.op.layer is layer:
                results.setdefault(getattr(node.op, "index", 0), node.result)
        if not results:
            raise ValueError(f"the model has only a part of {name}, and not its result")
        return list(results.values()) if len(results) > 1 else results.popitem()[1]

    @property
    def params(self) -> Mapping[str, Array]:
        """Gives the live, writable parameters, keyed ``"<layer name>.weight"``.

        Of one that is held as bfloat16 or int8, it gives a read-only float32 copy.
        """
        return values_of(self._network.parameters(frozen=True))

    @property
    def grads(self) -> Mapping[str, Array]:
        """Gives the live, writable gradients of the layers that are not frozen."""
        return gradients_of(self._network.parameters(frozen=False))

    def state_dict(self) -> dict[str, Array]:
        """Returns float32 copies of the parameters and running statistics, in layer order."""
        with self._runner.lock:
            return {
                f"{name}.{key}": array.copy()
                for name, layer in self._network.layers.items()
                for key, array in own_arrays_of(layer).items()
            }

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Copy arrays into the live ones, all or nothing.

        With ``strict=False``, skips missing, unknown and wrongly shaped entries, and returns
        their names.
        """
        with self._runner.lock:
            return named_weights.load_state(self._network, state, strict)

    def load_torch_weights(
        self, weights: PathLike | Mapping[str, Any], strict: bool = True
    ) -> list[str]:
        """Is :meth:`load_state_dict` for PyTorch's layouts, from a safetensors file or a dict."""
        if not ((state := self._provenance.torch_state) and state.fits(self._network)):
            return self.load_state_dict(torch_layouts.from_torch(self._network, weights), strict)
        with self._runner.lock:
            step = int(self._runner.counter[1])
            self._provenance.torch_state, skipped = state.loaded(
                self._network, step, weights, strict
            )
        return skipped

    def torch_weights(self, *, pack_attention: bool = False) -> dict[str, Array]:
        """Is the inverse of :meth:`load_torch_weights`: copies, in PyTorch's names and layouts.

        Of a model from ``from_torch``, they are the module's ``state_dict``. In others,
        ``pack_attention`` joins attention's inner layers as ``torch.nn.MultiheadAttention`` does.
        """
        with self._runner.lock:
            packs = checks.flag("pack_attention", pack_attention)
            if (state := self._provenance.torch_state) and state.fits(self._network):
                return state.state_dict(self._network, int(self._runner.counter[1]))
            return torch_layouts.to_torch(self._network, packs)

    def save_torch_weights(self, path: PathLike, *, pack_attention: bool = False) -> None:
        """Write :meth:`torch_weights` to a file for ``safetensors.torch.load_file``, atomically."""
        torch_layouts.write_for_torch(path, self.torch_weights(pack_attention=pack_attention))

    def save(self, path: PathLike) -> None:
        """Write the graph and the weights to one safetensors file, atomically."""
        with self._runner.lock:
            write_file(path, *described_model(self))

    def save_pretrained(self, folder: PathLike) -> None:
        """Write a folder that ``from_pretrained`` and transformers open, with the tokenizer.

        LoRA's adapters are merged into the weights that are written.
        """
        with self._runner.lock:
            write_pretrained(folder, self, self._network)

    def summary(
        self,
        batch_size: int = 32,
        *,
        show: bool = True,
        free_size: int = 64,
        memory_limit: int | None = None,
    ) -> str:
        """Print and return a table of shapes, parameters, FLOPs and planned memory.

        Free axes count as ``free_size``. With a trainer's ``memory_limit``, it also tells the
        memory and the FLOPs of a step under that.
        """
        batch = checks.integer("batch_size", batch_size)
        others = [checks.integer("free_size", free_size)] * len(self._runner.ports.free_axes)
        rows = max(batch, 2)  # batch norm may refuse to train on one
        with blaming(lambda: f"with free_size={free_size}" if others else ""):
            prediction = compiled(self._runner.record_prediction, (batch, *others))

        def step(limit: int | None) -> Plan:
            return compiled(
                functools.partial(self._runner.record_whole_pass, limit), (rows, *others)
            )

        plain, notes = step(None), []
        if memory_limit is not None:
            notes.append(
                limit_note(plain, step(int(checks.positive("memory_limit", memory_limit))))
            )
        training = plain.layout.size * batch // rows
        text = summarize(self._network, prediction, training, (batch, *others), notes)
        if show:
            print(text)
        return text

    def forward(self, x: Any, training: bool = False) -> Any:
        """Run one batch. After ``training=True``, :meth:`backward` may follow."""
        batch, training = self._runner.ports.checked(x), checks.flag("training", training)
        with self._runner.lock:
            run = self._runner.forward if training else self._runner.predict
            return self._runner.structures[1].build(run(*batch))

    def backward(self, dy: Any, input_grad: bool = False) -> Any:
        """Overwrite :attr:`grads` for the latest training batch.

        Returns dx only if asked, with None for inputs that are not floats. With several outputs,
        any ``dy`` may be None. After two ``forward(training=True)`` calls in a row, only one
        ``backward`` may follow.
        """
        with self._runner.lock:
            dxs = self._runner.backward(dy, checks.flag("input_grad", input_grad))
        return self._runner.structures[0].build(dxs) if input_grad else None

    def predict(self, x: Any, batch_size: int = 256, *, precision: str = "float32") -> Any:
        """Run any number of rows outside training. Needs only ``len(x)`` and ``x[indices]``.

        A batch whose activations would exceed 128 MiB is run in parts. ``precision`` is as a
        ``Trainer``'s.
        """
        x, precision = dataset("x", x, self._runner.ports.inputs), checked_precision(precision)
        batches = list(batch_ranges(0, len(x), checks.integer("batch_size", batch_size)))
        if not self._runner.ports.free_axes:  # then the parts are known before any row is read
            with self._runner.lock:
                batches = [part for batch in batches for part in self._runner.parts(*batch, ())]
        if not batches:
            free = (0, *[1] * len(self._runner.ports.free_axes))
            shapes = zip(self._runner.ports.output_shapes(free), self._network.graph.outputs)
            return self._runner.structures[1].build(
                [np.empty(shape, y.dtype) for shape, y in shapes]
            )
        if batches[1:] and not all(map(has_rows, self._network.graph.outputs)):
            raise ValueError("an output has no batch axis, so batch_size must cover all of x")
        results: list[Array] = []
        for start, end in batches:
            batch = self._runner.ports.checked(read_rows(x, np.arange(start, end)))
            with self._runner.lock:
                ys = self._runner.predict(*batch, start, precision=precision)
            if not batches[1:]:
                return self._runner.structures[1].build(ys)
            results = results or [np.empty((len(x), *y.shape[1:]), y.dtype) for y in ys]
            for result, y in zip(results, ys):
                if y.shape[1:] != result.shape[1:]:
                    raise ValueError(
                        f"the batches of x give rows of shape {result.shape[1:]} and "
                        f"{y.shape[1:]}, which one array cannot hold; use forward() on each"
                    )
                result[start:end] = y
        return self._runner.structures[1].build(results)


class Sequential(Model):
    """Is a chain of layers, or of whole models. ``input_shape`` leaves out the batch axis."""

    def __init__(
        self,
        layers: Iterable[TrainableFunction | Model],
        input_shape: Sequence[int | None],
        *,
        seed: int = 0,
        dtype: Any = "float32",
    ) -> None:
        output: Tensor
        output = input = Input(input_shape, dtype)
        for index, layer in enumerate(layers):
            if not isinstance(layer, (TrainableFunction, Model)):
                raise TypeError(f"layers[{index}] must be a layer or a model, not {layer!r}")
            output = layer(output)
        super().__init__(input, output, seed=seed)


def runner_of(model: Model) -> Runner:
    """Returns what is behind a model's face. The package's other modules go by this."""
    return model._runner  # noqa: SLF001


def network_of(model: Model) -> Network:
    return runner_of(model).network


def ports_of(model: Model) -> Ports:
    return runner_of(model).ports


def lock_of(model: Model) -> ModelLock:
    return runner_of(model).lock


def with_runner(model: Model, runner: Runner) -> Model:
    """Returns a model of the same class and meaning that stands for another network."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), _runner=runner)
    return twin


def described_model(model: Model) -> Description:
    """Returns the JSON entries and the arrays of a model's file."""
    runner = runner_of(model)
    entries, arrays = described(runner.network, *runner.structures)
    seed, step, _ = runner.counter.tolist()
    entries |= described_meaning(model) | {"seed": seed, "dropout_step": step}
    sources, files = provenance_of(model).described_sources()
    return Description({"model": entries | sources}, arrays | files)
