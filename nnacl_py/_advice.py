"""Warnings about training that can go on, though hardly as it was meant to."""

from ._checks import warn
from ._model import Model
from .layers import Activation, Dropout, Flatten, Reshape, Softmax
from .losses import BinaryCrossEntropy, SoftmaxCrossEntropy, _kernel_of
from .schedules import CosineDecay, StepDecay, Warmup


def warn_of_skipped_step() -> None:
    warn(
        "a step was skipped because its gradients overflow or are NaN; "
        "check the data for NaN and outliers, or try a lower learning rate or clipping"
    )


def check_logits(model: Model, loss: object) -> None:
    """Warn if the model squashes what the loss will squash again."""
    if not isinstance(_kernel_of(loss), (SoftmaxCrossEntropy, BinaryCrossEntropy)):
        return
    makers = {node.output: node for node in model._nodes}
    node = model._nodes[-1] if model._nodes else None
    while node is not None and isinstance(node.layer, (Dropout, Flatten, Reshape)):
        node = makers.get(node.inputs[0])
    if node is None:
        return
    activation = node.layer._activation_layer() or node.layer
    if isinstance(activation, Softmax):
        if activation.log and isinstance(loss, SoftmaxCrossEntropy):
            return  # logarithms of probabilities are logits
        name = "softmax"
    elif isinstance(activation, Activation) and activation.activation in ("sigmoid", "hsigmoid"):
        name = activation.activation
    else:
        return
    part = "the layer" if activation is node.layer else f"activation={name!r} from the layer"
    warn(
        f"the model ends in a {name}, but {type(loss).__name__} takes logits, so its loss and "
        f"accuracy will mislead; remove {part} {node.name!r}"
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
