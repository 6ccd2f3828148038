"""A file's node as an operator's function sees it, and what the nodes of one file share."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from ... import functional as F
from ..._base.arrays import Array
from ..._graph.sizes import BATCH, Dim, Sizes
from ..._graph.tensor import Tensor
from ..._lowering.values import are_same, axis_in, require
from ..._lowering.weights import Weights, adopt, varying_axes
from ...layers._builtin import BuiltinLayer
from .batch import AnyBatch
from .sharing import AS_TENSOR, Roots, Sharing, Source
from .survey import ARITHMETIC, Survey, operator_of
from .tensors import attribute_value
from .values import Calculator, Value, is_constant, numbers, sizes_of


class Trained(NamedTuple):
    """A constant that is, or follows from, trained initializers."""

    roots: Roots
    as_tensor: Callable[[], Value]
    depth: int = 0
    is_computed: bool = False  # rather than only rearranged, so that no layer can stand for it


class Context:
    def __init__(self, survey: Survey, batch: AnyBatch, sharing: Sharing) -> None:
        self.survey, self.batch, self.sharing = survey, batch, sharing
        self.values: dict[str, Value] = dict(survey.initializers)
        self.integer_types: dict[str, np.dtype[Any]] = {}  # in the file, of tensors held as int32
        self.calculator = Calculator(sum(array.size for array in self.values.values()))
        self.trained = {name: self.as_trained(name) for name in survey.trained | sharing.loose}
        self.absorbed: set[str] = set()  # the results of nodes that an earlier one has taken in
        self.notes: dict[Tensor, Any] = {}  # how a tensor came about, for operators that fuse
        self.layer_names: dict[Tensor, str | None] = {}  # of functions that may become layers
        self.modules = {name.rpartition(".")[0] for name in survey.initializers}
        self._holders: dict[str, Weights] = {}
        self._names: set[str] = set()
        self._name_counts = Counter[str]()

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
        self._names.add(name)
        return name

    def as_trained(self, name: str, module: str | None = None) -> Trained:
        """``module`` names the weight's holder, for a weight that has lost its own name."""
        return Trained((name,), functools.cache(lambda: self._weight(name, module)))

    def _weight(self, name: str, module: str | None) -> Tensor:
        if name in self.sharing.lent:
            layer, key = self.sharing.lent[name]
            return F.reshape(layer.weight(key), self.values[name].shape)
        self.sharing.claim([name], AS_TENSOR)
        self.calculator.spend(self.values[name].size)
        if module:
            return Weights(name=module).hold("weight", self.values[name])
        stem, _, key = name.rpartition(".")
        if not (stem and key.isidentifier()):
            stem, key = name, "weight"
        if stem not in self._holders or key in self._holders[stem].params:
            self._holders[stem] = Weights(name=self.unique(stem))
        return self._holders[stem].hold(key, self.values[name])

    def roots(self, name: str) -> Roots:
        return self.trained[name].roots if name in self.trained else (name,)

    def suits_layer(self, *names: str) -> bool:
        """Whether one layer can own these values. It trains all of its weights or none."""
        return len({name in self.survey.trainable for name in names}) == 1 and all(
            is_constant(self.values.get(name))
            and not (name in self.trained and self.trained[name].is_computed)
            and self.sharing.loose.isdisjoint(self.roots(name))
            for name in names
        )


class Node:
    """``do`` calls functions by name, and folds constants. The node may take in those after it."""

    def __init__(self, context: Context, proto: onnx.NodeProto, *, folds: bool = False) -> None:
        self.context, self.proto = context, proto
        self.do, self.batch, self.notes = context.calculator, context.batch, context.notes
        self.opset, self.operator = context.survey.opset, proto.op_type
        self.outputs = list(proto.output)
        self._attributes = {
            a.name: attribute_value(a, context.survey.path) for a in proto.attribute
        }
        self.unread = set(self._attributes)  # any that the operator's function leaves is an error
        self.inputs: list[Value] = [context.values[name] if name else None for name in proto.input]
        self._folds = folds  # whether even trained constants count as arrays
        self._weights = list(proto.input[1:2])  # those that may give a layer its name

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return self._attributes.get(name, default)

    def choice(self, name: str, *followed: Any) -> Any:
        """An attribute that must have one of these values. The first is its default."""
        require((value := self.get(name, followed[0])) in followed, f"with {name}={value!r:.40}")
        return value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self.unread.difference_update(names)

    def listed(self, name: str, given: Value | None) -> list[Dim] | None:
        """A setting that is an attribute in early opsets and an input in later ones."""
        return self.get(name) if given is None else numbers(given, name)

    def axis(self, x: Value, default: int | None = None) -> int:
        return axis_in(self.get("axis", default), x.ndim)

    def is_read(self, output: int) -> bool:
        name = self.outputs[output] if output < len(self.outputs) else ""
        return bool(name and self.context.survey.readers[name])

    def input_name(self, index: int) -> str:
        return self.proto.input[index] if index < len(self.proto.input) else ""

    def trained(self, index: int) -> Trained | None:
        return None if self._folds else self.context.trained.get(self.input_name(index))

    def operand(self, index: int) -> Value:
        """An input, which is a weight's tensor if it is a trained constant. None if left out."""
        if trained := self.trained(index):
            return trained.as_tensor()
        return self.inputs[index] if index < len(self.inputs) else None

    def operands(self) -> list[Value]:
        return [self.operand(index) for index in range(len(self.proto.input))]

    def weight(self, index: int) -> Value:
        """An operand that the operator takes as a weight, and so is trained whatever its name."""
        context, name = self.context, self.input_name(index)
        is_unnoticed = name in context.survey.trainable and name not in context.trained
        if is_unnoticed and is_constant(self.inputs[index]):
            context.trained[name] = context.as_trained(name, self.name() if index == 1 else None)
        return self.operand(index)

    def suits_layer(self, *indices: int) -> bool:
        """Whether one layer can own those of these inputs that are given."""
        return self.context.suits_layer(*filter(None, map(self.input_name, indices)))

    def sizes(self, x: Value) -> Sizes:
        """As the file has them."""
        return self.batch.as_in_file(sizes_of(x))

    def reshaped(self, x: Value, target: Iterable[Dim]) -> Value:
        """``target`` is in terms of :meth:`sizes`."""
        sizes = self.batch.reshaped(sizes_of(x), tuple(target))
        return x if are_same(sizes, sizes_of(x)) else self.do("reshape", x, sizes)

    def works_along(self, x: Value, *axes: int) -> None:
        """For an operator that mixes values along axes and yet keeps their sizes."""
        self.batch.check_not_along(sizes_of(x), axes)

    def steps_along(self, x: Tensor, *axes: int) -> None:
        """:meth:`works_along`, for the axes of a sequence or an image."""
        self.works_along(x, *axes)
        is_moved_batch = x.ndim > 2 and any(axis and x.sizes[axis] is BATCH for axis in axes)
        if is_moved_batch and not self.context.survey.is_ours:  # which was a batch all along
            raise ValueError(
                "it takes the first axis of the file's input for a sequence, but a model cuts "
                "that axis into batches; export the network with batch_first=True"
            )

    def only_reader(self, operator: str, name: str) -> onnx.NodeProto | None:
        reader, *others = self.context.survey.readers[name] or [None]
        is_alone = reader and not others and not reader.attribute
        return reader if reader and is_alone and operator_of(reader) == operator else None

    def absorb(self, y: Tensor, axis: int, *operators: str, beside: str = "") -> list[str]:
        """Takes in the following Mul or Add nodes, all or none, and returns their constants' names.

        Each must have a value for each place along the axis, and suit a layer that has ``beside``.
        """
        context, result, readers, names = self.context, self.outputs[0], [], []
        for operator in operators:
            if (reader := self.only_reader(operator, result)) is None:
                return []
            (name,) = (name for name in reader.input if name != result)
            constant: Array = context.values.get(name)  # type: ignore[assignment]
            if not is_constant(constant) or constant.size != y.shape[axis]:
                return []
            if varying_axes(y, constant) not in ([], [axis]):
                return []
            result = reader.output[0]
            readers.append(result)
            names.append(name)
        if not context.suits_layer(*names, *filter(None, [beside])):
            return []
        self.outputs = [result]
        context.absorbed.update(readers)
        self._weights += names
        return names

    def name(self) -> str | None:
        """The module's name in PyTorch: from its weights if they kept it, else from the node."""
        roots = (self.context.roots(name)[0] for name in self._weights)
        matches = (re.fullmatch(r"(.+)\.(weight|bias|weight_ih(_l\d+)?(/\d+)*)", r) for r in roots)
        if found := next(filter(None, matches), None):
            return self.context.unique(found[1])
        # "/layer1/layer1.0/conv1/Conv": a Sequential's children repeat its name.
        scopes = self.proto.name.split("/")[1:-1]
        inner = [*scopes[1:], ""]
        stem = ".".join(a for a, b in zip(scopes, inner) if not b.startswith(f"{a}."))
        if stem and (stem in self.context.modules or self.operator in ARITHMETIC | {"Concat"}):
            stem += f".{self.operator.lower()}"
        return self.context.unique(stem) if stem else None

    def named(self, y: Value) -> Value:
        """Keeps the node's name for the layer that a function may become."""
        if isinstance(y, Tensor):
            self.context.layer_names[y] = self.name()
        return y

    def equipped(self, layer: BuiltinLayer, x: Tensor, **weights: tuple[str, Array]) -> Any:
        """Returns the layer with these weights, or the one like it that has them already.

        Each weight is the name of a value in the file, and that value in the layer's layout.
        """
        context = self.context
        trainable = context.survey.trainable
        sources = {
            key: Source(array, context.roots(name) if name in trainable else ())
            for key, (name, array) in weights.items()
        }
        layer.trainable = any(source.roots for source in sources.values())
        first = context.sharing.layer_with(layer, sources) if layer.trainable else layer
        if first is not layer and first.get_config() == layer.get_config():
            return first
        layer(x)  # for the errors of a call, which say more than those of the weights' shapes
        adopt(layer, x, {key: source.array for key, source in sources.items()})
        return layer

    def lend(self, layer: BuiltinLayer, *names: str) -> None:
        """For a layer that functions cannot replace: others may read these weights from it."""
        context = self.context
        roots = [root for name in filter(None, names) for root in context.roots(name)]
        can_own = all(r in context.sharing.lent or r not in context.sharing.loose for r in roots)
        require(can_own, "sharing only some weights with another")
        for root in roots:
            for key, array in layer.params.items():
                if root.endswith(f".{key}") and np.array_equal(array, context.values[root]):
                    context.sharing.offer(root, layer, key)
