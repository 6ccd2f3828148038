"""Moves the real tokens of padded sequences into one sequence, and back."""

from typing import Any

from .._graph.node import Node, Op
from .._graph.sizes import Size, counted, volume
from .._graph.tensor import INT, Tensor, Type
from .gathering import Take, TakeGrad
from .shaping import Range, reshape, sliced


class FindReal(Op):
    """Finds the places where a mask is not 0, and room for all others.

    Running it settles the count.
    """

    count: Size
    kernel, is_repeatable = "find_real", False

    def types(self, node: Node) -> dict[str, Type]:
        return {"places": Type((volume(node["mask"].sizes),), INT)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return {"count_index": self.count.index}


class Tokens:
    """Packs and unpacks the real tokens of a mask.

    Tensors of ``(batch, length, ...)`` pack into ``(1, count, ...)``. With ``among``, only those
    of its tokens are real that the mask lets through as well.
    """

    def __init__(self, mask: Tensor, among: "Tokens | None" = None) -> None:
        self.sizes, self.among = mask.sizes, among
        self.count: Any = counted(volume(mask.sizes))
        found = FindReal(self.count)(mask=among.pack(mask) if among else mask)
        self._found = sliced(found, [Range(0, self.count)])
        self.places: Tensor = self._found
        if among:
            self.places = Take(0)(x=among.places, indices=self._found)

    def pack_further(self, x: Tensor) -> Tensor:
        """Packs a tensor that ``among`` has packed already."""
        return Take(1)(x=x, indices=self._found)

    def pack(self, x: Tensor) -> Tensor:
        rows = reshape(x, (1, volume(self.sizes), *x.sizes[2:]))
        return Take(1)(x=rows, indices=self.places)

    def unpack(self, x: Tensor) -> Tensor:
        """Puts packed floats back in their places, with zeros for the padding."""
        rows = TakeGrad(1, (1, volume(self.sizes), *x.sizes[2:]))(dy=x, indices=self.places)
        return reshape(rows, (*self.sizes, *x.sizes[2:]))
