"""Learning-rate schedules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._base import checks


def _warmup_factor(step: int, steps: int) -> float:
    return min((step + 1) / max(steps, 1), 1.0)


@dataclass(frozen=True)
class Warmup:
    """Rises in a line to 1 over ``steps`` updates, and stays there.

    >>> Trainer(model, schedule=Warmup(100))
    """

    steps: int

    def __post_init__(self) -> None:
        vars(self).update(steps=checks.integer("steps", self.steps))

    def __call__(self, step: int) -> float:
        return _warmup_factor(step, self.steps)


@dataclass(frozen=True)
class CosineDecay:
    """After ``warmup`` updates, falls along half a cosine to ``floor`` at update ``steps``.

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

    def __call__(self, step: int) -> float:
        if step < self.warmup:
            return _warmup_factor(step, self.warmup)
        progress = min((step - self.warmup) / (self.steps - self.warmup), 1)
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class StepDecay:
    """After ``warmup`` updates, multiplies by ``factor`` at each of the ``milestones``.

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

    def __call__(self, step: int) -> float:
        passed = sum(step >= milestone for milestone in self.milestones)
        return _warmup_factor(step, self.warmup) * self.factor**passed
