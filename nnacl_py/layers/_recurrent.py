"""The LSTM and the GRU."""

from collections.abc import Sequence
from typing import Any, ClassVar

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes, differ
from .._graph.tensor import FLOAT, Tensor
from .._operations.elementwise import astype
from .._operations.recurrent import GATES, STATE_PARTS, Scan, masked_steps, scanned
from .._operations.shaping import Range, concat, sliced, whole_but
from .._operations.signals import check_signal
from ..functional._recurrent import packed_state, unpacked
from ._builtin import Arrays, BuiltinLayer, Declared

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
REVERSE = "_reverse"  # ends the names of the second direction's parameters


class Recurrent(BuiltinLayer):
    """Takes x, then perhaps a mask, and then perhaps a state of ``(batch, parts, width)``.

    With a state, the result has all steps and then the final state's parts.
    """

    _inputs = (1, 3)
    _takes_integers = True  # as a bare layer's mask
    cell_kind: ClassVar[str]

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        bidirectional: bool = False,
        use_bias: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.units = checks.integer("units", units)
        self.return_sequences = checks.flag("return_sequences", return_sequences)
        self.bidirectional = checks.flag("bidirectional", bidirectional)
        self.use_bias = checks.flag("use_bias", use_bias)

    def __call__(self, inputs: Tensor | Sequence[Tensor], mask: Tensor | None = None) -> Tensor:
        """Add this layer to a graph. ``mask`` is ``(batch, length)``, and true at real steps."""
        if mask is not None and not isinstance(mask, Tensor):
            raise TypeError(
                f"mask must be a tensor, such as Input((None,), dtype='bool'), "
                f"not a {type(mask).__name__}"
            )
        return super().__call__(inputs if mask is None else [inputs, mask])  # type: ignore[list-item]

    def with_state(
        self, x: Tensor, state: Any = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """Add this layer to a graph, starting from a state. Gives its result and its final state.

        An LSTM's state is ``(hidden, memory)``, and a GRU's is one tensor; None is zeros. Each is
        ``(batch, units)``, or has both directions' side by side.
        """
        initial = packed_state(self.cell_kind, state, x, self.units * len(self.directions))
        steps, final = unpacked(
            self.cell_kind, self([x, mask, initial] if mask is not None else [x, initial]), x
        )
        hidden = final[0] if self.cell_kind == "lstm" else final
        return steps if self.return_sequences else hidden, final

    @property
    def directions(self) -> tuple[str, ...]:
        return ("", REVERSE) if self.bidirectional else ("",)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        check_signal(shape)
        width = GATES[self.cell_kind] * self.units
        shapes: dict[str, Sizes] = {
            "weight_ih": (shape[-1], width),
            "weight_hh": (self.units, width),
        }
        shapes |= {"bias_ih": (width,), "bias_hh": (width,)} if self.use_bias else {}
        return {
            name + direction: Declared(sizes, fan_in=self.units)
            for direction in self.directions
            for name, sizes in shapes.items()
        }

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        x, *others = inputs
        state = astype(others.pop(), FLOAT) if others and others[-1].ndim == 3 else None
        sizes = (x.sizes[0], STATE_PARTS[self.cell_kind], self.units * len(self.directions))
        if others[1:] or (state is not None and differ(state.sizes, sizes)):
            raise ValueError(
                f"it takes a mask of {x.sizes[:2]} and then a state of {sizes}, "
                f"not {inputs[-1].sizes}"
            )
        x, mask = masked_steps(x, others[0] if others else None)
        ys, has_state = [], state is not None
        for index, direction in enumerate(self.directions):
            own = whole_but(sizes, 2, Range(index * self.units, self.units))
            every_step = self.return_sequences or has_state
            scan = Scan(self.cell_kind, direction == REVERSE, every_step, has_state)
            weights = [arrays.get(name + direction) for name in WEIGHTS]
            ys.append(scanned(scan, x, weights, mask, state and sliced(state, own)))
        return concat(ys, ys[0].ndim - 1)


class LSTM(Recurrent):
    """Runs a long short-term memory over ``(length, features)``, with PyTorch's formulas.

    Call it as ``layer(x, mask=None)``, or :meth:`with_state`. The state starts at zero and stays as
    it is over masked steps, where the results are zeros.

    The parameters are ``weight_ih`` of ``(features, 4 * units)``, ``weight_hh`` of
    ``(units, 4 * units)``, and ``bias_ih`` and ``bias_hh`` of ``(4 * units,)``. Along the last
    axis, the gates are input, forget, candidate and output. Besides the results, training stores
    6 floats per unit and step.

    Without a model, bind it to ``[x, mask]``, with a mask of float32 or int32.

    Parameters
    ----------
    units : int
        The size of the state.
    return_sequences : bool
        Gives the state after every step, rather than the final one.
    bidirectional : bool
        Also goes from the last real step to the first, with parameters whose names end in
        ``_reverse``, and joins the two results.
    use_bias : bool
        False leaves out both biases.

    Examples
    --------
    >>> x, mask = Input((None, 40)), Input((None,), dtype="bool")
    >>> LSTM(64, return_sequences=True, bidirectional=True)(x, mask=mask).shape
    (None, None, 128)
    """

    cell_kind = "lstm"


class GRU(Recurrent):
    """Runs a gated recurrent unit over ``(length, features)``, with PyTorch's formulas.

    Call it as ``layer(x, mask=None)``, or :meth:`with_state`. The state starts at zero and stays as
    it is over masked steps, where the results are zeros.

    The parameters are ``weight_ih`` of ``(features, 3 * units)``, ``weight_hh`` of
    ``(units, 3 * units)``, and ``bias_ih`` and ``bias_hh`` of ``(3 * units,)``. Along the last
    axis, the gates are reset, update and candidate. The reset gate acts after the state's product
    and its bias. Besides the results, training stores 5 floats per unit and step.

    Without a model, bind it to ``[x, mask]``, with a mask of float32 or int32.

    Parameters
    ----------
    units : int
        The size of the state.
    return_sequences : bool
        Gives the state after every step, rather than the final one.
    bidirectional : bool
        Also goes from the last real step to the first, with parameters whose names end in
        ``_reverse``, and joins the two results.
    use_bias : bool
        False leaves out both biases.

    Examples
    --------
    >>> Sequential([GRU(64, return_sequences=True), GRU(64), Dense(10)], (None, 40)).output_shape
    (10,)
    """

    cell_kind = "gru"
