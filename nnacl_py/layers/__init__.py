"""The layers. Each works bare, bound to the caller's arrays, and in a model."""

from ._activation import (
    Activation,
    Dropout,
    ElementwiseActivationLayer,
    ElementwiseActivationType,
    PReLU,
    Softmax,
)
from ._arithmetic import Add, Divide, Multiply, Subtract
from ._attention import MultiHeadAttention
from ._base import TrainableFunction
from ._composed import Layer
from ._conv1d import Conv1D
from ._convolution import Conv2D, Conv2DTranspose, Dense, DepthwiseConv2D
from ._embedding import Embedding
from ._normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from ._pooling import (
    AvgPool1D,
    AvgPool2D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    MaxPool1D,
    MaxPool2D,
    Mean,
)
from ._recurrent import GRU, LSTM
from ._shaping import Concatenate, Flatten, Pad, Reshape, UpSampling2D

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Add",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Dense",
    "DepthwiseConv2D",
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
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "Mean",
    "MultiHeadAttention",
    "Multiply",
    "PReLU",
    "Pad",
    "RMSNorm",
    "Reshape",
    "Softmax",
    "Subtract",
    "TrainableFunction",
    "UpSampling2D",
]
