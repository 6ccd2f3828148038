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
from ._convolution import Conv2D, Conv2DTranspose, Dense, DepthwiseConv2D
from ._embedding import Embedding
from ._normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from ._pooling import AvgPool2D, GlobalAvgPool2D, MaxPool2D, Mean
from ._shaping import Concatenate, Flatten, Pad, Reshape

__all__ = [
    "Activation",
    "Add",
    "AvgPool2D",
    "BatchNorm",
    "Concatenate",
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
    "GlobalAvgPool2D",
    "GroupNorm",
    "Layer",
    "LayerNorm",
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
]
