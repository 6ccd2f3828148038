"""The two estimators: scikit-learn's own classes, with our loop over the epochs.

The arguments, the checks of the data, the first weights and the predictions are inherited. Random
numbers are drawn in scikit-learn's order, so one ``random_state`` gives the same run in both.
"""

import inspect
import math
import warnings
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from .._base import checks
from .._base.arrays import Array
from ._network import Activations
from ._rows import Rows
from ._solver import Solver

AUTO_BATCH = 200
# max_fun is for L-BFGS alone.
_FOLLOWED = frozenset(
    {"loss", "hidden_layer_sizes", "activation", "solver", "alpha", "batch_size", "learning_rate"}
    | {"learning_rate_init", "power_t", "max_iter", "shuffle", "random_state", "tol", "verbose"}
    | {"warm_start", "momentum", "nesterovs_momentum", "early_stopping", "validation_fraction"}
    | {"beta_1", "beta_2", "epsilon", "n_iter_no_change", "max_fun"}
)


class _Perceptron:
    """Comes before scikit-learn's class among the bases, whose attributes it uses."""

    def _fit(
        self: Any, X: Any, y: Any, sample_weight: Any = None, incremental: bool = False
    ) -> Any:
        if self.solver not in ("adam", "sgd"):
            raise ValueError(
                f"solver must be 'adam' or 'sgd', not {self.solver!r}; "
                "for that one, use sklearn.neural_network's estimator"
            )
        if self.early_stopping and incremental:
            raise ValueError("partial_fit does not support early_stopping=True")
        self._refuse_later_arguments()
        return super()._fit(X, y, sample_weight, incremental)  # type: ignore[misc]

    def _refuse_later_arguments(self: Any) -> None:
        """A later scikit-learn may have arguments that this loop would ignore without a word."""
        theirs = (
            neural_network.MLPClassifier if is_classifier(self) else neural_network.MLPRegressor
        )
        for name, argument in inspect.signature(theirs).parameters.items():
            if name not in _FOLLOWED and getattr(self, name) != argument.default:
                raise ValueError(f"{name} is not supported; leave it at {argument.default!r}")

    def _fit_stochastic(self: Any, X: Any, y: Array, sample_weight: Any, *others: Any) -> None:
        incremental = others[-1]  # the rest is memory for scikit-learn's own gradients
        if sample_weight is not None and sample_weight.min() < 0:
            raise ValueError("sample_weight must not be negative")
        if self.out_activation_ == "exp" and y.min() < 0:
            raise ValueError("y must not be negative for loss='poisson'")
        if not incremental or not hasattr(self, "_solver"):
            self._solver = Solver(self)
        self._solver.take([*self.coefs_, *self.intercepts_])
        validation = None
        if self.early_stopping:
            (X, y, sample_weight), validation = self._held_out(X, y, sample_weight)
        try:
            self._run_epochs(Rows(X, y, sample_weight), validation, incremental)
        except KeyboardInterrupt:
            checks.warn("Training interrupted by user.")
            self._publish_weights()
        if self.early_stopping:
            self.coefs_, self.intercepts_ = self._best_coefs, self._best_intercepts

    def _held_out(self: Any, X: Any, y: Array, weights: Any) -> tuple[list[Any], list[Any]]:
        """Returns the training part and the validation part, each as features, y and weights."""
        parts: list[Any] = train_test_split(
            *([X, y] if weights is None else [X, y, weights]),
            random_state=self._random_state,
            test_size=self.validation_fraction,
            stratify=y if is_classifier(self) and self.n_outputs_ == 1 else None,
        )
        parts += [None, None] * (weights is None)
        training, validation = parts[::2], parts[1::2]
        if len(validation[1]) < 2:
            raise ValueError(
                "The validation set is too small. Increase 'validation_fraction' "
                "or the size of your dataset."
            )
        if is_classifier(self):
            validation[1] = self._label_binarizer.inverse_transform(validation[1])
        return training, validation

    def _publish_weights(self: Any) -> None:
        weights, depth = self._solver.give([*self.coefs_, *self.intercepts_]), len(self.coefs_)
        self.coefs_, self.intercepts_ = weights[:depth], weights[depth:]

    def _batch_rows(self: Any, count: int) -> int:
        if self.batch_size == "auto":
            return min(AUTO_BATCH, count)
        if self.batch_size > count:
            checks.warn(f"batch_size is clipped to the {count} training samples")
        return int(min(self.batch_size, count))

    def _run_epochs(self: Any, data: Rows, validation: Any, incremental: bool) -> None:
        count, order = len(data), np.arange(len(data))
        size = self._batch_rows(count)
        if is_one_batch := size == count and not incremental:
            data = data.merged()
        self.n_iter_ = 0
        for _ in range(1 if incremental else self.max_iter):
            if self.shuffle:
                order = order[self._random_state.permutation(count)]
            self.loss_ = self._epoch(data, np.arange(len(data)) if is_one_batch else order, size)
            self.n_iter_, self.t_ = self.n_iter_ + 1, self.t_ + count
            self.loss_curve_.append(self.loss_)
            self._say(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")
            self._publish_weights()
            self._update_no_improvement_count(self.early_stopping, *(validation or [None] * 3))
            self._solver.end_epoch(self.t_)
            # scikit-learn's fit goes on to refuse weights that are not finite.
            if math.isnan(self.loss_) or self._has_converged():
                return
        if not incremental:
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=7,
            )

    def _epoch(self: Any, data: Rows, order: Array, size: int) -> float:
        activations, total = Activations(self.activation, self.out_activation_), 0.0
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            total += len(rows) * self._solver.step(activations, self.alpha, data, rows)
        return total / len(order)

    def _has_converged(self: Any) -> bool:
        if self._no_improvement_count <= self.n_iter_no_change:
            return False
        watched = "Validation score" if self.early_stopping else "Training loss"
        stalled = (
            f"{watched} did not improve more than tol={self.tol:f} "
            f"for {self.n_iter_no_change} consecutive epochs."
        )
        if not self._solver.slow_down():
            self._say(f"{stalled} Stopping.")
            return True
        self._say(f"{stalled} Setting learning rate to {self._solver.rate:f}")
        self._no_improvement_count = 0
        return False

    def _say(self: Any, line: str) -> None:
        if self.verbose:
            print(line)


class MLPClassifier(_Perceptron, neural_network.MLPClassifier):
    """Is scikit-learn's ``MLPClassifier``, with its arguments and attributes, but trains faster.

    It trains in float32, and ``solver="lbfgs"`` is an error.

    >>> MLPClassifier((256,), early_stopping=True, random_state=0).fit(x, y).score(x_test, y_test)
    """


class MLPRegressor(_Perceptron, neural_network.MLPRegressor):
    """Is scikit-learn's ``MLPRegressor``, with its arguments and attributes, but trains faster.

    It trains in float32, and ``solver="lbfgs"`` is an error.

    >>> make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(64, 64))).fit(x, y)
    """
