"""What PyTorch's default exporter records beside the graph: its parameters, and who read them.

That exporter merges equal tensors and leaves out biases of zeros. The record gives each parameter
back to the nodes that had it. Values are compared first, so it never changes what a file computes.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx

from .initializers import Initializers, Use

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
CALL = "pkg.torch.onnx.fx_node"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
LONGEST_BRANCH = 20  # of nodes between two modules' merged result and its readers
_MOVING = ("Cast", "Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def _property(message: Any, key: str) -> str:
    return next((entry.value for entry in message.metadata_props if entry.key == key), "")


def has_record(graph: onnx.GraphProto) -> bool:
    return bool(_property(graph, SIGNATURE)) and any(_property(n, CALL) for n in graph.node)


class Call(NamedTuple):
    """The call of PyTorch's that a node is, or is a part of."""

    function: str
    tensors: list[str]  # its arguments that are tensors, or "None"

    @classmethod
    def of(cls, node: onnx.NodeProto) -> "Call":
        head, _, arguments = _property(node, CALL).partition("(args = ")
        function = head.partition("aten.")[2].partition(".")[0]
        return cls(function, [t.lstrip("%") for t in re.findall(r"%\w+|\bNone\b", arguments)])

    def argument(self, node: onnx.NodeProto, slot: int) -> str:
        """What stood for this input of the node. "None" is a constant of the exporter's own."""
        if self.function == "group_norm" and node.op_type == "InstanceNormalization":
            return "None"
        if self.function == "linear" or self.function.endswith("_norm"):  # x, weight, bias
            slot = {"Mul": 1, "Add": 2}.get(node.op_type, slot)
        elif self.function == "addmm" and slot < 3:  # bias, x, weight
            slot = (slot + 1) % 3
        return self.tensors[slot] if slot < len(self.tensors) else "None"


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
        cited = {self.targets.get(t) for node in graph.node for t in Call.of(node).tensors}
        self.unseen = self.parameters - cited - self.arrays.keys()  # folded, merged or unused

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
        call, origins = Call.of(node), self.origins.get(name, set())
        argument = call.argument(node, slot)
        cited = [self.targets[t] for t in call.tensors if t in self.targets]
        if not call.function:
            return
        if cited and node.op_type in ("LSTM", "GRU"):  # whose weights are rearranged and joined
            initializers.give_to((cited[0], slot), use, f"{cited[0]}/{slot}")
        elif cited and "batch_norm" in call.function and node.op_type != "BatchNormalization":
            initializers.give_to((cited[0], slot), use)  # the norm is folded into this node
        elif argument in self.targets:
            self._read_target(use, self.targets[argument], call.function)
        elif argument == "None" and name not in cited:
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
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm") or len(node.input) != 2:
            return
        target = self.targets.get(Call.of(node).argument(node, 2), "")
        if target not in self.parameters or (weight := self.arrays.get(node.input[1])) is None:
            return
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        is_first = node.op_type == "Conv" or settings.get("transB")
        size = weight.shape[0] if is_first else weight.shape[1]
        if target not in self.arrays:
            target = self.initializers.added(target, np.zeros(size, np.float32))
        if self.arrays[target].shape == (size,) and not self.arrays[target].any():
            node.input.append(target)

    def _check_nothing_vanished(self) -> None:
        """Two modules with equal weights and the same input become one node, past all repair."""
        lost = self.unseen.difference(*self.origins.values())
        nodes = self.initializers.nodes if lost else []
        makers = {name: node for node in nodes for name in node.output}
        readings = Counter(name for node in nodes for name in node.input)

        def follows_from_parameter(name: str) -> bool:
            for _ in range(LONGEST_BRANCH):
                if (node := makers.get(name)) is None or not node.input:
                    break
                if any(self.targets.get(t) in self.parameters for t in Call.of(node).tensors):
                    return True
                name = node.input[0]
            return bool(self.origins.get(name))

        for node in nodes:
            tensors = Call.of(node).tensors
            for name in node.input:
                twins = [t for t in tensors if t not in node.input and _stem(t) == _stem(name)]
                # The exporter also drops moves that do nothing, which looks the same.
                is_move = name in makers and makers[name].op_type in _MOVING
                if twins and readings[name] > 1 and not is_move and follows_from_parameter(name):
                    raise ValueError(
                        f"PyTorch's exporter has merged parameters that were equal, such as "
                        f"{min(lost)}, with others; pass optimize=False to torch.onnx.export"
                    )


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def restore_parameters(graph: onnx.GraphProto, initializers: Initializers) -> None:
    _Record(graph, initializers).restore()
