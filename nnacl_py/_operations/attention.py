"""Attention and rotary positions, on tensors of (batch, length, heads, size)."""

from collections.abc import Collection
from typing import Any

from .._graph.composite import Site
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, volume
from .._graph.tensor import Tensor, Type
from .activation import LikeX
from .random import stream
from .shaping import is_same_shape
from .summing import sum_to


class Attend(Op):
    causal: bool
    scale: float
    dropout: float
    site: Site
    window: int = 0  # a query sees only keys that are nearer than this; 0 for all
    packed: bool = False  # q, k and v are one sequence, of the mask's real tokens
    precision: str = "float32"
    kernel = "attention"

    def types(self, node: Node) -> dict[str, Type]:
        leading = node["q"].sizes[:-1]
        return {"y": Type((*leading, node["v"].sizes[-1])), "log_totals": Type((*leading, 2))}

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        back = Node(AttendGrad(**vars(self)), node.inputs | node.outputs | {"dy": dy})
        gradients = {name: back[f"d{name}"] for name in "qkv"}
        if "bias" in wanted:
            gradients["bias"] = sum_to(back["dbias"], node["bias"].sizes)
        return gradients

    def arguments(self, node: Node) -> dict[str, Any]:
        batch, queries, heads, size = node["q"].sizes
        _, keys, kv_heads, value_size = node["v"].sizes
        tokens = queries
        if self.packed:
            batch, queries = _, keys = node["mask"].sizes
        bias = node["bias"].sizes if "bias" in node.inputs else (1, 1)
        return stream(self.site) | {
            "bias_by_row": not is_same_shape(bias[:1], (1,)),
            "bias_by_head": bias[1] != 1,
            "window": self.window,
            **{"batch": batch, "queries": queries, "keys": keys, "tokens": tokens},
            **{"heads": heads, "kv_heads": kv_heads, "size": size, "value_size": value_size},
            **{name: getattr(self, name) for name in ("causal", "packed", "scale", "dropout")},
            "precision": self.precision,
        }

    def flops(self, node: Node) -> Dim:
        """Counts whole sequences, however little of them is real or inside a window."""
        sizes = self.arguments(node)
        scores = volume(sizes[name] for name in ("batch", "heads", "queries", "keys"))
        return scores * (sizes["size"] + sizes["value_size"]) * (1 if self.causal else 2)


class AttendGrad(Attend):
    kernel = "attention_grad"

    def types(self, node: Node) -> dict[str, Type]:
        types = {f"d{name}": node[name].type for name in "qkv"}
        if "bias" in node.inputs:
            rows, _, *scores = node["bias"].sizes
            types["dbias"] = Type((rows, node["q"].sizes[2], *scores))
        return types

    def flops(self, node: Node) -> Dim:
        return 2 * super().flops(node)


class Rotate(LikeX):
    """Applies rotary positions.

    With ``places``, x has the tokens at those places of sequences of ``length``.

    An input ``frequencies`` takes the place of ``theta``.
    """

    theta: float
    length: Dim
    inverse: bool = False
    kernel, reuses = "rope", ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": self.changed(inverse=not self.inverse)(**node.inputs | {"x": dy})}

    def arguments(self, node: Node) -> dict[str, Any]:
        sizes = node["x"].sizes
        settings = {"theta": self.theta, "length": self.length, "inverse": self.inverse}
        return settings | {
            "rows": volume(sizes[:2]),
            "heads": volume(sizes[2:-1]),
            "size": sizes[-1],
        }
