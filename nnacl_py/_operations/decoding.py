"""Operations for writing text token by token. They have no gradients."""

from typing import Any

from .._base.arrays import Array, allocate
from .._graph.compact_parameter import CompactParameter
from .._graph.node import Node, Op
from .._graph.sizes import volume
from .._graph.tensor import Type
from .activation import Clamp
from .widening import compact_arguments

CACHE_BLOCK, WIDEST_VECTOR = 64, 16  # the padding that csrc/attention/cached.c asks for


def empty_cache(attention: Node, slots: int, capacity: int) -> dict[str, Array]:
    """Makes the arrays in which an attention keeps ``slots`` sequences. Positions are axis 1."""
    (*_, heads, size), value_size = attention["k"].shape, attention["v"].shape[-1]
    padded = -(-value_size // WIDEST_VECTOR) * WIDEST_VECTOR
    shapes: dict[str, tuple[int, ...]] = {
        "kept_keys": (slots * heads, capacity, size),  # transposed within each block
        "kept_values": (slots * heads, capacity, padded),
    }
    if "mask" in attention.inputs:
        shapes["kept_mask"] = (slots, capacity)
    return {name: allocate(shape) for name, shape in shapes.items()}


class CachedAttend(Op):
    """Keeps k and v at their ``places``, and attends from ``query_places`` to all that is kept."""

    scale: float
    window: int
    kept: dict[str, Array]
    kernel, is_repeatable = "cached_attention", False

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type((*node["q"].sizes[:-1], node["v"].sizes[-1]))}

    def arguments(self, node: Node) -> dict[str, Any]:
        _, queries, heads, size = node["q"].sizes
        _, tokens, kv_heads, value_size = node["v"].sizes
        kept_heads, capacity, _ = self.kept["kept_keys"].shape
        return self.kept | {
            **{"slots": kept_heads // kv_heads, "capacity": capacity},
            **{"tokens": tokens, "queries": queries, "window": self.window, "scale": self.scale},
            **{"heads": heads, "kv_heads": kv_heads, "size": size, "value_size": value_size},
            "bias_by_head": "bias" in node.inputs and node["bias"].sizes[1] != 1,
        }


class FewRowsProduct(Op):
    """Replaces a product whose time is that of reading the matrix: ``parameter``, or else b."""

    parameter: CompactParameter | None
    transposed: bool
    clamp: Clamp
    kernel, reuses = "few_rows_matmul", ("addend",)

    def arguments(self, node: Node) -> dict[str, Any]:
        *rows, depth = node["a"].sizes
        sizes = {"rows": volume(rows), "depth": depth, "columns": node["y"].sizes[-1]}
        compact = {} if self.parameter is None else compact_arguments(self.parameter)
        return compact | sizes | {"transposed": self.transposed, "clamp": self.clamp}
