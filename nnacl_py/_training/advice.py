"""Warnings about training that can go on, though hardly as it was meant to."""

from .._base.checks import warn
from .._graph.tensor import Tensor
from .._model.network import Network
from ..functional._recording import FunctionCall
from ..layers import Activation, Dropout, Flatten, Reshape, Softmax
from ..layers._base import LayerCall
from ..layers._building import ResultOf
from .losses import BinaryCrossEntropy, SoftmaxCrossEntropy, kernel_of
from .schedules import CosineDecay, StepDecay, Warmup

SQUASHING = ("softmax", "log_softmax", "sigmoid", "hsigmoid")
MOST_STEPS_BACK = 100  # from an output, over what keeps the values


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


def _last_function(network: Network, output: Tensor) -> tuple[str | None, str]:
    """What is done last to an output's values, and how to be rid of that."""
    names = dict(zip(network.graph.nodes, network.node_names))
    for _ in range(MOST_STEPS_BACK):
        if (node := output._node) not in names:
            break
        op, layer = node.op, node.op.layer if isinstance(node.op, LayerCall) else None
        if isinstance(op, FunctionCall) and op.name not in ("reshape", "squeeze"):
            return op.name, f"the call of {op.name}()"
        if isinstance(layer, Softmax):
            return "log_softmax" if layer.log else "softmax", f"the layer {names[node]!r}"
        if not isinstance(op, (FunctionCall, ResultOf)) and not isinstance(
            layer, (Dropout, Flatten, Reshape)
        ):
            name = getattr(layer, "activation", None)
            part = "" if isinstance(layer, Activation) else f"activation={name!r} from "
            return name, f"{part}the layer {names[node]!r}"
        output = next(iter(node.inputs.values()), output)
    return None, ""


def check_logits(network: Network, output: Tensor, loss: object) -> None:
    """Warn if the model squashes what the loss will squash again."""
    if not isinstance(kernel_of(loss), (SoftmaxCrossEntropy, BinaryCrossEntropy)):
        return
    name, part = _last_function(network, output)
    # Logarithms of probabilities are logits.
    if name in SQUASHING and not (name == "log_softmax" and isinstance(loss, SoftmaxCrossEntropy)):
        warn(
            f"the model ends in a {name.removeprefix('log_')}, but {type(loss).__name__} takes "
            f"logits, so its loss and accuracy will mislead; remove {part}"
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
