"""The table of a model's layers and sizes."""

import math
from collections import Counter

from .._base.tables import Table
from .._compiler.plan import Plan
from ..layers._base import parameters_of
from ..layers._building import WeightOf, layers_of
from ..layers._inside import type_name_of
from .network import Network


class Summary(str):
    """Is the text, which a notebook shows as a table."""

    html = ""

    def _repr_html_(self) -> str:
        return self.html


def _megabytes(floats: int) -> str:
    return f"{floats * 4 / 1e6:,.1f} MB"


def _rows(network: Network, flops: Counter[str]) -> list[tuple[str, ...]]:
    """Returns a row for each call, but for the functions inside a layer.

    Sums stand at the first.
    """
    rows, counted = list[tuple[str, ...]](), set[str]()
    for node, name in zip(network.graph.nodes, network.node_names):
        layer = layers_of(node)[-1] if hasattr(node.op, "layer") else None
        if isinstance(node.op, WeightOf) or (layer is None and node.scope):
            continue
        count = sum(math.prod(p.shape) for p in parameters_of(layer).values()) if layer else 0
        kind = type_name_of(layer) if layer else "function"
        kind += " (frozen)" if layer and count and not layer.trainable else ""
        numbers = ("", "") if name in counted else (f"{count:,}", f"{flops[name]:,}")
        rows.append((name, kind, str(node.result.shape), *numbers))
        counted.add(name)
    return rows


def limit_note(plain: Plan, limited: Plan) -> str:
    usual, more = (sum(flops for _, flops in plan.work("")) for plan in (plain, limited))
    memory = _megabytes(limited.layout.size + limited.scratch_bytes() // 4)
    return (
        f"Under the memory limit: {memory} with scratch, and a step repeats {more - usual:,} FLOPs "
        f"({(more - usual) / (usual or 1):.0%} more)"
    )


def summarize(
    network: Network,
    prediction: Plan,
    training_floats: int,
    free: tuple[int, ...],
    more_notes: list[str],
) -> str:
    flops = Counter[str]()
    for label, count in prediction.work("forward"):
        flops[label.name] += count // free[0]
    header = ("Layer", "Type", "Output shape", "Parameters", "FLOPs per row")
    total, trainable = (
        sum(math.prod(p.shape) for p in network.parameters(frozen=frozen).values())
        for frozen in (True, False)
    )
    sizes = f"batch {free[0]}" + (f", with free axes of {free[1]}" if free[1:] else "")
    notes = [
        f"Parameters: {total:,} ({_megabytes(total)}), of which {trainable:,} trainable",
        f"Forward FLOPs per row, in convolutions and dense layers: {flops.total():,}",
        f"Planned activation memory at {sizes}: {_megabytes(training_floats)} to train, "
        f"{_megabytes(prediction.layout.size)} to predict",
        *more_notes,
    ]
    table = Table([header, *_rows(network, flops)], 3, notes)
    summary = Summary(table.as_text())
    summary.html = table.as_html()
    return summary
