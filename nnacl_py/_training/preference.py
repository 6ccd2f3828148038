"""Direct preference optimisation: the loss, and the log-probabilities of whole answers."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array, check_shape, float_array
from .._base.checks import Shape
from .._base.structure import Structure
from .._compiler.logits import ending_of, logits_of
from .._compiler.passes import before_gradients
from .._compiler.plan import Section
from .._core import fill
from .._graph.sizes import Size
from .._graph.tensor import INT, Tensor, Type
from .._model.model import Model, lock_of, network_of, ports_of, runner_of
from .._network.ports import Free
from .._operations.elementwise import ONE, add, scale
from .._operations.loss import CrossEntropy, PointwiseLoss
from .._operations.shaping import reshape
from .._operations.summing import broadcast_to, reduce
from .losses import Score, SoftmaxCrossEntropy
from .terms import Target, Term

UNCOUNTED = -100  # the label of a prompt's tokens, and of padding
TARGETS = Structure.of({"labels": None, "reference": None})
_LABELS = SoftmaxCrossEntropy(ignore_index=UNCOUNTED)


@dataclass(frozen=True)
class Preference:
    """Teaches a language model to prefer one answer to another (DPO).

    An answer's reward is ``beta`` times the log-probability that it has gained since training
    began. The loss is the mean of ``-log(sigmoid(chosen reward - rejected reward))``. The model
    runs without dropout, whose noise would drown that difference.

    Parameters
    ----------
    beta : a larger one keeps the model closer to where it began.
    references : the untrained model's log-probabilities, which ``preference_pairs`` fills in, so
        that a checkpoint has them.

    >>> trainer = Trainer(model, Preference(beta=0.1), Adam(1e-5))
    >>> trainer.fit(*preference_pairs(trainer, [(prompt_ids, chosen_ids, rejected_ids), ...]))
    """

    beta: float = 0.1
    references: Mapping[str, Sequence[float]] = field(
        default_factory=dict, kw_only=True, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        vars(self)["beta"] = checks.positive("beta", self.beta)
        vars(self)["references"] = {
            str(key): [checks.finite("a reference", value) for value in values]
            for key, values in dict(self.references).items()
        }


def _token_losses(output: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each token's loss, and the input that takes their labels."""
    labels = Tensor.of(Type(output.sizes[:-1], INT))
    logits = logits_of(output) if ending_of(output) else output
    op = CrossEntropy(1.0, 0.0, by_row=True, ignores=True)
    return op(prediction=logits, labels=labels), labels


def _record_token_losses(model: Model, free: Sequence[Size]) -> dict[str, Section]:
    inputs, (output,) = runner_of(model).operations(free, training=False)
    losses, labels = _token_losses(output)
    return {"": Section([*inputs, labels], before_gradients([losses]))}


class PreferenceTerm(Term):
    """Takes batches in which each chosen answer's row is followed by its rejected one's."""

    def __init__(self, model: Model, loss: Any, chosen: slice, structure: Structure) -> None:
        super().__init__(model, loss, chosen, structure)
        if ports_of(model).outputs.keys or self.tensors[0].ndim != 3:
            raise ValueError("Preference needs a language model, with logits at each position")

    def checked(self, y: Any, shapes: Sequence[Shape], rows: int, first_row: int) -> Target:
        if not (isinstance(y, Mapping) and y.keys() == set(TARGETS.keys or ()) and rows % 2 == 0):
            raise ValueError("Preference takes x and y as preference_pairs() gives them")
        check_shape("y['labels']", np.asarray(y["labels"]), shapes[0][:-1])
        labels = _LABELS.checked_target(y["labels"], shapes[0], first_row)
        check_shape("y['reference']", reference := float_array("y", y["reference"]), (rows,))
        return Target(None, (labels, reference), weight=rows // 2)

    def record(
        self, ys: Sequence[Tensor], target: Target, free: Iterator[Size], model: Model
    ) -> tuple[Tensor, Sequence[Tensor]]:
        (losses, labels), rows = _token_losses(ys[0]), ys[0].sizes[0]
        reference, pairs = Tensor.of(Type((rows,))), rows // 2
        lost = add(reshape(reduce(losses, [1]), (rows,)), reference)  # of log-probability
        margins = reduce(scale(reshape(lost, (pairs, 2)), [-self.loss.beta, self.loss.beta]), [1])
        logistic = PointwiseLoss(1 / pairs, "logistic", 0.0)
        value = logistic(prediction=margins, target=broadcast_to(ONE, margins.sizes))
        return value, [labels, reference]

    def log_probabilities(
        self, model: Model, xs: Sequence[Array], free: Free, labels: Array, limit: int | None
    ) -> Array:
        """Sums each row's, in plans where a large head joins the loss."""
        runner, sums = runner_of(model), []
        record = functools.partial(_record_token_losses, model)
        with lock_of(model):
            purpose = ("token losses", network_of(model).trainable_flags())
            for start, end in runner.parts(0, free[0], free[1:], limit):
                plan = runner.plan(purpose, (end - start, *free[1:]), record)
                fill(plan.inputs[""], [array[start:end] for array in (*xs, labels)])
                plan.run("")
                sums.append(-plan.outputs[""][0].sum(1, np.float64))
        return np.concatenate(sums)

    def scores(
        self, model: Model, xs: Sequence[Array], free: Free, target: Target, limit: int | None
    ) -> dict[str, Score]:
        """``accuracy`` needs no reference. It goes by token, or short answers would always win."""
        labels, reference = target.arrays
        own = self.log_probabilities(model, xs, free, labels, limit)
        by_token = own / np.maximum((labels >= 0).sum(1), 1)
        rewards = self.loss.beta * (own.astype(np.float32) - reference).astype(np.float64)
        margins = rewards[::2] - rewards[1::2]
        by_pair = {
            "loss": np.logaddexp(0, -margins),
            "accuracy": by_token[::2] > by_token[1::2],
            "reward_accuracy": margins > 0,
        }
        return {name: Score(float(part.sum()), len(part)) for name, part in by_pair.items()}
