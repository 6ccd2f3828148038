"""Losses: ``value, dy = loss(prediction, target)``. The built-in ones never broadcast."""

from ._training.graph_loss import GraphLoss
from ._training.losses import (
    BinaryCrossEntropy,
    Huber,
    MeanAbsoluteError,
    MeanSquaredError,
    SoftmaxCrossEntropy,
)

__all__ = [
    "BinaryCrossEntropy",
    "GraphLoss",
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SoftmaxCrossEntropy",
]
