"""Marks a built-in network as a classifier, until a loss says otherwise."""

from .._model.meaning import record
from .._model.model import Model


def classifier(model: Model) -> Model:
    record(model, task="classify")
    return model
