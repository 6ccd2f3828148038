"""Neural-network training on ordinary CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from ._base import accelerate_backends as _accelerate_backends
from ._base import runtime as _runtime
from ._base.runtime import get_num_threads, isa, set_num_threads
from ._base.version import __version__

if TYPE_CHECKING:
    from . import (
        data,
        distributed,
        functional,
        gguf,
        layers,
        lora,
        losses,
        models,
        onnx,
        ops,
        optimizers,
        primitives,
        schedules,
    )
    from ._generation.generating import generate
    from ._graph.tensor import Input, Tensor
    from ._model.model import Model, Sequential
    from ._model.restoring import load_model
    from ._pretrained.loading import from_pretrained
    from ._tasks.predictor import Predictor
    from ._text.pairs import preference_pairs
    from ._torch.loading import from_torch, torch_report
    from ._training.fitting import DivergenceError
    from ._training.trainer import Trainer
    from .layers import (
        GRU,
        LSTM,
        Activation,
        Add,
        AvgPool1D,
        AvgPool2D,
        BatchNorm,
        Concatenate,
        Conv1D,
        Conv2D,
        Conv2DTranspose,
        Dense,
        DepthwiseConv2D,
        Divide,
        Dropout,
        ElementwiseActivationLayer,
        ElementwiseActivationType,
        Embedding,
        Flatten,
        GlobalAvgPool1D,
        GlobalAvgPool2D,
        GlobalMaxPool1D,
        GlobalMaxPool2D,
        GroupNorm,
        Layer,
        LayerNorm,
        MaxPool1D,
        MaxPool2D,
        Mean,
        MultiHeadAttention,
        Multiply,
        Pad,
        PReLU,
        Reshape,
        RMSNorm,
        Softmax,
        Subtract,
        TrainableFunction,
        UpSampling2D,
    )
    from .losses import (
        BinaryCrossEntropy,
        GraphLoss,
        Huber,
        MeanAbsoluteError,
        MeanSquaredError,
        SoftmaxCrossEntropy,
    )
    from .optimizers import SGD, Adam, AdamW
    from .schedules import CosineDecay, StepDecay, Warmup

__all__ = [
    "GRU",
    "LSTM",
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "Add",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Concatenate",
    "Conv1D",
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
    "Embedding",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GraphLoss",
    "GroupNorm",
    "Huber",
    "Input",
    "Layer",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "Mean",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Model",
    "MultiHeadAttention",
    "Multiply",
    "PReLU",
    "Pad",
    "Predictor",
    "RMSNorm",
    "Reshape",
    "Sequential",
    "Softmax",
    "SoftmaxCrossEntropy",
    "StepDecay",
    "Subtract",
    "Tensor",
    "TrainableFunction",
    "Trainer",
    "UpSampling2D",
    "Warmup",
    "__version__",
    "data",
    "distributed",
    "from_pretrained",
    "from_torch",
    "functional",
    "generate",
    "get_num_threads",
    "gguf",
    "isa",
    "layers",
    "load_model",
    "lora",
    "losses",
    "models",
    "onnx",
    "ops",
    "optimizers",
    "preference_pairs",
    "primitives",
    "schedules",
    "set_num_threads",
    "torch_report",
]

# A name loads its module on first use, so a program pays only for what it needs.
_MODULES = (
    *("data", "distributed", "functional", "layers", "losses", "models", "onnx", "ops"),
    *("gguf", "lora", "optimizers", "primitives", "schedules"),
)
_HOMES = {
    # By way of the model's module, which gives tensors their operators.
    **dict.fromkeys(("Input", "Model", "Sequential", "Tensor"), "_model.model"),
    "load_model": "_model.restoring",
    "from_pretrained": "_pretrained.loading",
    **dict.fromkeys(("from_torch", "torch_report"), "_torch.loading"),
    "generate": "_generation.generating",
    "preference_pairs": "_text.pairs",
    "Predictor": "_tasks.predictor",
    "Trainer": "_training.trainer",
    "DivergenceError": "_training.fitting",
    **dict.fromkeys(("BinaryCrossEntropy", "GraphLoss", "Huber"), "losses"),
    **dict.fromkeys(("MeanAbsoluteError", "MeanSquaredError", "SoftmaxCrossEntropy"), "losses"),
    **dict.fromkeys(("SGD", "Adam", "AdamW"), "optimizers"),
    **dict.fromkeys(("CosineDecay", "StepDecay", "Warmup"), "schedules"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    module = importlib.import_module(f".{_HOMES.get(name, 'layers')}", __name__)
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_runtime.check_environment()
_runtime.register_with_threadpoolctl()
_accelerate_backends.register_with_accelerate()
