"""The built-in losses."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from .. import _core
from .._base import checks
from .._base.arrays import Array, float_array, real_array
from .._base.checks import Shape
from .._compiler.arena import evaluated
from .._graph.sizes import Dim, larger, volume
from .._graph.tensor import INT, Stored, Tensor
from .._operations.loss import CrossEntropy, PointwiseLoss
from .._operations.shaping import constant
from .._operations.summing import broadcast_to

IGNORED = _core.IGNORED  # the label of a row that does not count, as the kernel takes it
_NO_LABEL = 2**62  # stands for a value that is not a whole number
_NUMBERS, _FRACTIONS = _core.TargetRule("numbers"), _core.TargetRule("fractions")


class Score(NamedTuple):
    """Holds a batch's part in a mean."""

    total: float
    weight: float


def _without_unit_axis(shape: Shape) -> Shape:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def _refuse(target: Array, index: int, first_row: int, expected: str) -> NoReturn:
    place = np.unravel_index(index, target.shape)
    raise ValueError(
        f"target in row {first_row + place[0]} must be {expected}, not {target[place]}"
    )


def _check_fractions(target: Array, first_row: int) -> None:
    if (fault := _FRACTIONS.first_fault(float_array("target", target))) is not None:
        _refuse(target, fault, first_row, "between 0 and 1")


def _whole_numbers(target: Array) -> Array:
    """Converts labels to what the driver takes: contiguous int32 or int64."""
    if target.dtype in (np.int32, np.int64) and target.flags.c_contiguous and target.flags.aligned:
        return target
    with np.errstate(invalid="ignore"):
        whole = target.astype(np.int64, order="C")
    whole[whole != target] = _NO_LABEL
    return whole


def _checked_weights(name: str, value: Any) -> tuple[float, ...]:
    weights = real_array(name, value)
    if weights.ndim != 1:
        raise ValueError(f"{name} must have one number for each class, not shape {weights.shape}")
    return tuple(checks.finite(name, weight, 0, 1e38) for weight in weights.astype(float).tolist())


def _check_classes(name: str, weights: Any, classes: int) -> None:
    if isinstance(weights, tuple) and len(weights) != classes:
        raise ValueError(f"{name} has {len(weights)} numbers, but there are {classes} classes")


def counted_labels(labels: Array) -> int:
    return int(np.count_nonzero(labels >= 0))


def label_hits(logits: Array, labels: Array) -> Score:
    return Score(int((logits.argmax(-1) == labels).sum()), counted_labels(labels))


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
        """Returns the loss, and its gradient with respect to ``prediction``."""
        prediction = float_array("prediction", prediction)
        shape = checks.shape("prediction", prediction.shape, batched=True)
        target = self.checked_target(target, shape)
        arrays = self.kernel_arrays(target, self.target_rule(target, shape[-1]).terms(target))
        loss = self.kernel_value(Stored(prediction), *map(Stored, arrays))
        value, gradient = evaluated([loss, loss.node["gradient"]])
        return float(value), gradient

    def checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        """Returns the target as the kernel takes it: labels as int32, all else as float32."""
        target = float_array("target", target)
        if shape not in (target.shape, _without_unit_axis(target.shape), (*target.shape, 1)):
            raise ValueError(f"target must have the prediction's shape {shape}, not {target.shape}")
        return target.reshape(shape)

    def target_as_given(self, target: Array) -> Array:
        """Returns a checked target in a form that would pass the checks again."""
        return target

    def target_rule(self, target: Array, classes: int) -> _core.TargetRule:
        """Returns what the driver asks of targets like this one, and how it counts their terms."""
        return _NUMBERS

    def terms_per_row(self, shape: Shape) -> int:
        """Counts the terms in a row of a prediction, whose shape has None for free axes."""
        return math.prod(filter(None, shape[1:]))

    def kernel_arrays(self, target: Array, terms: float) -> tuple[Array, ...]:
        """Returns the operands that follow the prediction: the target, and perhaps a divisor."""
        return (target,)

    def kernel_value(self, prediction: Tensor, target: Tensor, *numbers: Tensor) -> Tensor:
        raise NotImplementedError

    def batch_hits(self, prediction: Array, target: Array) -> Score | None:
        return None

    def _scale(self, terms: Dim) -> Dim:
        return 1 / larger(terms, 1) if self.reduction == "mean" else 1.0


def kernel_of(loss: object) -> _Loss | None:
    """Returns the loss, if calling it would do nothing but run its kernel."""
    return loss if isinstance(loss, _Loss) and type(loss).__call__ is _Loss.__call__ else None


@dataclass(frozen=True)
class SoftmaxCrossEntropy(_Loss):
    """Takes logits along the last axis, and integer labels or rows of probabilities.

    Parameters
    ----------
    label_smoothing : the share of each target that is spread evenly over all classes.
    ignore_index : labels of this value count in neither the loss nor the accuracy.
    class_weights : a factor for each class. A mean then divides by the sum of the labels' factors.

    >>> trainer = Trainer(model, SoftmaxCrossEntropy(ignore_index=-100))
    """

    label_smoothing: float = 0
    ignore_index: int | None = field(default=None, kw_only=True)
    class_weights: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        own = vars(self)
        own["label_smoothing"] = checks.finite("label_smoothing", self.label_smoothing, 0, 1)
        if self.ignore_index is not None:
            own["ignore_index"] = checks.integer("ignore_index", self.ignore_index, -(2**31))
        if self.class_weights is not None:
            own["class_weights"] = _checked_weights("class_weights", self.class_weights)

    def checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        target = real_array("target", target)
        _check_classes("class_weights", self.class_weights, shape[-1])
        if len(shape) < 2:
            raise ValueError(f"prediction must have a class axis after the batch, not be {shape}")
        if (classes := shape[-1]) == 1:
            raise ValueError(
                "prediction has one class, for which SoftmaxCrossEntropy is always 0; use "
                "loss=BinaryCrossEntropy() for yes or no, or loss=MeanSquaredError() for a number"
            )
        if target.shape == shape:
            _check_fractions(target, first_row)
            probabilities = float_array("target", target)
            if (
                fault := self.target_rule(probabilities, classes).first_fault(probabilities)
            ) is not None:
                _refuse(
                    probabilities.sum(-1),
                    fault // classes,
                    first_row,
                    "probabilities (BinaryCrossEntropy takes independent labels) whose sum is 1",
                )
            return probabilities
        if target.shape not in (shape[:-1], (*shape[:-1], 1)):
            raise ValueError(
                f"target must be labels of shape {shape[:-1]} or probabilities of shape {shape}, "
                f"not of shape {target.shape}"
            )
        labels = _whole_numbers(target)
        rule = self.target_rule(labels, classes)
        if (fault := rule.first_fault(labels)) is not None:
            others = "" if self.ignore_index is None else f", or {self.ignore_index}"
            _refuse(target, fault, first_row, f"a label from 0 to {classes - 1}{others}")
        return rule.labels(labels).reshape(shape[:-1])

    def target_as_given(self, target: Array) -> Array:
        if self.ignore_index is None or target.dtype != INT:
            return target
        return np.where(target == IGNORED, np.int32(self.ignore_index), target)

    def target_rule(self, target: Array, classes: int) -> _core.TargetRule:
        if target.dtype.kind == "f":
            return _core.TargetRule("probabilities", classes)
        weights = None if self.class_weights is None else np.array(self.class_weights)
        return _core.TargetRule("labels", classes, self.ignore_index, weights)

    def terms_per_row(self, shape: Shape) -> int:
        return super().terms_per_row(shape[:-1])

    def kernel_arrays(self, target: Array, terms: float) -> tuple[Array, ...]:
        if self.reduction == "sum" or (self.ignore_index is None and self.class_weights is None):
            return (target,)
        return target, np.array(terms, np.float32)

    def kernel_value(self, prediction: Tensor, target: Tensor, *numbers: Tensor) -> Tensor:
        scale = 1.0 if numbers else self._scale(volume(prediction.sizes[:-1]))
        return CrossEntropy(scale, self.label_smoothing, ignores=self.ignore_index is not None)(
            prediction=prediction,
            divisor=numbers[0] if numbers else None,
            class_weights=self.class_weights and constant(self.class_weights),
            **{"labels" if target.dtype == INT else "probabilities": target},
        )

    def batch_hits(self, prediction: Array, target: Array) -> Score:
        return label_hits(prediction, target if target.dtype == INT else target.argmax(-1))


@dataclass(frozen=True)
class _PointwiseLoss(_Loss):
    _kind: ClassVar[str]

    def kernel_value(self, prediction: Tensor, target: Tensor, *numbers: Tensor) -> Tensor:
        scale, delta = self._scale(volume(prediction.sizes)), getattr(self, "delta", 0.0)
        weights = getattr(self, "pos_weight", None)
        if weights is not None:
            weights = broadcast_to(constant(weights), prediction.sizes)
        op = PointwiseLoss(scale, self._kind, delta)
        return op(prediction=prediction, target=target, positive_weights=weights)


@dataclass(frozen=True)
class MeanSquaredError(_PointwiseLoss):
    """Computes ``((prediction - target) / unit) ** 2``."""

    unit: float = field(default=1, kw_only=True)
    _kind = "squared"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["unit"] = checks.finite("unit", self.unit, 1e-15, 1e16)

    def _scale(self, terms: Dim) -> Dim:
        scale = super()._scale(terms)
        return scale if self.unit == 1 else scale * self.unit**-2


@dataclass(frozen=True)
class MeanAbsoluteError(_PointwiseLoss):
    """Computes ``abs(prediction - target)``."""

    _kind = "absolute"


@dataclass(frozen=True)
class Huber(_PointwiseLoss):
    """Computes half the squared error up to ``delta``, and linear beyond it."""

    delta: float = 1
    _kind = "huber"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["delta"] = checks.positive("delta", self.delta)


@dataclass(frozen=True)
class BinaryCrossEntropy(_PointwiseLoss):
    """Takes logits, and targets between 0 and 1.

    ``pos_weight`` multiplies the loss of positive targets. It is a number, or one for each class
    along the last axis.

    >>> trainer = Trainer(model, BinaryCrossEntropy(pos_weight=20))
    """

    pos_weight: Any = field(default=None, kw_only=True)
    _kind = "logistic"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (weight := self.pos_weight) is not None:
            weights = _checked_weights(
                "pos_weight", np.atleast_1d(real_array("pos_weight", weight))
            )
            vars(self)["pos_weight"] = weights[0] if len(weights) == 1 else weights

    def checked_target(self, target: Any, shape: Shape, first_row: int = 0) -> Array:
        _check_classes("pos_weight", self.pos_weight, shape[-1] if shape[1:] else 1)
        checked = super().checked_target(target, shape)
        _check_fractions(checked, first_row)
        return checked

    def target_rule(self, target: Array, classes: int) -> _core.TargetRule:
        return _FRACTIONS

    def batch_hits(self, prediction: Array, target: Array) -> Score:
        return Score(int(((prediction > 0) == (target > 0.5)).sum()), target.size)
