"""Neural-network training on ordinary CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _runtime, layers, ops
from ._files.restore import load_model
from ._graph import Input, Tensor
from ._model import Model, Sequential
from ._runtime import get_num_threads, isa, set_num_threads
from ._version import __version__
from .layers import (
    Activation,
    Add,
    AvgPool2D,
    BatchNorm,
    Concatenate,
    Conv2D,
    Conv2DTranspose,
    Dense,
    DepthwiseConv2D,
    Divide,
    Dropout,
    ElementwiseActivationLayer,
    ElementwiseActivationType,
    Flatten,
    GlobalAvgPool2D,
    GroupNorm,
    LayerNorm,
    MaxPool2D,
    Mean,
    Multiply,
    Pad,
    PReLU,
    Reshape,
    Softmax,
    Subtract,
    TrainableFunction,
)

if TYPE_CHECKING:
    from . import data, distributed, losses, models, onnx, optimizers, primitives, schedules
    from ._fitting import DivergenceError
    from ._trainer import Trainer
    from .losses import BinaryCrossEntropy, Huber, MeanSquaredError, SoftmaxCrossEntropy
    from .optimizers import SGD, Adam, AdamW
    from .schedules import CosineDecay, StepDecay, Warmup

__all__ = [
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "Add",
    "AvgPool2D",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Concatenate",
    "Conv2D",
    "Conv2DTranspose",
    "CosineDecay",
    "Dense",
    "DepthwiseConv2D",
    "DivergenceError",
    "Divide",
    "Dropout",
    "ElementwiseActivationLayer",
    "ElementwiseActivationType",
    "Flatten",
    "GlobalAvgPool2D",
    "GroupNorm",
    "Huber",
    "Input",
    "LayerNorm",
    "MaxPool2D",
    "Mean",
    "MeanSquaredError",
    "Model",
    "Multiply",
    "PReLU",
    "Pad",
    "Reshape",
    "Sequential",
    "Softmax",
    "SoftmaxCrossEntropy",
    "StepDecay",
    "Subtract",
    "Tensor",
    "TrainableFunction",
    "Trainer",
    "Warmup",
    "__version__",
    "data",
    "distributed",
    "get_num_threads",
    "isa",
    "layers",
    "load_model",
    "losses",
    "models",
    "onnx",
    "ops",
    "optimizers",
    "primitives",
    "schedules",
    "set_num_threads",
]

# These load on first use, which keeps the import quick.
_MODULES = (
    "data",
    "distributed",
    "losses",
    "models",
    "onnx",
    "optimizers",
    "primitives",
    "schedules",
)
_HOMES = {
    "Trainer": "_trainer",
    "DivergenceError": "_fitting",
    **dict.fromkeys(
        ("BinaryCrossEntropy", "Huber", "MeanSquaredError", "SoftmaxCrossEntropy"), "losses"
    ),
    **dict.fromkeys(("SGD", "Adam", "AdamW"), "optimizers"),
    **dict.fromkeys(("CosineDecay", "StepDecay", "Warmup"), "schedules"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES and name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_runtime.check_environment()
_runtime.register_with_threadpoolctl()
