"""The order of the passes."""

from collections.abc import Sequence

from .._graph.graph import Graph, rewritten
from .._graph.tensor import Tensor
from . import compact_fusion, epilogues, heads, joining, norm_fusion, pool_fusion, transposes
from .attention_fusion import with_attention_fused
from .packing import with_packed_weights
from .padding import without_padding
from .positions import labels_served, only_positions_read
from .precision import in_precision, with_pointwise_products


def before_gradients(outputs: Sequence[Tensor], precision: str = "float32") -> list[Tensor]:
    """Runs the passes that precede the gradients.

    A fused node keeps less for its gradient than its parts would.
    """
    graph = with_attention_fused(Graph(outputs))
    graph = with_pointwise_products(graph, precision)
    graph = only_positions_read(graph)
    graph = rewritten(without_padding(graph, labels_served(graph)), epilogues.ALL | heads.RULES)
    return rewritten(graph, pool_fusion.FORWARD).outputs


def after_gradients(
    outputs: Sequence[Tensor], precision: str = "float32", packs: bool = True
) -> Graph:
    graph = Graph(outputs)
    stages = [
        norm_fusion.SPLITS | transposes.RULES | joining.RULES,
        epilogues.SUMS,
        *norm_fusion.STAGES,
        pool_fusion.BACKWARD,
    ]
    for rules in (*stages, transposes.NARROW_GRADIENTS, compact_fusion.RULES):
        graph = rewritten(graph, rules)
    graph = in_precision(graph, precision)
    return with_packed_weights(graph) if packs else graph
