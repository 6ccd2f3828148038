"""Walks an ONNX graph in order, folding constants and turning the rest into layers."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from .._arrays import Array
from .._files.container import MAX_LAYERS, PathLike, checked_path
from .._files.formats import ONNX, advice
from .._graph import Input
from .._model import Model
from ._constants import FOLDERS, most_elements
from ._flow import Flow, UnsupportedError, channels_last
from ._operators import OPERATORS, TAKE_SEVERAL_FLOWS, TAKE_UNSETTLED

OLDEST_OPSET = 13
MAX_NODES = MAX_LAYERS
FOLDED_ELEMENTS = 1 << 24  # beyond a few copies of the file's own weights
ANY_BATCH = 1_000_003  # stands for a dynamic batch; a prime, so no other size is mistaken for it

# What follows from an unsupported node, so that the walk can go on and find the others.
LOST_FLOW, LOST_CONSTANT = object(), object()


class Visit:
    """A node as its operator's function sees it. It may take in the nodes that follow it."""

    def __init__(self, walk: "Walk", node: onnx.NodeProto) -> None:
        self._walk, self.batch = walk, walk.batch
        self._node = node
        self._weights = list(node.input[1:2])
        self._take(node)

    def _take(self, node: onnx.NodeProto) -> None:
        self.operator, self.output = node.op_type, node.output[0]
        self.attributes = {a.name: self._walk.attribute(a) for a in node.attribute}

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def settled(self, index: int) -> Flow:
        return self._walk.settled(self._node.input[index])

    def is_followed_by(self, operator: str) -> bool:
        readers = self._walk.readers[self.output]
        return len(readers) == 1 and readers[0] is not None and _operator(readers[0]) == operator

    def continue_to(self, operator: str) -> list[Any]:
        """Take in the one reader, and return its inputs."""
        (node,) = self._walk.readers[self.output]
        self._walk.absorbed.add(node.output[0])
        self._take(node)
        return [self._walk.values.get(name) for name in node.input]

    def absorb(self, operator: str, flow: Flow, axis: int) -> Array | None:
        """Take in a following Add or Mul, if it is by constants along the axis."""
        if not self.is_followed_by(operator):
            return None
        (name,) = (name for name in self._walk.readers[self.output][0].input if name != self.output)
        constant = self._walk.values.get(name)
        with contextlib.suppress(UnsupportedError):
            if (
                isinstance(constant, np.ndarray)
                and constant.size == flow.shape[axis]
                and flow.varying_axis(constant) in (axis, None)
            ):
                self.continue_to(operator)
                self._weights.append(name)
                return constant.reshape(-1)
        return None

    def name(self) -> str | None:
        """The module's name in PyTorch: from its weights if they kept it, else from the node."""
        found = [
            m[1] for name in self._weights if (m := re.fullmatch(r"(.+)\.(weight|bias)", name))
        ]
        # "/layer1/layer1.0/conv1/Conv": a Sequential's children repeat its name.
        scopes = self._node.name.split("/")[1:-1]
        path = [
            scope
            for scope, inner in zip(scopes, [*scopes[1:], ""])
            if not inner.startswith(f"{scope}.")
        ]
        if not (stem := found[0] if found else ".".join(path)):
            return None
        if not found and (
            stem in self._walk.modules or self.operator in ("Add", "Sub", "Mul", "Div", "Concat")
        ):
            stem += f".{self.operator.lower()}"
        return self._walk.unique(stem)


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


class Walk:
    def __init__(self, graph: onnx.GraphProto, folder: str) -> None:
        self.folder = folder
        self.values: dict[str, Any] = {t.name: self.array(t) for t in graph.initializer}
        self.budget = FOLDED_ELEMENTS + 8 * sum(array.size for array in self.values.values())
        self.readers: dict[str, list[Any]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        for output in graph.output:
            self.readers[output.name].append(None)
        self.modules = {name.rpartition(".")[0] for name in self.values}
        self.absorbed: set[str] = set()
        self.unsupported: set[str] = set()
        self._names: set[str] = set()
        self._name_counts = Counter[str]()
        self._settled: dict[str, Flow] = {}

        inputs = [entry for entry in graph.input if entry.name not in self.values]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise ValueError(
                f"a model has one input and one output, not {len(inputs)} and {len(graph.output)}"
            )
        self.input = self._start(inputs[0])

    def array(self, tensor: onnx.TensorProto) -> Array:
        array = onnx.numpy_helper.to_array(tensor, self.folder)
        return array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)

    def attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, float):
            return float(str(np.float32(value)))  # 1e-05 rather than 9.999999747e-06
        return self.array(value) if isinstance(value, onnx.TensorProto) else value

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
        self._names.add(name)
        return name

    def settled(self, name: str) -> Any:
        if not isinstance(value := self.values[name], Flow):
            return value
        if name not in self._settled:
            self._settled[name] = value.settled()
        return self._settled[name]

    def _start(self, entry: onnx.ValueInfoProto) -> Input:
        batch, *sizes = [dim.dim_value for dim in entry.type.tensor_type.shape.dim] or [0]
        if not sizes or min(sizes) < 1:
            raise ValueError("its input needs a batch axis first, and fixed sizes for the others")
        self.batch = batch if batch > 0 else ANY_BATCH
        readers = [node for node in self.readers[entry.name] if node is not None]
        # Images are NCHW, unless the graph itself starts by making them so.
        permutations = [
            list(a.ints) for node in readers if node.op_type == "Transpose" for a in node.attribute
        ]
        is_image = len(sizes) == 3 and [0, 3, 1, 2] not in permutations
        is_signal = len(sizes) == 2 and any(
            node.op_type in ("Conv", "BatchNormalization") for node in readers
        )
        if is_image or is_signal:
            tensor = Input((1, *sizes[1:], sizes[0])[-3:])
            self.values[entry.name] = Flow(tensor, tuple(sizes), channels_last(len(sizes)))
        else:
            tensor = Input(sizes)
            self.values[entry.name] = Flow.natural(tensor)
        return tensor

    def _is_flow(self, name: str) -> bool:
        return isinstance(value := self.values.get(name), Flow) or value is LOST_FLOW

    def _evaluate(self, node: onnx.NodeProto) -> None:
        operator, names = _operator(node), [name for name in node.input if name]
        flows = [name for name in names if self._is_flow(name)]
        if operator != "Shape" and operator not in (OPERATORS if flows else FOLDERS):
            raise UnsupportedError("")
        if any(
            self.values[name] is LOST_FLOW or self.values[name] is LOST_CONSTANT for name in names
        ):
            self.values[node.output[0]] = (
                LOST_FLOW if flows and operator != "Shape" else LOST_CONSTANT
            )
            return
        visit, inputs = (
            Visit(self, node),
            [self.values[name] if name else None for name in node.input],
        )
        if operator == "Shape":
            shape = (self.batch,) * bool(flows) + self.values[names[0]].shape
            result: Any = np.array(shape[visit.get("start", 0) : visit.get("end")], np.int64)
        elif not flows:
            self.budget -= most_elements(operator, [self.values[name] for name in names])
            if self.budget < 0:
                raise ValueError("it computes constants far larger than its weights")
            result = np.asarray(FOLDERS[operator](visit.attributes, *inputs))
        else:
            function = OPERATORS[operator]
            if function not in TAKE_SEVERAL_FLOWS and flows != names[:1]:
                raise UnsupportedError("with weights that are computed from the input")
            if function not in TAKE_UNSETTLED:
                inputs = [self.settled(name) if name else None for name in node.input]
            result = function(visit, *inputs)
        self.values[visit.output] = result

    def visit(self, node: onnx.NodeProto) -> None:
        if node.output[0] in self.absorbed:
            self.values.setdefault(node.output[0], LOST_FLOW)
            return
        try:
            if missing := [name for name in node.input if name and name not in self.values]:
                raise ValueError(f"no earlier node gives its input {missing[0]}")
            self._evaluate(node)
        except UnsupportedError as error:
            self.unsupported.add(_operator(node) + (f" ({error})" if str(error) else ""))
            lost = LOST_FLOW if any(map(self._is_flow, node.input)) else LOST_CONSTANT
            self.values.update(dict.fromkeys(node.output, lost))
        except ValueError as error:
            raise ValueError(
                f"{_operator(node)} node {node.name or node.output[0]!r}: {error}"
            ) from None

    def result(self, name: str) -> Any:
        flow = self.settled(name)
        if not isinstance(flow, Flow):
            raise ValueError("its output does not depend on its input")
        if flow.places is not None:
            raise UnsupportedError("is a flattened image, whose order would differ")
        rank = len(flow.shape)
        if rank == 3 or (rank == 2 and len(flow.tensor.shape) == 4):
            with contextlib.suppress(UnsupportedError):
                return flow.arranged(channels_last(rank), 3)
        return flow.arranged(range(rank))


def _convert(proto: onnx.ModelProto, folder: str) -> Model:
    if len(proto.graph.node) > MAX_NODES:
        raise ValueError(f"it has more than {MAX_NODES:,} nodes")
    opsets = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    if not opsets:
        raise ValueError("it is not an ONNX model")
    if opsets[0] < OLDEST_OPSET:
        raise ValueError(f"it has opset {opsets[0]}; export it at {OLDEST_OPSET} or later")
    walk = Walk(proto.graph, folder)
    # Constants first, so that a node that looks ahead finds them.
    for node in sorted(proto.graph.node, key=lambda node: node.op_type != "Constant"):
        walk.visit(node)
    if walk.unsupported:
        raise ValueError(f"unsupported operators: {', '.join(sorted(walk.unsupported))}")
    try:
        return Model(walk.input, walk.result(proto.graph.output[0].name))
    except UnsupportedError as error:
        raise ValueError(f"its output is unsupported: {error}") from None


def read_model(path: PathLike) -> Model:
    path = checked_path(path)
    try:
        with np.errstate(all="ignore"):
            return _convert(
                onnx.load(path, "protobuf", load_external_data=False), os.path.dirname(path)
            )
    except DecodeError:
        cause = f"it is truncated, or not an ONNX model{advice(path, besides=ONNX)}"
        raise ValueError(f"cannot load {path}: {cause}") from None
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"cannot load {path}: its graph is malformed ({error!r})") from error
