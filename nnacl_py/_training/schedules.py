"""Learning-rate schedules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _core
from .._base import checks


class Curve(NamedTuple):
    """Describes any built-in schedule, as the driver in csrc/runtime/step.c takes it."""

    warmup: int = 0
    cosine_steps: int = 0
    floor: float = 0
    factor: float = 1
    milestones: Sequence[int] = ()


class _Schedule:
    def curve(self) -> Curve:
        raise NotImplementedError

    def __call__(self, step: int) -> float:
        return _core.schedule_factor(step, *self.curve())


@dataclass(frozen=True)
class Warmup(_Schedule):
    """Rises in a line to 1 over ``steps`` updates, and stays there.

    >>> Trainer(model, schedule=Warmup(100))
    """

    steps: int

    def __post_init__(self) -> None:
        vars(self).update(steps=checks.integer("steps", self.steps))

    def curve(self) -> Curve:
        return Curve(self.steps)


@dataclass(frozen=True)
class CosineDecay(_Schedule):
    """Falls along half a cosine to ``floor`` at update ``steps``, after ``warmup`` updates.

    It gives a factor on the optimizer's rate, so ``floor`` lies between 0 and 1.

    >>> updates = epochs * math.ceil(len(x) / batch_size)
    >>> Trainer(model, schedule=CosineDecay(updates, warmup=updates // 20))
    """

    steps: int
    warmup: int = field(default=0, kw_only=True)
    floor: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        vars(self).update(
            steps=checks.integer("steps", self.steps),
            warmup=checks.integer("warmup", self.warmup, 0, self.steps - 1),
            floor=checks.finite("floor", self.floor, 0, 1),
        )

    def curve(self) -> Curve:
        return Curve(self.warmup, self.steps, self.floor)


@dataclass(frozen=True)
class StepDecay(_Schedule):
    """Multiplies by ``factor`` at each of the ``milestones``, after ``warmup`` updates.

    Those are numbers of updates, not of epochs.

    >>> Trainer(model, schedule=StepDecay([3000, 4500], 0.1))
    """

    milestones: Sequence[int]
    factor: float = 0.1
    warmup: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        if not checks.is_sequence(self.milestones):
            raise TypeError(f"milestones must be a list of update numbers, not {self.milestones!r}")
        vars(self).update(
            milestones=tuple(checks.integer("milestones", step) for step in self.milestones),
            factor=checks.finite("factor", self.factor, 0, 1),
            warmup=checks.integer("warmup", self.warmup, 0),
        )

    def curve(self) -> Curve:
        return Curve(self.warmup, factor=self.factor, milestones=self.milestones)
