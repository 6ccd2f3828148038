from collections.abc import Sequence

from .._graph.tensor import Input, Tensor
from .._model.model import Model
from ..layers import Add, BatchNorm, Conv2D, Dense, DepthwiseConv2D, Dropout, GlobalAvgPool2D
from ._classifier import classifier

# Expansion, width, blocks, and the first block's stride.
STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def conv_norm_relu6(x: Tensor, filters: int, kernel: int, stride: int, name: str) -> Tensor:
    conv = Conv2D(
        filters, kernel, stride=stride, padding=kernel // 2, use_bias=False, name=f"{name}.0"
    )
    return BatchNorm(activation="relu6", name=f"{name}.1")(conv(x))


def inverted_residual(x: Tensor, expansion: int, width: int, stride: int, block: str) -> Tensor:
    y, part = x, 0
    if expansion > 1:
        y, part = conv_norm_relu6(x, expansion * x.shape[-1], 1, 1, f"{block}.conv.0"), 1
    y = DepthwiseConv2D(3, stride=stride, padding=1, use_bias=False, name=f"{block}.conv.{part}.0")(
        y
    )
    y = BatchNorm(activation="relu6", name=f"{block}.conv.{part}.1")(y)
    y = Conv2D(width, 1, use_bias=False, name=f"{block}.conv.{part + 1}")(y)
    y = BatchNorm(name=f"{block}.conv.{part + 2}")(y)
    return Add(name=f"{block}.add")([x, y]) if y.shape == x.shape else y


def mobilenet_v2(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes MobileNetV2 at width 1. Its features are the tensor ``"avgpool"``."""
    input = Input(input_shape)
    x, number = conv_norm_relu6(input, 32, 3, 2, "features.0"), 1
    for expansion, width, blocks, stride in STAGES:
        for index in range(blocks):
            x = inverted_residual(
                x, expansion, width, stride if index == 0 else 1, f"features.{number}"
            )
            number += 1
    x = GlobalAvgPool2D(name="avgpool")(conv_norm_relu6(x, 1280, 1, 1, f"features.{number}"))
    return classifier(
        Model(
            input,
            Dense(classes, name="classifier.1")(Dropout(0.2, name="classifier.0")(x)),
            seed=seed,
        )
    )
