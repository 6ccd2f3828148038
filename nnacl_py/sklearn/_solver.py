"""scikit-learn's Adam and SGD, on the kernels that follow PyTorch's formulas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base.arrays import Array, aligned_copy, allocate
from .._graph.tensor import Parameter
from .._training.gradients import SQUARES_PIECE
from ._network import Activations, Network
from ._rows import Rows

LOWEST_RATE = 1e-6  # at which learning_rate="adaptive" gives up


class Solver:
    """Updates a copy of an estimator's weights. As there, its settings last until the next fit.

    Its pickle has only numbers and plain arrays.
    """

    def __init__(self, estimator: Any) -> None:
        self._is_adam = estimator.solver == "adam"
        self.rate = self._first_rate = float(estimator.learning_rate_init)
        self._schedule = "constant" if self._is_adam else estimator.learning_rate
        self._power, self._epsilon = estimator.power_t, estimator.epsilon
        self._constants = (
            {"beta1": estimator.beta_1, "beta2": estimator.beta_2, "decoupled_decay": 0}
            if self._is_adam
            else {"momentum": estimator.momentum, "nesterov": estimator.nesterovs_momentum}
        )
        names = ("mean", "square") if self._is_adam else ("velocity",)
        weights = [*estimator.coefs_, *estimator.intercepts_]
        self._states = [{name: allocate(w.shape) for name in names} for w in weights]
        self._steps = 0
        self._update: _core.Program | None = None

    def __getstate__(self) -> dict[str, Any]:
        remade = ("_parameters", "_network", "_dials", "_squares")
        return {k: v for k, v in vars(self).items() if k not in remade} | {"_update": None}

    def _build(self, weights: Sequence[Array]) -> _core.Program:
        # joblib may have handed over read-only memory maps.
        self._states = [{k: aligned_copy(a) for k, a in own.items()} for own in self._states]
        self._parameters = [Parameter(weight) for weight in weights]
        self._network = Network(self._parameters)
        self._dials, self._squares = np.zeros(4), np.zeros(1)
        rate, decay, epsilon, zero = self._dials.reshape(-1, 1)
        program, depth = _core.Program(), len(weights) // 2
        ends = np.cumsum([0, *(-(-coef.size // SQUARES_PIECE) for coef in weights[:depth])])
        pieces = np.zeros(ends[-1])
        for coef, own in zip(self._parameters[:depth], np.split(pieces, ends[1:])):
            x = coef.array
            program.add("sum_squares", length=x.size, piece=SQUARES_PIECE, x=x, sums=own)
        program.add("add_up", length=pieces.size, terms=pieces, total=self._squares)
        for index, (parameter, state) in enumerate(zip(self._parameters, self._states)):
            arrays = {name: np.array([value], float) for name, value in self._constants.items()}
            arrays |= state | {"value": parameter.array, "grad": parameter.grad, "lr": rate}
            arrays["weight_decay"] = decay if index < depth else zero
            if self._is_adam:
                arrays |= {"eps": epsilon, "steps": np.array([self._steps], np.int64)}
            program.add("adam" if self._is_adam else "sgd", length=parameter.array.size, **arrays)
        return program

    def take(self, weights: Sequence[Array]) -> None:
        """Starts from these coefficients and intercepts, which the user may have changed."""
        shapes = [array.shape for own in self._states for array in [*own.values()][:1]]
        if (given := [np.shape(weight) for weight in weights]) != shapes:
            raise ValueError(f"coefs_ and intercepts_ must keep the shapes {shapes}, not {given}")
        self._update = self._update or self._build(weights)
        for parameter, weight in zip(self._parameters, weights):
            parameter.array[...] = weight

    def give(self, weights: Sequence[Array]) -> list[Array]:
        """Returns the present weights, in the types of the given ones."""
        return [p.array.astype(weight.dtype) for p, weight in zip(self._parameters, weights)]

    def step(self, activations: Activations, alpha: float, data: Rows, rows: Array) -> float:
        """Trains on one batch, and returns its loss with the penalty, from before the update."""
        assert self._update is not None
        weights = data.weights[rows]
        if not (total := float(weights.sum())):
            return 0.0
        loss = self._network.run(activations, data, rows, weights / total)
        self._steps += 1
        # scikit-learn adds epsilon before it corrects the bias, and the kernel afterwards.
        correction = math.sqrt(1 - self._constants.get("beta2", 0) ** self._steps)
        self._dials[:3] = self.rate, alpha / total, self._epsilon / correction
        self._update.run()
        return loss + 0.5 * alpha * float(self._squares[0]) / total

    def _set_rate(self, rate: float) -> None:
        """scikit-learn's velocities include the rate of their own time, and the kernel's none."""
        for state in self._states:
            state["velocity"] *= self.rate / rate
        self.rate = rate

    def end_epoch(self, rows_seen: int) -> None:
        if self._schedule == "invscaling":
            self._set_rate(self._first_rate / (rows_seen + 1) ** self._power)

    def slow_down(self) -> bool:
        """Lowers an adaptive rate once progress has stalled. False means: stop."""
        if slows := self._schedule == "adaptive" and self.rate > LOWEST_RATE:
            self._set_rate(self.rate / 5)
        return slows
