"""What PyTorch's default exporter records beside the graph: its parameters, and who read them.

That exporter merges equal tensors and leaves out biases of zeros. The record gives each parameter
back to the nodes that had it. Values are compared first, so it never changes what a file computes.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from .initializers import Initializers, Use

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
CALL = "pkg.torch.onnx.fx_node"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
LONGEST_BRANCH = 20  # of nodes between two modules' merged result and its readers
MOST_PARTS = 20  # of a parameter's name
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm")
_MOVING = ("Cast", "Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def _property(message: Any, key: str) -> str:
    return next((entry.value for entry in message.metadata_props if entry.key == key), "")


def has_record(graph: onnx.GraphProto) -> bool:
    return bool(_property(graph, SIGNATURE)) and any(_property(n, CALL) for n in graph.node)


class Call(NamedTuple):
    """The call of PyTorch's that a node is, or is a part of."""

    function: str
    tensors: list[str]  # its arguments that are tensors, or "None"
    weights: list[str]  # the names of the parameters and buffers among those

    def is_fused_into(self, node: onnx.NodeProto) -> bool:
        """Whether the node is a product that has taken this call in, and lost its own record."""
        return node.op_type in _PRODUCTS and not re.search("conv|linear|mm|matmul", self.function)

    def argument(self, node: onnx.NodeProto, slot: int) -> str:
        """Returns what stood for this input of the node, or "" if no tensor did."""
        if self.function == "group_norm" and node.op_type == "InstanceNormalization":
            return "None"
        if self.function == "linear" or self.function.endswith("_norm"):  # x, weight, bias
            slot = {"Mul": 1, "Add": 2}.get(node.op_type, slot)
        elif self.function == "addmm" and slot < 3:  # bias, x, weight
            slot = (slot + 1) % 3
        return self.tensors[slot] if slot < len(self.tensors) else ""


class _Record:
    def __init__(self, graph: onnx.GraphProto, initializers: Initializers) -> None:
        self.initializers, self.arrays = initializers, initializers.arrays
        lines = re.findall(r"^(\w+): (\w+) target='(.*?)'", _property(graph, SIGNATURE), re.M)
        self.targets = {argument: name for argument, _, name in lines}
        self.parameters = {name for _, kind, name in lines if kind == "PARAMETER"}
        self.origins = {
            value.name: self.parameters.intersection(_property(value, FOLDED_FROM).split("'"))
            for value in graph.value_info
        }
        self._calls = {node.output[0]: self._parsed(node) for node in graph.node}
        cited = {name for call in self._calls.values() for name in call.weights}
        self.unseen = self.parameters - cited - self.arrays.keys()  # folded, merged or unused

    def _parsed(self, node: onnx.NodeProto) -> Call:
        head, _, arguments = _property(node, CALL).partition("(args = ")
        tensors = [word.lstrip("%") for word in re.findall(r"%\w+|\bNone\b", arguments)]
        weights = [self.targets[tensor] for tensor in tensors if tensor in self.targets]
        return Call(head.partition("aten.")[2].partition(".")[0], tensors, weights)

    def _call(self, node: onnx.NodeProto) -> Call:
        return self._calls.get(node.output[0], Call("", [], []))

    def restore(self) -> None:
        initializers = self.initializers
        self._check_nothing_vanished()
        for use in initializers.uses():
            self._restore_use(use)
        for node in initializers.nodes:
            self._restore_bias(node)
        initializers.trained |= self.parameters & initializers.floats().keys()
        initializers.fixed |= set(self.targets.values()) - self.parameters

    def _restore_use(self, use: Use) -> None:
        (node, slot, name), initializers = use, self.initializers
        call, origins = self._call(node), self.origins.get(name, set())
        argument = call.argument(node, slot)
        # The exporter's own constants may have been merged with a parameter, too.
        is_stand_in = argument == "None" and "_norm" in call.function
        is_number = not argument and call.function in ("add", "sub", "mul", "div")
        if call.is_fused_into(node):
            if "batch_norm" in call.function and call.weights:
                initializers.give_to((call.weights[0], slot), use)
        elif node.op_type in ("LSTM", "GRU") and call.weights:  # which are rearranged and joined
            initializers.give_to((call.weights[0], slot), use, f"{call.weights[0]}/{slot}")
        elif argument in self.targets:
            self._read_target(use, self.targets[argument], call.function)
        elif is_stand_in or (is_number and not call.weights):
            initializers.fixed.add(initializers.give_to(None, use, "constant"))
        elif origins & self.unseen:
            initializers.trained.add(name)
        else:
            for source in sorted(origins & self.arrays.keys()):
                if initializers.derive(use, source, transposed=node.op_type == "MatMul"):
                    break

    def _read_target(self, use: Use, target: str, function: str) -> None:
        (node, _, name), initializers = use, self.initializers
        transposed = function == "linear" and node.op_type == "MatMul"
        if target not in self.arrays:
            array = self.arrays[name].T if transposed else self.arrays[name]
            is_vector = function in ("group_norm", "prelu")
            target = initializers.added(target, array.reshape(-1) if is_vector else array)
        initializers.derive(use, target, transposed=transposed)

    def _restore_bias(self, node: onnx.NodeProto) -> None:
        if node.op_type not in _PRODUCTS or len(node.input) != 2:
            return
        target = self.targets.get(self._call(node).argument(node, 2), "")
        if target not in self.parameters or (weight := self.arrays.get(node.input[1])) is None:
            return
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        is_first = node.op_type == "Conv" or settings.get("transB")
        size = weight.shape[0] if is_first else weight.shape[1]
        if target not in self.arrays:
            target = self.initializers.added(target, np.zeros(size, np.float32))
        if self.arrays[target].shape == (size,) and not self.arrays[target].any():
            node.input.append(target)

    def _nearest_parameters(self, name: str, makers: Mapping[str, onnx.NodeProto]) -> set[str]:
        """Returns those that last had a part in a value."""
        for _ in range(LONGEST_BRANCH):
            if (node := makers.get(name)) is None or not node.input:
                break
            if found := self.parameters.intersection(self._call(node).weights):
                return found
            name = node.input[0]
        return self.origins.get(name, set())

    def _check_nothing_vanished(self) -> None:
        """Two modules with equal weights and the same input become one node, past all repair.

        A call then reads "relu" where its record says "relu_1", and the record has a parameter
        that nothing reads, named like one of those behind "relu".
        """
        if not (lost := self.unseen.difference(*self.origins.values())):
            return
        nodes = self.initializers.nodes
        makers = {name: node for node in nodes for name in node.output}
        readings = Counter(name for node in nodes for name in node.input)
        lost_by_kin = {kin: name for name in sorted(lost) for kin in _kin(name)}
        for node in nodes:
            tensors = set(self._call(node).tensors)
            gone = {_stem(t) for t in tensors if t not in makers and t not in self.arrays}
            for name in set(node.input) - tensors:
                # The exporter also drops moves that do nothing, which looks the same.
                is_move = name in makers and makers[name].op_type in _MOVING
                if is_move or readings[name] < 2 or _stem(name) not in gone:
                    continue
                kin = {k for kept in self._nearest_parameters(name, makers) for k in _kin(kept)}
                if merged := [lost_by_kin[k] for k in kin & lost_by_kin.keys()]:
                    raise ValueError(
                        f"PyTorch's exporter has merged the parameter {min(merged)} with an equal "
                        "one; pass optimize=False to torch.onnx.export"
                    )


def _kin(name: str) -> list[str]:
    """Returns a pattern for each part of a dotted name, in which that part may be any."""
    parts = name.split(".", MOST_PARTS)
    return [".".join([*parts[:i], "*", *parts[i + 1 :]]) for i in range(len(parts))]


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def restore_parameters(graph: onnx.GraphProto, initializers: Initializers) -> None:
    _Record(graph, initializers).restore()
