"""Reading a matrix that is held in fewer bits."""

from typing import Any

from .._graph.compact import CompactParameter
from .._graph.node import Node, Op
from .._graph.sizes import volume
from .._graph.tensor import Tensor, Type


def compact_arguments(parameter: CompactParameter) -> dict[str, Any]:
    scales = parameter.scales
    by_row = scales is not None and scales.shape[1] == 1 < len(scales)
    return {"words": parameter.words, "scales": scales, "scales_by_row": by_row}


class Widen(Op):
    """The matrix as floats or, with indices, those rows of it. Products need neither."""

    parameter: CompactParameter
    kernel = "widen"

    def types(self, node: Node) -> dict[str, Type]:
        rows, columns = self.parameter.shape
        taken = node["indices"]._sizes if node.inputs else (rows,)
        return {"y": Type((*taken, columns))}

    def arguments(self, node: Node) -> dict[str, Any]:
        rows, columns = self.parameter.shape
        sizes = {"rows": rows, "columns": columns, "count": volume(node["y"]._sizes[:-1])}
        return compact_arguments(self.parameter) | sizes


def widened(parameter: CompactParameter) -> Tensor:
    """What stands for the parameter in a graph of operations."""
    return Widen(parameter)()
