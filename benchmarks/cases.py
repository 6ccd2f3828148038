"""What is measured. Both sides make the same inputs from these descriptions."""

from typing import Any, NamedTuple

import numpy as np

CLASSES = 10


class Step(NamedTuple):
    network: str
    batch: int
    shape: tuple[int, int, int]

    def __str__(self) -> str:
        return f"{self.network}, {self.batch}×{'×'.join(map(str, self.shape))}"

    def inputs(self) -> tuple[Any, Any]:
        rng = np.random.default_rng(0)
        return rng.random((self.batch, *self.shape), np.float32), rng.integers(
            CLASSES, size=self.batch
        )


class Conv(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        kind = "" if self.groups == 1 else f" in {self.groups} groups"
        channels = (
            f"{self.channels} depthwise"
            if 1 < self.groups == self.channels
            else f"{self.channels}→{self.filters}{kind}"
        )
        window = f"{self.kernel}×{self.kernel}/{self.stride}"
        return f"{self.batch}×{self.height}×{self.width}, {channels}, {window}"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (
            self.batch,
            -(-self.height // self.stride),
            -(-self.width // self.stride),
            self.filters,
        )

    @property
    def flops(self) -> int:
        return 2 * int(np.prod(self.output_shape)) * self.kernel**2 * self.channels // self.groups

    def inputs(self) -> list[Any]:
        """x, w and dy."""
        rng = np.random.default_rng(0)
        x_shape = (self.batch, self.height, self.width, self.channels)
        w_shape = (self.kernel, self.kernel, self.channels // self.groups, self.filters)
        return [
            rng.standard_normal(shape, np.float32)
            for shape in (x_shape, w_shape, self.output_shape)
        ]


class Pass(NamedTuple):
    conv: Conv
    name: str


class Gradient(NamedTuple):
    name: str
    size: int

    def inputs(self) -> Any:
        """dy and x."""
        return np.random.default_rng(0).standard_normal((2, self.size), np.float32) * np.float32(3)


STEPS = [
    Step("mlp", 32, (28, 28, 1)),
    Step("cnn", 64, (28, 28, 1)),
    Step("resnet20", 64, (32, 32, 3)),
    Step("mobilenet_v2", 16, (96, 96, 3)),
]

CONVS = [
    Conv(64, 28, 28, 1, 32, 3),
    Conv(8, 224, 224, 3, 64, 7, 2),
    Conv(32, 32, 32, 16, 16, 3),
    Conv(64, 14, 14, 32, 64, 3),
    Conv(16, 56, 56, 64, 64, 3),
    Conv(16, 14, 14, 256, 256, 3),
    Conv(16, 56, 56, 64, 128, 3, 2),
    Conv(16, 28, 28, 128, 512, 1),
    Conv(16, 56, 56, 96, 96, 3, 1, 96),
    Conv(16, 28, 28, 144, 144, 5, 2, 144),
]
PASSES = ("forward", "dx", "dW")

GRADIENTS = (
    "relu",
    "relu6",
    "leaky_relu",
    "sigmoid",
    "tanh",
    "hswish",
    "hsigmoid",
    "elu",
    "gelu",
    "silu",
    "softplus",
)
GRADIENT_SIZES = (1024, 65536, 1048576)

# Unlike the ones above, to show that the speed is general.
OTHER_STEPS = [
    Step("lenet_tanh", 64, (32, 32, 1)),
    Step("odd_channels", 32, (40, 56, 3)),
    Step("wide_depthwise_hswish", 16, (64, 48, 3)),
    Step("grouped", 32, (32, 32, 3)),
    Step("resnet20", 1, (32, 32, 3)),
    Step("resnet18", 8, (224, 224, 3)),
]

OTHER_CONVS = [
    Conv(64, 28, 28, 1, 6, 5),
    Conv(64, 14, 14, 6, 16, 5),
    Conv(32, 20, 28, 20, 50, 5),
    Conv(8, 30, 46, 50, 72, 3),
    Conv(16, 28, 28, 72, 20, 1),
    Conv(16, 28, 20, 72, 72, 5, 1, 72),
    Conv(8, 28, 28, 96, 96, 7, 1, 96),
    Conv(16, 28, 28, 128, 128, 3, 1, 4),
    Conv(8, 28, 28, 128, 128, 3, 1, 32),
    Conv(1, 56, 56, 64, 64, 3),
    Conv(1, 7, 7, 512, 512, 3),
    Conv(1, 45, 80, 24, 40, 3, 2),
]


class Stage(NamedTuple):
    """A convolution, then optionally batch norm, then an activation, then optionally a pool."""

    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1
    pool: str = ""


class Chain(NamedTuple):
    activation: str
    batch_norm: bool
    stages: list[Stage]
    hidden: list[int]  # dense layers after Flatten; none means global average pooling


CHAINS = {
    "mlp": Chain("relu", False, [], [256, 128]),
    "cnn": Chain("relu", False, [Stage(32, 3, pool="max"), Stage(64, 3, pool="max")], [128]),
    "lenet_tanh": Chain(
        "tanh", False, [Stage(6, 5, pool="average"), Stage(16, 5, pool="average")], [120, 84]
    ),
    "odd_channels": Chain(
        "relu", True, [Stage(20, 5, pool="max"), Stage(50, 3, pool="max"), Stage(72, 3, 2)], [100]
    ),
    "wide_depthwise_hswish": Chain(
        "hswish",
        True,
        [
            Stage(24, 3, 2),
            Stage(72, 1),
            Stage(72, 5, 1, 72),
            Stage(40, 1),
            Stage(120, 1),
            Stage(120, 7, 2, 120),
            Stage(80, 1),
        ],
        [],
    ),
    "grouped": Chain(
        "relu",
        True,
        [
            Stage(32, 3),
            Stage(64, 3, 2, 2),
            Stage(128, 1),
            Stage(128, 3, 1, 16),
            Stage(256, 3, 2, 8),
        ],
        [],
    ),
}
