"""The matrix product."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._graph.node import Gradients, Node
from .._graph.sizes import Dim, Sizes, volume
from .._graph.tensor import Tensor, Type
from .activation import NO_CLAMP, Clamp, Clamping
from .packed import PackedMatrix
from .shaping import reshape, strides_of, swap_last_axes
from .summing import broadcast_shapes, sum_to


def _permuted(values: Sizes, axes: Sequence[int] | None) -> Sizes:
    return values if axes is None else tuple(values[axis] for axis in axes)


def _as_matrix(x: Tensor) -> Tensor:
    return reshape(x, (volume(x.sizes[:-1]), x.sizes[-1]))


class Product(Clamping):
    """Computes ``clamp(a @ b + bias + addend)``.

    The operands may be read with their axes permuted.
    """

    a_axes: tuple[int, ...] | None = None
    b_axes: tuple[int, ...] | None = None
    clamp: Clamp = NO_CLAMP
    packed: PackedMatrix | None = None  # b again
    precision: str = "float32"
    kernel, reuses = "matmul", ("addend",)

    def _operand_sizes(self, node: Node) -> tuple[Sizes, Sizes]:
        return _permuted(node["a"].sizes, self.a_axes), _permuted(node["b"].sizes, self.b_axes)

    def types(self, node: Node) -> dict[str, Type]:
        a, b = self._operand_sizes(node)
        if a[-1] != b[-2]:
            raise ValueError(
                f"the shapes {a} and {b} do not multiply: the one has {a[-1]} columns, "
                f"and the other {b[-2]} rows"
            )
        try:
            return {"y": Type((*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]))}
        except ValueError:
            raise ValueError(f"the leading axes of {a} and {b} do not broadcast") from None

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        """Permutations fold in only after the gradients are derived."""
        a, b, dy = node["a"], node["b"], self.before_clamp(node, dy)
        gradients = {"addend": dy}
        if "bias" in wanted:
            gradients["bias"] = sum_to(dy, dy.sizes[-1:])
        if "b" in wanted:
            left, right = (_as_matrix(a), _as_matrix(dy)) if b.ndim == 2 else (a, dy)
            gradients["b"] = sum_to(product(swap_last_axes(left), right), b.sizes)
        if "a" in wanted:
            gradients["a"] = sum_to(product(dy, swap_last_axes(b)), a.sizes)
        return gradients

    def arguments(self, node: Node) -> dict[str, Any]:
        (a, b), sizes = self._operand_sizes(node), node["y"].sizes
        a_strides = _permuted(strides_of(node["a"].sizes), self.a_axes)
        b_strides = _permuted(strides_of(node["b"].sizes), self.b_axes)
        batch, rows = sizes[:-2], sizes[-2]
        if len(b) == 2 and self.a_axes is None:  # one tall matrix
            batch, rows, a, a_strides = (), volume(sizes[:-1]), a[-2:], a_strides[-2:]

        def broadcast(own: Sizes, strides: Sizes) -> Sizes:
            leading = [0 if size == 1 else step for size, step in zip(own[:-2], strides)]
            return (*[0] * (len(batch) - len(leading)), *leading, *strides[-2:])

        return {
            "batch": batch,
            "rows": rows,
            "depth": a[-1],
            "columns": sizes[-1],
            "a_strides": broadcast(a, a_strides),
            "b_strides": broadcast(b, b_strides),
            "packed": self.packed and self.packed.array,
            "packed_is_current": self.packed and self.packed.is_current,
            "clamp": self.clamp,
            "precision": self.precision,
        }

    def preparation(self) -> Callable[[], None] | None:
        return self.packed.refresh if self.packed else None

    def flops(self, node: Node) -> Dim:
        return volume((2, *node["y"].sizes, self._operand_sizes(node)[0][-1]))


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return Product()(a=a, b=b, bias=bias)
