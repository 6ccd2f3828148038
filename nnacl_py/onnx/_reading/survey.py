"""What can be said of a file's graph before any of it is built."""

from collections import defaultdict
from collections.abc import Collection

import onnx

from ..._files.json_files import json_object
from ..._network.torch_layouts import ORDERS_PROPERTY
from .initializers import KERAS, OURS, PYTORCH, Initializers
from .torch_record import has_record, restore_parameters

ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Div"))


def operator_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def declared_sizes(port: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in port.type.tensor_type.shape.dim]


def _initializers(proto: onnx.ModelProto, path: str) -> Initializers:
    found, producer = Initializers(proto.graph, path), proto.producer_name
    if producer == OURS:
        found.tell_by_our_names()
    elif has_record(proto.graph):
        restore_parameters(proto.graph, found)
    else:
        marks_merging = producer == PYTORCH and found.copy_aliases()
        found.guess_by_names(producer in KERAS)
        if producer in (PYTORCH, *KERAS) and not marks_merging:
            found.part_untrained()
        if producer == PYTORCH:
            found.join_folded_copies()
    return found


class Survey:
    """``nodes`` has those of constants first, so that a node that looks ahead finds their results.

    ``trained`` initializers are weights wherever they are read. ``trainable`` has all the values
    that are weights where an operator takes them as such.
    """

    def __init__(self, proto: onnx.ModelProto, path: str, opset: int) -> None:
        graph, found = proto.graph, _initializers(proto, path)
        self.path, self.opset = path, opset
        self.is_ours, self.is_from_keras = proto.producer_name == OURS, proto.producer_name in KERAS
        notes = (entry.value for entry in proto.metadata_props if entry.key == ORDERS_PROPERTY)
        self.torch_orders = json_object(next(notes, "{}").encode())  # by layer
        self.initializers, self.trained = found.arrays, found.trained
        self.trainable = found.floats().keys() - found.fixed
        # PyTorch's weights are initializers, unless the network was frozen. Others' may be nodes.
        if not (proto.producer_name == PYTORCH and self.trainable):
            self.trainable |= {n.output[0] for n in found.nodes if n.op_type == "Constant"}
        self.inputs = [port for port in graph.input if port.name not in self.initializers]
        self.outputs = list(graph.output)
        self.readers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
        self.data = {port.name for port in self.inputs}  # what depends on the inputs' values
        varying, early, late = set(self.data), [], list[onnx.NodeProto]()
        for node in found.nodes:
            for name in node.input:
                self.readers[name].append(node)
            is_of_weights = self.data.isdisjoint(node.input) and node.op_type != "Shape"
            if is_of_weights and not self.trainable.isdisjoint(node.input):
                self.trainable.update(node.output)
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

    def reading_operators(self, name: str) -> list[str]:
        return [operator_of(node) if node else "an output" for node in self.readers[name]]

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
