from collections.abc import Sequence

from .. import functional as F
from .._base import checks
from .._graph.tensor import Input, Tensor
from .._model.model import Model
from ..layers import Concatenate, Conv2D, MaxPool2D
from ._resnet import conv_norm


def two_convolutions(x: Tensor, width: int, block: str) -> Tensor:
    x = conv_norm(x, width, 3, 1, f"{block}.conv1 {block}.bn1")
    return conv_norm(x, width, 3, 1, f"{block}.conv2 {block}.bn2")


def unet(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    widths: Sequence[int] = (16, 32, 64, 128),
    seed: int = 0,
) -> Model:
    """Makes a U-Net, which gives logits for each pixel. The height and the width may be None.

    It has a level for each of ``widths``, of two 3x3 convolutions with batch norm, and halves the
    image between levels. On the way up it resizes bilinearly, so the sizes may be odd.
    """
    if not checks.is_sequence(widths) or len(widths) == 0:
        raise ValueError(f"widths must list the channels of each level, not be {widths!r}")
    widths = [checks.integer("widths", width) for width in widths]
    images = Input(input_shape)
    levels = [two_convolutions(images, widths[0], "down0")]
    for level, width in enumerate(widths[1:], 1):
        smaller = MaxPool2D(2, name=f"down{level}.pool")(levels[-1])
        levels.append(two_convolutions(smaller, width, f"down{level}"))
    x = levels.pop()
    for level, skip in reversed(list(enumerate(levels))):
        x = F.resize(x, (F.size(skip, 1), F.size(skip, 2)), interpolation="bilinear")
        joined = Concatenate(name=f"up{level}.join")([skip, x])
        x = two_convolutions(joined, widths[level], f"up{level}")
    return Model(images, Conv2D(checks.integer("classes", classes), 1, name="head")(x), seed=seed)
