"""What can be said of a file's graph before any of it is built."""

from collections import defaultdict
from collections.abc import Collection

import onnx

from ..._graph.tensor import FLOAT
from .tensors import DTYPES, array_of

ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Div"))
_JOINS = ARITHMETIC | {"Concat", "Where"}
_LAYER_NAMES = """
    AveragePool BatchNormalization Cast Clip Conv ConvTranspose Dropout Elu Erf Flatten Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GroupNormalization HardSigmoid HardSwish Identity
    InstanceNormalization LayerNormalization LeakyRelu LogSoftmax MatMul MaxPool PRelu Pad
    ReduceMean Relu Reshape Sigmoid Softmax Softplus Squeeze Tanh Transpose Unsqueeze
"""
_LAYERS = frozenset(_LAYER_NAMES.split())


def operator_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def declared_sizes(port: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in port.type.tensor_type.shape.dim]


class Survey:
    """``nodes`` has those of constants first, so that a node that looks ahead finds their results.

    A graph ``is_plain`` if it has one input of fixed sizes, one output, and only operators that
    built-in layers stand for. Its model is made of layers alone, each with weights of its own.
    """

    def __init__(self, proto: onnx.ModelProto, folder: str, opset: int) -> None:
        graph = proto.graph
        self.folder, self.opset, self.producer = folder, opset, proto.producer_name
        self.is_from_keras = self.producer in ("tf2onnx", "keras2onnx")
        self.initializers = {t.name: array_of(t, folder) for t in graph.initializer}
        self.inputs = [port for port in graph.input if port.name not in self.initializers]
        self.outputs = list(graph.output)
        self.readers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
        self.data = {port.name for port in self.inputs}  # what depends on the inputs' values
        varying, early, late = set(self.data), [], list[onnx.NodeProto]()
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
            if varying.isdisjoint(node.input):
                early.append(node)
                continue
            late.append(node)
            varying.update(filter(None, node.output))
            if node.op_type != "Shape" and not self.data.isdisjoint(node.input):
                self.data.update(filter(None, node.output))
        for port in self.outputs:
            self.readers[port.name].append(None)
        self.nodes = early + late
        self.is_plain = self._has_plain_ports() and all(map(self._is_layer, late))

    def _has_plain_ports(self) -> bool:
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            return False
        (port,) = self.inputs
        is_float = DTYPES.get(port.type.tensor_type.elem_type) is FLOAT
        is_cast = self.reading_operators(port.name) <= {"Cast", "Shape"}
        return (is_float or is_cast) and None not in declared_sizes(port)[1:]

    def _is_layer(self, node: onnx.NodeProto) -> bool:
        if node.op_type in _JOINS or self.data.isdisjoint(node.output):
            return True
        if node.op_type == "Cast" and any(
            a.name == "to" and DTYPES.get(a.i) is not FLOAT for a in node.attribute
        ):
            return False
        return node.op_type in _LAYERS and self.data.isdisjoint(node.input[1:])

    def reading_operators(self, name: str) -> set[str]:
        return {operator_of(node) for node in self.readers[name] if node is not None}

    def readers_past(self, name: str, operators: Collection[str]) -> list[onnx.NodeProto]:
        """The nodes that read a value, directly or by way of these operators."""
        found, pending, seen = [], [name], {name}
        while pending:
            for node in filter(None, self.readers[pending.pop()]):
                if node.op_type not in operators:
                    found.append(node)
                elif fresh := set(node.output) - seen:
                    seen |= fresh
                    pending += fresh
        return found
