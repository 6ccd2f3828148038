"""How a model's outputs become answers, and what their columns are called."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._compiler.logits import ending_of
from .._model.model import Model
from .._provenance.meaning import meaning_of, provenance_of, stated_facts


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def _sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def _unchanged(outputs: Array) -> Array:
    return outputs


# For each task that gives a row of numbers: what turns its outputs into answers.
FUNCTIONS = {"classify": _softmax, "multilabel": _sigmoid, "regress": _unchanged}
GIVING_PROBABILITIES = ("softmax", "sigmoid", "hsigmoid")


class Answers(NamedTuple):
    task: str
    names: list[str]  # of the columns
    function: Callable[[Array], Array]
    skips_ending: bool  # whether it takes the logits before the model's own softmax or sigmoid

    @property
    def header(self) -> list[str]:
        """Of a table whose rows :meth:`cells` gives."""
        return self.names if self.task == "regress" else ["label", "probability"]

    def cells(self, answer: Array) -> tuple[list[str], list[str]]:
        """One answer in a table: the cells of text, and those of numbers."""
        if self.task == "regress":
            return [], [str(value) for value in answer]
        return [self.names[answer.argmax()]], [f"{answer.max():.4f}"]

    def of(self, outputs: Array) -> Array:
        answers = self.function(outputs.reshape(len(outputs), -1))
        if answers.shape[1] < len(self.names):  # one output, for the second of two classes
            answers = np.hstack([1 - answers, answers])
        return answers.astype(np.float32, copy=False)


def _output_count(model: Model, source: str) -> int:
    if not isinstance(shape := model.output_shape, tuple) or len(shape) > 1 or None in shape:
        advice = "use generate" if meaning_of(model).task == "generate" else "train one from it"
        raise ValueError(f"{source} is not a classifier, but gives rows of shape {shape}; {advice}")
    return (*shape, 1)[0]


def _names(model: Model, source: str, task: str, outputs: int) -> list[str]:
    """One output is a column for the one class that it names, or else two, for no and yes."""
    names = list(meaning_of(model).classes or ())
    if (task, outputs) == ("regress", 1):
        return names if len(names) == 1 else ["value"]
    count = 2 if outputs == 1 and len(names) != 1 else outputs
    if len(names) > count:
        raise ValueError(
            f"{source} names {len(names)} classes but has {outputs} outputs; "
            "load it, mend its metadata['classes'] and save it again"
        )
    return names + [str(number) for number in range(len(names), count)]


def _implied_task(model: Model, ending: str | None) -> str | None:
    """Users present a classifier by stating its classes or its pixels, or by how they end it."""
    is_stated = (
        "normalize" in stated_facts(model.metadata) and not provenance_of(model).meaning.normalize
    )
    return "classify" if meaning_of(model).classes or is_stated or ending else None


def answers_of(model: Model, source: str, task: str | None, usual: str | None = None) -> Answers:
    """``task`` overrules the model's own, and ``usual`` serves where it has none."""
    outputs = _output_count(model, source)
    ending = found.function if (found := ending_of(model.output)) else None
    is_known = bool(task := task or meaning_of(model).task)
    task = task or usual or _implied_task(model, ending)
    if task is None:
        raise ValueError(
            f"{source} does not say what its outputs mean; give --task {', '.join(FUNCTIONS)} "
            "(in Python, task=), or set metadata['task'] before saving it"
        )
    if not isinstance(task, str) or task not in FUNCTIONS:
        raise ValueError(f"task must be one of {', '.join(FUNCTIONS)}, not {task!r:.60}")
    function = FUNCTIONS["multilabel" if (task, outputs) == ("classify", 1) else task]
    # The loss that gave the task saw those logits, whichever function follows them in the model.
    skips_ending = is_known and task != "regress" and found is not None
    if found and found.is_cut and "softmax" in found.function and function is _sigmoid:
        skips_ending = False  # a part of a softmax has no logit of its own
    if ending in GIVING_PROBABILITIES and not skips_ending:
        function = _unchanged
    return Answers(task, _names(model, source, task, outputs), function, skips_ending)
