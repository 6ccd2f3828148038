"""The nodes and initializers of an ONNX graph, as they are written."""

from typing import Any

import numpy as np
from onnx import helper

from ..._base.arrays import Array


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Nodes:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[tuple[str, Array]] = []
        self.scope = "input"  # the layer or function that is being written

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.float32, name: str = "") -> str:
        name = name or f"constant_{len(self.initializers)}"
        self.initializers.append((name, np.array(value, dtype, order="C")))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=element_type(dtype))
