"""Padding with a value, or with a tensor's own borders."""

from collections.abc import Sequence

from .. import functional as F
from .._graph.sizes import Dim, larger
from .._graph.tensor import Tensor

Widths = Sequence[tuple[Dim, Dim]]


def _bordered(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    size = F.size(x, axis)
    places = F.arange(-before, size + after)
    if mode == "edge":
        return F.take(x, F.clip(places, 0, size - 1), axis)
    period = size if mode == "wrap" else larger(2 * size - 2, 1)
    places = abs(places) if mode == "reflect" else places + before * size
    places = places - F.trunc_divide(places, period) * period
    return F.take(x, F.minimum(places, period - places) if mode == "reflect" else places, axis)


def _filled_around(x: Tensor, widths: Widths, wide: list[int], value: Tensor | None) -> Tensor:
    y = F.pad(x, widths)
    if value is None:
        return y
    inside = F.broadcast_to(True, [n if a in wide else 1 for a, n in enumerate(x.sizes)])
    return F.where(F.pad(inside, widths), y, value)


def padded(x: Tensor, widths: Widths, mode: str, value: Tensor | None) -> Tensor:
    """Pads in the mode "constant", "edge", "reflect" or "wrap". A negative width cuts."""
    is_cut = any(n < 0 for pair in widths for n in pair)
    cuts = tuple(slice(-a if a < 0 else None, b if b < 0 else None) for a, b in widths)
    widths = [(0 if a < 0 else a, 0 if b < 0 else b) for a, b in widths]
    wide = [axis for axis, (a, b) in enumerate(widths) if not (a == 0 and b == 0)]
    if wide and mode == "constant":  # first, as a cut may reach into the other side's padding
        x = _filled_around(x, widths, wide, value)
    x = x[cuts] if is_cut else x
    for axis in wide if mode != "constant" else ():
        x = _bordered(x, axis, *widths[axis], mode)
    return x
