"""Learning-rate schedules, for ``Trainer(schedule=...)``.

A schedule takes the number of updates made so far, and returns a factor on ``optimizer.lr``.
"""

from ._training.schedules import CosineDecay, StepDecay, Warmup

__all__ = ["CosineDecay", "StepDecay", "Warmup"]
