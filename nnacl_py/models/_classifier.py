"""Marks a built-in network as a classifier, until a loss says otherwise."""

from .._model.model import Model
from .._provenance.meaning import record


def classifier(model: Model) -> Model:
    record(model, task="classify")
    return model
