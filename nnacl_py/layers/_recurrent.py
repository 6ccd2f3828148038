"""The LSTM and the GRU."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import Sizes, differ
from .._graph.tensor import BOOL, Tensor
from .._operations.elementwise import ZERO, add, astype, select
from .._operations.product import product
from .._operations.recurrent import Scan
from .._operations.shaping import concat, constant, reshape
from .._operations.signals import check_signal
from ._builtin import Arrays, BuiltinLayer, Declared

REVERSE = "_reverse"  # ends the names of the second direction's parameters


class Recurrent(BuiltinLayer):
    _inputs = (1, 2)
    _takes_integers = True  # as a bare layer's mask
    _cell: ClassVar[str]
    _gates: ClassVar[int]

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

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", REVERSE) if self.bidirectional else ("",)

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        check_signal(shape)
        width = self._gates * self.units
        shapes: dict[str, Sizes] = {
            "weight_ih": (shape[-1], width),
            "weight_hh": (self.units, width),
        }
        shapes |= {"bias_ih": (width,), "bias_hh": (width,)} if self.use_bias else {}
        return {
            name + direction: Declared(sizes, fan_in=self.units)
            for direction in self._directions
            for name, sizes in shapes.items()
        }

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        x, mask = inputs[0], None
        if inputs[1:]:
            mask = astype(inputs[1], BOOL)
            if differ(mask.sizes, x.sizes[:2]):
                raise ValueError(
                    f"mask must have the shape (batch, length), {x.sizes[:2]}, not {mask.sizes}"
                )
            # Padding may hold NaN, which would reach the input weights' gradient.
            x = select(reshape(mask, (*x.sizes[:2], 1)), x, ZERO)
        ys = [self._scan(arrays, direction, x, mask) for direction in self._directions]
        return concat(ys, ys[0].ndim - 1)

    def _scan(self, arrays: Arrays, direction: str, x: Tensor, mask: Tensor | None) -> Tensor:
        zeros = constant(np.zeros(self._gates * self.units, np.float32))
        input_bias, state_bias = (arrays.get(f"bias_{s}{direction}", zeros) for s in ("ih", "hh"))
        # An LSTM only ever uses the sum of its biases, so one gradient serves both.
        outside, inside = (
            (add(input_bias, state_bias), None)
            if self._cell == "lstm"
            else (input_bias, state_bias)
        )
        return Scan(self._cell, direction == REVERSE, self.return_sequences)(
            projected=product(x, arrays["weight_ih" + direction], outside),
            weight=arrays["weight_hh" + direction],
            bias=inside,
            mask=mask,
        )


class LSTM(Recurrent):
    """Runs a long short-term memory over ``(length, features)``, with PyTorch's formulas.

    Call it as ``layer(x, mask=None)``. The state starts at zero and stays as it is over masked
    steps, where the results are zeros. The parameters are ``weight_ih``, of ``(features, 4 *
    units)``, ``weight_hh``, ``bias_ih`` and ``bias_hh``; their gates are input, forget, candidate
    and output.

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

    _cell, _gates = "lstm", 4


class GRU(Recurrent):
    """Runs a gated recurrent unit over ``(length, features)``, with PyTorch's formulas.

    Call it as ``layer(x, mask=None)``. The state starts at zero and stays as it is over masked
    steps, where the results are zeros. The parameters are ``weight_ih``, of ``(features, 3 *
    units)``, ``weight_hh``, ``bias_ih`` and ``bias_hh``; their gates are reset, update and
    candidate. The reset gate acts after the state's product and its bias.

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

    _cell, _gates = "gru", 3
