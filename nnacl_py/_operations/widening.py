"""Reading a matrix that is held in fewer bits."""

from typing import Any

from .._graph.compact_parameter import CompactParameter
from .._graph.node import Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .activation import Clamp
from .loss import HeadCrossEntropy


def compact_arguments(parameter: CompactParameter) -> dict[str, Any]:
    scales = parameter.scales
    by_row = scales is not None and scales.shape[1] == 1 < len(scales)
    return {"words": parameter.words, "scales": scales, "scales_by_row": by_row}


class Widen(Op):
    """Gives the matrix as floats or, with indices, those rows of it. Products need neither."""

    parameter: CompactParameter
    kernel = "widen"

    def types(self, node: Node) -> dict[str, Type]:
        rows, columns = self.parameter.shape
        taken = node["indices"].sizes if node.inputs else (rows,)
        return {"y": Type((*taken, columns))}

    def arguments(self, node: Node) -> dict[str, Any]:
        rows, columns = self.parameter.shape
        sizes = {"rows": rows, "columns": columns, "count": volume(node["y"].sizes[:-1])}
        return compact_arguments(self.parameter) | sizes


class CompactProduct(Op):
    """Multiplies by a compact matrix. It replaces a product once the gradients are derived."""

    parameter: CompactParameter
    transposed: bool
    clamp: Clamp
    precision: str = "float32"
    kernel, reuses = "compact_matmul", ("addend",)

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, depth = node["a"].sizes
        sizes = {"rows": volume(rows), "depth": depth, "columns": node["y"].sizes[-1]}
        settings = {name: getattr(self, name) for name in self.setting_names[1:]}
        return compact_arguments(self.parameter) | sizes | settings

    def flops(self, node: Node) -> Dim:
        return volume((2, *node["y"].sizes, node["a"].sizes[-1]))


class CompactHead(HeadCrossEntropy):
    parameter: Any = None  # a CompactParameter

    def _weight(self, node: Node) -> Tensor:
        return self.parameter

    def arguments(self, node: Node) -> dict[str, Any]:
        return super().arguments(node) | compact_arguments(self.parameter)


def widened(parameter: CompactParameter) -> Tensor:
    """Returns what stands for the parameter in a graph of operations."""
    return Widen(parameter)()
