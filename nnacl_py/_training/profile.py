"""Where a step's time goes."""

from dataclasses import dataclass
from typing import NamedTuple

from .._base.tables import Table, Tabular


class LayerTime(NamedTuple):
    name: str
    forward_seconds: float
    backward_seconds: float
    flops: int

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


@dataclass(frozen=True, repr=False)
class Profile(Tabular):
    """Shows where a training step's time goes.

    Fused layers count under the one that does the work.
    """

    layers: tuple[LayerTime, ...]

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def _table(self) -> Table:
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
        return Table(rows, 1)
