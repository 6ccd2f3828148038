"""The order of the passes."""

from collections.abc import Sequence

from .._graph.graph import Graph, rewritten
from .._graph.tensor import Tensor
from . import epilogues, heads, norm_fusion, transposes
from .packing import with_packed_weights
from .padding import without_padding


def before_gradients(outputs: Sequence[Tensor]) -> list[Tensor]:
    """A fused node keeps less for its gradient than its parts would."""
    return rewritten(without_padding(Graph(outputs)), epilogues.ALL | heads.RULES).outputs


def after_gradients(outputs: Sequence[Tensor]) -> Graph:
    graph = Graph(outputs)
    for rules in (norm_fusion.SPLITS | transposes.RULES, epilogues.SUMS, *norm_fusion.STAGES):
        graph = rewritten(graph, rules)
    return with_packed_weights(graph)
