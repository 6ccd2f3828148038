"""Derives the backward pass from the operations' gradient rules."""

from collections.abc import Sequence

from .._graph.graph import Graph
from .._graph.node import placed
from .._graph.tensor import FLOAT, Tensor
from .._operations.elementwise import add
from .._operations.shaping import Fill


def gradients(seeds: Sequence[tuple[Tensor, Tensor]], sources: Sequence[Tensor]) -> list[Tensor]:
    """Derives the sources' gradients from those of the seeds.

    A source that no path leads to gets zeros.
    """
    nodes = Graph([tensor for tensor, _ in seeds]).nodes
    dependent = set(sources)
    for node in nodes:
        if node.result.dtype == FLOAT and not dependent.isdisjoint(node.inputs.values()):
            dependent.add(node.result)
    found: dict[Tensor, Tensor] = {}

    def contribute(tensor: Tensor, gradient: Tensor) -> None:
        found[tensor] = add(found[tensor], gradient) if tensor in found else gradient

    for tensor, gradient in seeds:
        contribute(tensor, gradient)
    for node in reversed(nodes):
        wanted = [name for name, tensor in node.inputs.items() if tensor in dependent]
        if wanted and node.result in found:
            with placed(node.scope._replace(backward=True)):
                terms = node.op.gradients(node, found.pop(node.result), wanted)
                for name, gradient in terms.items():
                    if name in wanted:
                        contribute(node[name], gradient)
    return [found[source] if source in found else Fill(source.type)() for source in sources]
