"""Expands a model's calls of layers and functions into operations."""

from collections.abc import Sequence
from typing import NamedTuple

from .._base.arrays import Array
from .._graph.composite import Composite, Site, blaming, replayed
from .._graph.graph import Graph
from .._graph.node import placed
from .._graph.tensor import Tensor


class Label(NamedTuple):
    """Names the scope of an operation's node, for profiles and errors."""

    name: str
    backward: bool = False


def inlined(
    graph: Graph, inputs: Sequence[Tensor], names: Sequence[str], site: Site
) -> list[Tensor]:
    """Expands a graph of calls on these inputs.

    ``names`` has one for each node. Positions count on from the site's.
    """

    def expand(index: int, op: Composite, operands: dict[str, Tensor]) -> Tensor:
        scope = graph.nodes[index].scope
        with placed(Label(names[index])), blaming(lambda: f"in {names[index]}" if scope else ""):
            return op.expanded(site._replace(position=site.position + index), operands)

    return replayed(graph, inputs, expand)


def first_site(training: bool, counter: Array) -> Site:
    return Site(training, counter, 1)
