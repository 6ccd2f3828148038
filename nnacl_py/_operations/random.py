"""Random numbers, which are a hash of the seed, the step, the place in the graph and the index."""

from collections.abc import Collection
from typing import Any

from .._graph.composite import Site
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Dim, Sizes, volume
from .._graph.tensor import Tensor, Type
from .activation import LikeX


def stream(site: Site) -> dict[str, Any]:
    counts = dict(zip(("seed", "step", "first_row"), site.counter.reshape(-1, 1)))
    return counts | {"position": site.position}


def _stream(site: Site, sizes: Sizes) -> dict[str, Any]:
    return stream(site) | {"rows": sizes[0] if sizes else 1, "columns": volume(sizes[1:])}


class Drop(LikeX):
    rate: float
    site: Site
    kernel, reuses = "dropout", ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": self(**node.inputs | {"x": dy})}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _stream(self.site, node["x"].sizes) | {"rate": self.rate}


class DropPacked(Drop):
    """Applies dropout to packed tokens.

    x has the tokens at ``places`` of sequences of ``length``, and gets their masks.
    """

    length: Dim
    kernel = "packed_dropout"

    def arguments(self, node: Node) -> dict[str, Any]:
        return _stream(self.site, node["x"].sizes[1:]) | {"rate": self.rate, "length": self.length}


class Normal(Op):
    sizes: Sizes
    site: Site
    kernel = "random_normal"

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _stream(self.site, self.sizes)


class Uniform(Normal):
    kernel = "random_uniform"
