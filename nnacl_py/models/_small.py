from collections.abc import Sequence

from .._model.model import Model, Sequential
from ..layers import Conv2D, Dense, Flatten, MaxPool2D
from ._classifier import classifier


def mlp(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes a perceptron with two hidden layers, of 256 and 128 units."""
    layers = [
        Flatten(),
        Dense(256, activation="relu"),
        Dense(128, activation="relu"),
        Dense(classes),
    ]
    return classifier(Sequential(layers, input_shape, seed=seed))


def cnn(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes two pooled 3x3 convolutions, of 32 and 64 filters, and a hidden layer of 128 units."""
    layers = [
        Conv2D(32, 3, padding=1, activation="relu"),
        MaxPool2D(2),
        Conv2D(64, 3, padding=1, activation="relu"),
        MaxPool2D(2),
        Flatten(),
        Dense(128, activation="relu"),
        Dense(classes),
    ]
    return classifier(Sequential(layers, input_shape, seed=seed))
