"""An LSTM and a GRU whose weights are tensors, with their state going in and coming out."""

from typing import Any

from .._base import checks
from .._graph.sizes import is_fixed
from .._graph.tensor import FLOAT, Tensor
from .._operations.recurrent import GATES, STATE_PARTS, Scan, masked_steps, scanned
from .._operations.signals import check_signal
from ._elementwise import astype
from ._operands import shaped, tensor
from ._recording import recorded
from ._shaping import broadcast_to, reshape, size, stack


@recorded
def recurrent_scan(
    cell: str,
    x: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any,
    bias_hh: Any,
    state: Any,
    mask: Any,
    reverse: bool,
) -> Tensor:
    """Gives the steps and then the final state's parts, as ``(batch, length + parts, units)``."""
    if not isinstance(cell, str) or cell not in GATES:
        raise ValueError(f"cell must be 'lstm' or 'gru', not {cell!r}")
    check_signal((x := tensor(x, FLOAT)).sizes)
    if x.sizes[1] == 0 or not is_fixed(x.sizes[2:]):
        raise ValueError(f"x must have some steps and a fixed last axis, not the shape {x.sizes}")
    units = _units(weight_hh)
    width = GATES[cell] * units
    weights = (
        shaped("weight_ih", tensor(weight_ih, FLOAT, "weight_ih"), (x.sizes[2], width)),
        shaped("weight_hh", weight_hh, (units, width)),
        shaped("bias_ih", bias_ih, (width,)),
        shaped("bias_hh", bias_hh, (width,)),
    )
    state = shaped("state", state, (x.sizes[0], STATE_PARTS[cell], units))
    x, mask = masked_steps(x, None if mask is None else tensor(mask, name="mask"))
    return scanned(Scan(cell, checks.flag("reverse", reverse), True, True), x, weights, mask, state)


def _units(weight_hh: Any) -> int:
    sizes = (
        weight_hh if isinstance(weight_hh, Tensor) else tensor(weight_hh, FLOAT, "weight_hh")
    ).sizes
    if len(sizes) != 2 or not is_fixed(sizes) or 0 in sizes:
        raise ValueError(f"weight_hh must have a fixed shape (units, gates * units), not {sizes}")
    return int(sizes[0])


def packed_state(cell: str, state: Any, x: Tensor, units: int) -> Tensor:
    """Gives a user's state, or zeros for None, as ``(batch, parts, units)``."""
    if state is None:
        return broadcast_to(0.0, (size(x, 0), STATE_PARTS[cell], units))
    if cell == "lstm" and not (isinstance(state, (tuple, list)) and len(state) == 2):
        raise TypeError("an LSTM's state must be a pair, (hidden, memory)")
    parts = state if cell == "lstm" else [state]
    return stack([broadcast_to(astype(part, FLOAT), (size(x, 0), units)) for part in parts], 1)


def unpacked(cell: str, y: Tensor, x: Tensor) -> tuple[Tensor, Any]:
    """Parts the result of a scan of x into its steps and its final state."""
    # With x's own length, the steps are known to be as many as x's.
    steps = reshape(y[:, : -STATE_PARTS[cell]], (None, size(x, 1), None))
    return steps, (y[:, -2], y[:, -1]) if cell == "lstm" else y[:, -1]


def _recurrent(
    cell: str, x: Any, weights: tuple[Any, Any, Any, Any], state: Any, mask: Any, reverse: bool
) -> tuple[Tensor, Any]:
    x = x if isinstance(x, Tensor) else astype(x, FLOAT)
    state = None if state is None else packed_state(cell, state, x, _units(weights[1]))
    return unpacked(cell, recurrent_scan(cell, x, *weights, state, mask, reverse), x)


def lstm(
    x: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Runs one direction of an ``LSTM``, and gives all steps and the final ``(hidden, memory)``.

    ``state`` is the first such pair, each broadcasting to ``(batch, units)``; zeros by default.
    """
    return _recurrent("lstm", x, (weight_ih, weight_hh, bias_ih, bias_hh), state, mask, reverse)


def gru(
    x: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """Runs one direction of a ``GRU``, and gives all steps and the final state.

    ``state`` is the first one, which broadcasts to ``(batch, units)``; zeros by default.
    """
    return _recurrent("gru", x, (weight_ih, weight_hh, bias_ih, bias_hh), state, mask, reverse)
