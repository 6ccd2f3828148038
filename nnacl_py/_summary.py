"""Tables of a model's sizes and of a step's times."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ._engine.memory import plan_memory
from ._engine.tape import Slot, Tape

if TYPE_CHECKING:
    from ._model import Model


def format_table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(
            cell.ljust(w) if i < text_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]
    return "\n".join([lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:]])


def _megabytes(floats: int) -> str:
    return f"{floats * 4 / 1e6:,.1f} MB"


def _record(model: "Model", batch: int, training: bool) -> Tape:
    tape = Tape()
    recorded, _ = model._record_forward(tape, batch, training=training)
    if training:
        tape.keep(dy := Slot((batch, *model.output_shape)))
        recorded.record_backward(dy, [False])
    return tape


def summarize(model: "Model", batch: int) -> str:
    prediction = _record(model, batch, training=False)
    flops = Counter[str]()
    for step in prediction.steps:
        flops[step.label] += step.flops // batch
    rows = [("Layer", "Type", "Output shape", "Parameters", "FLOPs per row")]
    for node in model._nodes:
        count = sum(array.size for array in node.layer.params.values())
        kind = type(node.layer).__name__ + (
            " (frozen)" if count and not node.layer.trainable else ""
        )
        rows.append(
            (
                node.name,
                kind,
                str(model._tensors[node.output].shape),
                f"{count:,}",
                f"{flops[node.name]:,}",
            )
        )
    total, trainable = (
        sum(a.size for a in arrays.values()) for arrays in (model.params, model.grads)
    )
    training_batch = max(batch, 2)  # batch norm may refuse one row
    training = math.ceil(
        plan_memory(_record(model, training_batch, training=True)).size * batch / training_batch
    )
    return (
        f"{format_table(rows, 3)}\n\n"
        f"Parameters: {total:,} ({_megabytes(total)}), of which {trainable:,} trainable\n"
        f"Forward FLOPs per row, in convolutions and dense layers: {flops.total():,}\n"
        f"Planned activation memory at batch {batch}: {_megabytes(training)} to train, "
        f"{_megabytes(plan_memory(prediction).size)} to predict"
    )


class LayerTime(NamedTuple):
    name: str
    forward_seconds: float
    backward_seconds: float
    flops: int

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


@dataclass(frozen=True, repr=False)
class Profile:
    """Where a training step's time goes. Fused layers count under the one that does the work."""

    layers: tuple[LayerTime, ...]

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def __repr__(self) -> str:
        _, forward, backward, flops = zip(*self.layers)
        total = LayerTime("(step)", sum(forward), sum(backward), sum(flops))
        rows = [("Layer", "Forward ms", "Backward ms", "GFLOP/s", "Share")]
        for layer in (*self.layers, total):
            rate = (
                f"{layer.flops / layer.seconds / 1e9:.0f}" if layer.flops and layer.seconds else ""
            )
            rows.append(
                (
                    layer.name,
                    f"{layer.forward_seconds * 1e3:.3f}",
                    f"{layer.backward_seconds * 1e3:.3f}",
                    rate,
                    f"{layer.seconds / total.seconds:.1%}",
                )
            )
        return format_table(rows, 1)
