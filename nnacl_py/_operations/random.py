"""Random numbers, which are a hash of the seed, the step, the place in the graph and the index."""

from collections.abc import Collection
from typing import Any

from .._graph.composite import Site
from .._graph.node import Gradients, Node, Op
from .._graph.sizes import Sizes, volume
from .._graph.tensor import Tensor, Type
from .activation import LikeX


def _stream(site: Site, sizes: Sizes) -> dict[str, Any]:
    counts = dict(zip(("seed", "step", "first_row"), site.counter.reshape(-1, 1)))
    rows = {"rows": sizes[0] if sizes else 1, "columns": volume(sizes[1:])}
    return counts | rows | {"position": site.position}


class Drop(LikeX):
    rate: float
    site: Site
    kernel, reuses = "dropout", ("x",)

    def gradients(self, node: Node, dy: Tensor, wanted: Collection[str]) -> Gradients:
        return {"x": self(x=dy)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _stream(self.site, node["x"]._sizes) | {"rate": self.rate}


class Normal(Op):
    sizes: Sizes
    site: Site
    kernel = "random_normal"

    def types(self, node: Node) -> dict[str, Type]:
        return {"y": Type(self.sizes)}

    def arguments(self, node: Node) -> dict[str, Any]:
        return _stream(self.site, self.sizes)
