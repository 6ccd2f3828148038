"""The built-in losses."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, float_array, real_array
from .._base.checks import Shape
from .._compiler.arena import evaluated
from .._graph.sizes import Dim, larger, volume
from .._graph.tensor import INT, Stored, Tensor
from .._operations.loss import CrossEntropy, PointwiseLoss

_ROW_SUM_TOLERANCE = 0.02  # for probabilities that were rounded, or kept in 16 bits


def _without_unit_axis(shape: Shape) -> Shape:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def _check_rows(target: Array, valid: Array, first_row: int, expected: str) -> None:
    if not valid.all():
        place = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(
            f"target in row {first_row + place[0]} must be {expected}, not {target[place]}"
        )


def _check_probabilities(target: Array, first_row: int) -> None:
    _check_rows(target, (target >= 0) & (target <= 1), first_row, "between 0 and 1")


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}")
    return reduction


@dataclass(frozen=True)
class _Loss:
    reduction: str = field(default="mean", kw_only=True)

    def __post_init__(self) -> None:
        check_reduction(self.reduction)

    def __call__(self, prediction: Any, target: Any) -> tuple[float, Array]:
        """The loss, and its gradient with respect to ``prediction``."""
        prediction = float_array("prediction", prediction)
        shape = checks.shape("prediction", prediction.shape, batched=True)
        loss = self._of(Stored(prediction), Stored(self._checked_target(target, shape)))
        value, gradient = evaluated([loss, loss._node["gradient"]])
        return float(value), gradient

    def _checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        """As the kernel takes it: labels as int32, all else as float32."""
        target = float_array("target", target)
        if shape not in (target.shape, _without_unit_axis(target.shape), (*target.shape, 1)):
            raise ValueError(f"target must have the prediction's shape {shape}, not {target.shape}")
        return target.reshape(shape)

    def _of(self, prediction: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def _accuracy(self, prediction: Array, target: Array) -> float | None:
        return None

    def _scale(self, terms: Dim) -> Dim:
        return 1 / larger(terms, 1) if self.reduction == "mean" else 1.0


def kernel_of(loss: object) -> _Loss | None:
    """The loss, if calling it would do nothing but run its kernel."""
    return loss if isinstance(loss, _Loss) and type(loss).__call__ is _Loss.__call__ else None


@dataclass(frozen=True)
class SoftmaxCrossEntropy(_Loss):
    """Takes logits along the last axis, and integer labels or rows of probabilities."""

    label_smoothing: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["label_smoothing"] = checks.finite("label_smoothing", self.label_smoothing, 0, 1)

    def _checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        target = real_array("target", target)
        has_a_label_each = target.shape == shape[:-1] and shape[1:] and shape[-1] > 1
        if has_a_label_each and (labels := _core.narrow_labels(target, shape[-1])) is not None:
            return labels
        if len(shape) < 2:
            raise ValueError(f"prediction must have a class axis after the batch, not be {shape}")
        if (classes := shape[-1]) == 1:
            raise ValueError(
                "prediction has one class, for which SoftmaxCrossEntropy is always 0; use "
                "loss=BinaryCrossEntropy() for yes or no, or loss=MeanSquaredError() for a number"
            )
        if target.shape == shape:
            _check_probabilities(target, first_row)
            probabilities = float_array("target", target)
            sums = probabilities.sum(-1)
            _check_rows(
                sums,
                abs(sums - 1) <= _ROW_SUM_TOLERANCE,
                first_row,
                "probabilities (BinaryCrossEntropy takes independent labels) whose sum is 1",
            )
            return probabilities
        if target.shape not in (shape[:-1], (*shape[:-1], 1)):
            raise ValueError(
                f"target must be labels of shape {shape[:-1]} or probabilities of shape {shape}, "
                f"not of shape {target.shape}"
            )
        valid = (target >= 0) & (target < classes)
        if target.dtype.kind == "f":
            valid &= target == np.floor(target)
        _check_rows(target, valid, first_row, f"a label from 0 to {classes - 1}")
        return target.astype(np.int32, order="C").reshape(shape[:-1])

    def _of(self, prediction: Tensor, target: Tensor) -> Tensor:
        op = CrossEntropy(self._scale(volume(prediction._sizes[:-1])), self.label_smoothing)
        kind = "labels" if target.dtype == INT else "probabilities"
        return op(prediction=prediction, **{kind: target})

    def _accuracy(self, prediction: Array, target: Array) -> float:
        labels = target if target.dtype == np.int32 else target.argmax(-1)
        return float(np.mean(prediction.argmax(-1) == labels))


@dataclass(frozen=True)
class _PointwiseLoss(_Loss):
    _kind: ClassVar[str]

    def _of(self, prediction: Tensor, target: Tensor) -> Tensor:
        scale, delta = self._scale(volume(prediction._sizes)), getattr(self, "delta", 0.0)
        return PointwiseLoss(scale, self._kind, delta)(prediction=prediction, target=target)


@dataclass(frozen=True)
class MeanSquaredError(_PointwiseLoss):
    """``(prediction - target) ** 2``."""

    _kind = "squared"


@dataclass(frozen=True)
class Huber(_PointwiseLoss):
    """Half the squared error up to ``delta``, and linear beyond it."""

    delta: float = 1
    _kind = "huber"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["delta"] = checks.positive("delta", self.delta)


@dataclass(frozen=True)
class BinaryCrossEntropy(_PointwiseLoss):
    """Takes logits, and targets between 0 and 1."""

    _kind = "logistic"

    def _checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        checked = super()._checked_target(target, shape)
        _check_probabilities(checked, first_row)
        return checked

    def _accuracy(self, prediction: Array, target: Array) -> float:
        return float(np.mean((prediction > 0) == (target > 0.5)))
