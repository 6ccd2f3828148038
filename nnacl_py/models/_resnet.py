from collections.abc import Callable, Sequence

from .._graph.tensor import Input, Tensor
from .._model.model import Model
from ..layers import Activation, Add, BatchNorm, Conv2D, Dense, GlobalAvgPool2D, MaxPool2D
from ._classifier import classifier

Branch = Callable[[Tensor, int, int, str], Tensor]


def conv_norm(
    x: Tensor, filters: int, kernel: int, stride: int, names: str, activation: str | None = "relu"
) -> Tensor:
    conv_name, norm_name = names.split()
    conv = Conv2D(
        filters, kernel, stride=stride, padding=kernel // 2, use_bias=False, name=conv_name
    )
    return BatchNorm(activation=activation, name=norm_name)(conv(x))


def basic(x: Tensor, width: int, stride: int, block: str) -> Tensor:
    x = conv_norm(x, width, 3, stride, f"{block}.conv1 {block}.bn1")
    return conv_norm(x, width, 3, 1, f"{block}.conv2 {block}.bn2", activation=None)


def bottleneck(x: Tensor, width: int, stride: int, block: str) -> Tensor:
    x = conv_norm(x, width, 1, 1, f"{block}.conv1 {block}.bn1")
    x = conv_norm(x, width, 3, stride, f"{block}.conv2 {block}.bn2")
    return conv_norm(x, 4 * width, 1, 1, f"{block}.conv3 {block}.bn3", activation=None)


def stages(x: Tensor, branch: Branch, depths: Sequence[int], classes: int) -> Tensor:
    first_width = x.shape[-1]
    for stage, depth in enumerate(depths):
        for index in range(depth):
            block, stride = f"layer{stage + 1}.{index}", 2 if stage > 0 and index == 0 else 1
            y = branch(x, first_width << stage, stride, block)
            if y.shape != x.shape:
                names = f"{block}.downsample.0 {block}.downsample.1"
                x = conv_norm(x, y.shape[-1], 1, stride, names, activation=None)
            x = Activation("relu", name=f"{block}.relu")(Add(name=f"{block}.add")([y, x]))
    return Dense(classes, name="fc")(GlobalAvgPool2D(name="avgpool")(x))


def imagenet_stem(x: Tensor) -> Tensor:
    return MaxPool2D(3, stride=2, padding=1, name="maxpool")(conv_norm(x, 64, 7, 2, "conv1 bn1"))


def resnet20(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes the ResNet for small images: widths 16, 32 and 64, with projection shortcuts."""
    x = Input(input_shape)
    return classifier(
        Model(x, stages(conv_norm(x, 16, 3, 1, "conv1 bn1"), basic, (3, 3, 3), classes), seed=seed)
    )


def resnet18(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes ResNet-18. Its features are the tensor ``"avgpool"``."""
    x = Input(input_shape)
    return classifier(Model(x, stages(imagenet_stem(x), basic, (2, 2, 2, 2), classes), seed=seed))


def resnet50(input_shape: Sequence[int], classes: int, *, seed: int = 0) -> Model:
    """Makes ResNet-50, with the stride on the 3x3 convolution. Its features are ``"avgpool"``."""
    x = Input(input_shape)
    return classifier(
        Model(x, stages(imagenet_stem(x), bottleneck, (3, 4, 6, 3), classes), seed=seed)
    )
