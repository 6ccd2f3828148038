"""What ``train`` needs, whatever the model and the data."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._model.model import Model
from .._predicting.pipeline import Pipeline
from .._training.progress import say as say
from .._training.trainer import Trainer

# Flags that a model's metadata keeps, so that --resume needs none of them again.
REMEMBERED = ("batch_size", "patience", "augment", "text_column", "label_column", "max_length")


class Job(NamedTuple):
    trainer: Trainer
    train: tuple[Any, Any]
    test: tuple[Any, Any] | None
    validation: tuple[Any, Any] | None  # to choose an epoch on
    notes: list[str]  # what was decided, for the user to check


def settings_of(args: Namespace, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, over those that were saved."""
    return {key: value for key in REMEMBERED if (value := vars(args).get(key) or saved.get(key))}


def pipeline_of(model: Model, args: Namespace, usual_task: str | None = None) -> Pipeline:
    """The model at work, with the facts that flags give in place of its own."""
    given = {name: vars(args).get(name) for name in ("task", "normalize", "white", "size")}
    return Pipeline(
        model, args.model, usual_task, vars(args).get("precision") or "float32", **given
    )
