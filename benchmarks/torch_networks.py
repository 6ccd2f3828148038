"""The networks in PyTorch, written apart from ours. The tests compare against them too."""

import math
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from .cases import CHAINS

ACTIVATIONS = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh, "hswish": nn.Hardswish}


def conv(
    channels: int, filters: int, kernel: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> Any:
    return nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=bias)


class Residual(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.filters = 4 * width if bottleneck else width
        convs = (
            [conv(channels, width, 1), conv(width, width, 3, stride), conv(width, self.filters, 1)]
            if bottleneck
            else [conv(channels, width, 3, stride), conv(width, width, 3)]
        )
        self.pairs = [(layer, nn.BatchNorm2d(layer.out_channels)) for layer in convs]
        for number, (layer, norm) in enumerate(self.pairs, 1):
            self.add_module(f"conv{number}", layer)
            self.add_module(f"bn{number}", norm)
        self.downsample = nn.Sequential()
        if stride > 1 or channels != self.filters:
            self.downsample.extend(
                [conv(channels, self.filters, 1, stride), nn.BatchNorm2d(self.filters)]
            )

    def forward(self, x: Any) -> Any:
        y = x
        for layer, norm in self.pairs:
            y = norm(layer(y if y is x else y.relu_()))
        return y.add_(self.downsample(x)).relu_()


def resnet(channels: int, classes: int, depths: tuple[int, ...], bottleneck: bool = False) -> Any:
    large = len(depths) == 4
    first = 64 if large else 16
    parts = OrderedDict(conv1=conv(channels, first, 7, 2) if large else conv(channels, first, 3))
    parts.update(bn1=nn.BatchNorm2d(first), relu=nn.ReLU(inplace=True))
    if large:
        parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    channels = first
    for stage, depth in enumerate(depths):
        blocks = parts[f"layer{stage + 1}"] = nn.Sequential()
        for index in range(depth):
            blocks.append(
                Residual(channels, first * 2**stage, 2 if stage and not index else 1, bottleneck)
            )
            channels = blocks[-1].filters
    parts.update(
        avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, classes)
    )
    return nn.Sequential(parts)


def conv_norm_relu6(*sizes: int) -> Any:
    return nn.Sequential(conv(*sizes), nn.BatchNorm2d(sizes[1]), nn.ReLU6(inplace=True))  # type: ignore[arg-type]


class Inverted(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = channels * expansion
        self.skips = stride == 1 and channels == filters
        self.conv = nn.Sequential(
            *([conv_norm_relu6(channels, wide, 1)] if expansion > 1 else []),
            conv_norm_relu6(wide, wide, 3, stride, wide),
            conv(wide, filters, 1),
            nn.BatchNorm2d(filters),
        )

    def forward(self, x: Any) -> Any:
        return self.conv(x).add_(x) if self.skips else self.conv(x)


def mobilenet_v2(channels: int, classes: int) -> Any:
    widths = [32, 16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    blocks = [
        Inverted(widths[i - 1], widths[i], 2 if i in (2, 4, 7, 14) else 1, 6 if i > 1 else 1)
        for i in range(1, 18)
    ]
    return nn.Sequential(
        OrderedDict(
            features=nn.Sequential(
                conv_norm_relu6(channels, 32, 3, 2), *blocks, conv_norm_relu6(320, 1280, 1)
            ),
            avgpool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            classifier=nn.Sequential(nn.Dropout(0.2), nn.Linear(1280, classes)),
        )
    )


def chain(name: str, shape: tuple[int, ...], classes: int) -> Any:
    activation, batch_norm, stages, hidden = CHAINS[name]
    layers, channels = nn.Sequential(), shape[2]
    for stage in stages:
        layers.append(
            conv(channels, stage.filters, stage.kernel, stage.stride, stage.groups, not batch_norm)
        )
        channels = stage.filters
        if batch_norm:
            layers.append(nn.BatchNorm2d(channels))
        layers.append(ACTIVATIONS[activation]())
        if stage.pool:
            layers.append(nn.MaxPool2d(2) if stage.pool == "max" else nn.AvgPool2d(2))
    layers.extend([nn.Flatten()] if hidden else [nn.AdaptiveAvgPool2d(1), nn.Flatten()])
    features = math.prod(layers.eval()(torch.zeros(1, shape[2], *shape[:2])).shape)
    for units in hidden:
        layers.extend([nn.Linear(features, units), ACTIVATIONS[activation]()])
        features = units
    return layers.append(nn.Linear(features, classes)).train()


def network(name: str, shape: tuple[int, ...], classes: int) -> Any:
    """``shape`` is HWC; the network takes NCHW."""
    torch.manual_seed(0)
    if name in CHAINS:
        return chain(name, shape, classes)
    if name == "mobilenet_v2":
        return mobilenet_v2(shape[2], classes)
    depths = {"resnet20": (3, 3, 3), "resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}[name]
    return resnet(shape[2], classes, depths, bottleneck=name == "resnet50")
