"""How a model's row of outputs becomes an answer, and what the answer's columns are called."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._compiler.logits import ending_of
from .._model.model import Model
from .._provenance.meaning import meaning_of, provenance_of, stated_facts
from .options import Options

GIVING_PROBABILITIES = ("softmax", "sigmoid", "hsigmoid")


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


class Answers(NamedTuple):
    names: list[str]  # of the columns
    function: Callable[[Array], Array] = np.asarray
    skips_ending: bool = False  # whether it takes the logits before the model's softmax or sigmoid

    def of(self, outputs: Array) -> Array:
        answers = self.function(outputs.reshape(len(outputs), -1))
        if answers.shape[1] < len(self.names):  # one output, for the second of two classes
            answers = np.hstack([1 - answers, answers])
        return answers.astype(np.float32, copy=False)


def output_count(model: Model, source: str) -> int:
    if not isinstance(shape := model.output_shape, tuple) or len(shape) > 1 or None in shape:
        advice = "use generate" if meaning_of(model).task == "generate" else "train one from it"
        raise ValueError(f"{source} is not a classifier, but gives rows of shape {shape}; {advice}")
    return (*shape, 1)[0]


def output_names(model: Model, source: str) -> list[str]:
    """One output is a column for the one class that it names, or else two, for no and yes."""
    names, outputs = list(meaning_of(model).classes or ()), output_count(model, source)
    count = 2 if outputs == 1 and len(names) != 1 else outputs
    if len(names) > count:
        raise ValueError(
            f"{source} names {len(names)} classes but has {outputs} outputs; "
            "load it, mend its metadata['classes'] and save it again"
        )
    return names + [str(number) for number in range(len(names), count)]


def is_presented_as_classifier(model: Model) -> bool:
    """Users present a classifier by stating its classes or its pixels, or by how they end it."""
    is_stated = (
        "normalize" in stated_facts(model.metadata) and not provenance_of(model).meaning.normalize
    )
    return bool(meaning_of(model).classes or is_stated or ending_of(model.output))


def probabilities(model: Model, options: Options, function: Callable[[Array], Array]) -> Answers:
    """``function`` makes them of logits."""
    names, ending = output_names(model, options.model), ending_of(model.output)
    if ending is None:
        return Answers(names, function)
    # The loss that gave the task saw those logits, whichever function follows them in the model.
    skips_ending = bool(options.task or meaning_of(model).task)
    if ending.is_cut and "softmax" in ending.function and function is sigmoid:
        skips_ending = False  # a part of a softmax has no logit of its own
    if ending.function in GIVING_PROBABILITIES and not skips_ending:
        return Answers(names)
    return Answers(names, function, skips_ending)
