"""Warnings about training that can go on, though hardly as it was meant to."""

from .._base.checks import warn
from .schedules import CosineDecay, StepDecay, Warmup


def warn_of_skipped_step() -> None:
    warn(
        "a step was skipped because its gradients overflow or are NaN; "
        "check the data for NaN and outliers, or try a lower learning rate or clipping"
    )


def warn_of_spent_patience(epoch: int) -> None:
    warn(
        f"patience ran out at epoch {epoch}, so this fit trains no further; to go on, "
        "give it more patience or none, change the learning rate, or thaw more layers"
    )


def check_schedule(schedule: object, epochs: int, per_epoch: int, updates: int) -> bool:
    """Warn if it ends so early in a run of this length that it seems to count epochs."""
    if isinstance(schedule, (CosineDecay, Warmup)):
        end = schedule.steps
    elif isinstance(schedule, StepDecay) and schedule.milestones:
        end = max(schedule.milestones)
    else:
        return False
    like_epochs = end <= epochs and per_epoch > 1
    if isinstance(schedule, Warmup):  # which is meant to end early
        suspect = like_epochs and 1 < end <= per_epoch
    else:
        over_at_once = end <= min(per_epoch, updates / 4)
        wastes_an_epoch = updates - end >= per_epoch and schedule(end) == 0
        suspect = like_epochs or over_at_once or wastes_an_epoch
    if suspect:
        after = ", and learning stops there" if schedule(end) == 0 else ""
        warn(
            f"{schedule!r} ends at update {end} of {updates}{after}. A schedule counts updates, "
            f"not epochs: multiply epochs by {per_epoch}"
        )
    return suspect
