"""Losses: ``value, dy = loss(prediction, target)``. The built-in ones never broadcast."""

from ._training.graph_loss import GraphLoss
from ._training.losses import (
    BinaryCrossEntropy,
    Huber,
    MeanAbsoluteError,
    MeanSquaredError,
    SoftmaxCrossEntropy,
)
from ._training.preference import Preference

__all__ = [
    "BinaryCrossEntropy",
    "GraphLoss",
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Preference",
    "SoftmaxCrossEntropy",
]
