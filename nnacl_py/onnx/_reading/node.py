"""A file's node as an operator's function sees it, and what the nodes of one file share."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import onnx

from ..._base.arrays import Array
from ..._graph.sizes import Dim, Sizes
from ..._graph.tensor import Tensor
from ...layers._builtin import BuiltinLayer
from .batch import AnyBatch
from .survey import ARITHMETIC, Survey, operator_of
from .tensors import attribute_value
from .values import Calculator, Value, are_same, axis_in, is_constant, numbers, sizes_of
from .weights import Weights, adopt, looks_trained, varying_axes


class Trained(NamedTuple):
    """A constant that is, or follows from, a trained initializer."""

    root: str  # that initializer's name
    as_tensor: Callable[[], Value]
    depth: int = 0


class Context:
    def __init__(self, survey: Survey, batch: AnyBatch) -> None:
        self.survey, self.batch = survey, batch
        self.values: dict[str, Value] = dict(survey.initializers)
        self.calculator = Calculator(sum(array.size for array in self.values.values()))
        self.trained = {
            name: self.as_trained(name)
            for name in survey.initializers
            if looks_trained(name, survey)
        }
        self.absorbed: set[str] = set()  # the results of nodes that an earlier one has taken in
        self.notes: dict[Tensor, Any] = {}  # how a tensor came about, for operators that fuse
        self.settled: dict[Tensor, Tensor] = {}  # arithmetic with constants, as a layer's result
        self.layer_names: dict[Tensor, str | None] = {}  # of functions that may become layers
        self.shared_layers: dict[str, BuiltinLayer] = {}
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

    def as_trained(self, name: str) -> Trained:
        return Trained(name, functools.cache(lambda: self._weight(name)))

    def _weight(self, name: str) -> Tensor:
        stem, _, key = name.rpartition(".")
        if not (stem and key.isidentifier()):
            stem, key = name, "weight"
        if stem not in self._holders or key in self._holders[stem].params:
            self._holders[stem] = Weights(name=self.unique(stem))
        self.calculator.spend(self.values[name].size)
        return self._holders[stem].hold(key, self.values[name])


class Node:
    """``do`` calls functions by name, and folds constants. The node may take in those after it."""

    def __init__(self, context: Context, proto: onnx.NodeProto, *, folds: bool = False) -> None:
        self.context, self.proto = context, proto
        self.do, self.batch, self.notes = context.calculator, context.batch, context.notes
        self.opset, self.is_plain = context.survey.opset, context.survey.is_plain
        self.operator, self.outputs = proto.op_type, list(proto.output)
        self.attributes = {
            a.name: attribute_value(a, context.survey.folder) for a in proto.attribute
        }
        self.inputs: list[Value] = [context.values[name] if name else None for name in proto.input]
        self._folds = folds  # whether even trained constants count as arrays
        self._weights = list(proto.input[1:2])

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def listed(self, name: str, given: Value | None) -> list[Dim] | None:
        """A setting that is an attribute in early opsets and an input in later ones."""
        return self.get(name) if given is None else numbers(given, name)

    def axis(self, x: Value, default: int | None = None) -> int:
        return axis_in(self.get("axis", default), x.ndim)

    def is_read(self, output: int) -> bool:
        name = self.outputs[output] if output < len(self.outputs) else ""
        return bool(name and self.context.survey.readers[name])

    def trained(self, index: int) -> Trained | None:
        return None if self._folds else self.context.trained.get(self.proto.input[index])

    def operand(self, index: int) -> Value:
        """An input, which is a weight's tensor if it is a trained constant."""
        trained = self.trained(index)
        return trained.as_tensor() if trained else self.inputs[index]

    def operands(self) -> list[Value]:
        return [self.operand(index) for index in range(len(self.proto.input))]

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

    def only_reader(self, operator: str) -> onnx.NodeProto | None:
        reader, *others = self.context.survey.readers[self.outputs[0]] or [None]
        return reader if reader and not others and operator_of(reader) == operator else None

    def absorb(self, operator: str, y: Tensor, axis: int) -> Array | None:
        """Takes in a following Add or Mul, if it is by a constant for each place along the axis."""
        if (reader := self.only_reader(operator)) is None:
            return None
        (name,) = (name for name in reader.input if name != self.outputs[0])
        constant: Array = self.context.values.get(name)  # type: ignore[assignment]
        if not is_constant(constant) or constant.size != y.shape[axis]:
            return None
        if varying_axes(y, constant) not in ([], [axis]):
            return None
        self.operator, self.outputs = operator, list(reader.output)
        self.context.absorbed.add(reader.output[0])
        self._weights.append(
            self.context.trained[name].root if name in self.context.trained else name
        )
        return constant.reshape(-1)

    def name(self) -> str | None:
        """The module's name in PyTorch: from its weights if they kept it, else from the node."""
        matches = (re.fullmatch(r"(.+)\.(weight|bias)", name) for name in self._weights)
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

    def connect(self, layer: BuiltinLayer, x: Tensor, **weights: Any) -> Tensor:
        """Calls the layer with these weights, or the one like it that has them already."""
        y, weight = layer(x), weights["weight"]
        # Exporters merge equal initializers, so those that were never trained only seem shared.
        if not self.is_plain and math.prod(weight.shape) and weight.min() < weight.max():
            sources = (*self.proto.input[1:], *self._weights)
            key = repr((type(layer), layer.get_config(), self.attributes, sources))
            if (first := self.context.shared_layers.setdefault(key, layer)) is not layer:
                return first(x)
        adopt(layer, x, weights)
        return y
