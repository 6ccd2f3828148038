"""Our side, through the public interface. The functions mirror those of peer.py."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import nnacl_py as nn
from nnacl_py import ops

from .cases import CHAINS, CLASSES, Gradient, Pass, Step

Prepared = tuple[Callable[[], Any], dict[str, Any]]
set_num_threads = nn.set_num_threads


def network(name: str, shape: tuple[int, ...]) -> nn.Model:
    if name in nn.models.__all__:
        return getattr(nn.models, name)(shape, CLASSES)
    activation, batch_norm, stages, hidden = CHAINS[name]
    layers: list[nn.TrainableFunction] = []
    for filters, kernel, stride, groups, pool in stages:
        layers.append(
            nn.Conv2D(
                filters,
                kernel,
                stride=stride,
                padding=kernel // 2,
                groups=groups,
                use_bias=not batch_norm,
            )
        )
        layers += [nn.BatchNorm(activation=activation) if batch_norm else nn.Activation(activation)]
        if pool:
            layers.append(nn.MaxPool2D(2) if pool == "max" else nn.AvgPool2D(2))
    layers.append(nn.Flatten() if hidden else nn.GlobalAvgPool2D())
    layers += (nn.Dense(units, activation=activation) for units in hidden)
    return nn.Sequential([*layers, nn.Dense(CLASSES)], shape)


def step(case: Step, weights: dict[str, Any] | None) -> Prepared:
    model = network(case.network, case.shape)
    if weights is not None:
        values = (value for key, value in weights.items() if "num_batches" not in key)
        model.load_torch_weights(dict(zip(model.state_dict(), values, strict=True)))
    x, y = case.inputs()
    run = functools.partial(nn.Trainer(model).step, x, y)
    return run, {"logits": model.forward(x), "losses": [run(), run()]}


def convolution(case: Pass, weights: None) -> Prepared:
    conv, (x, w, dy) = case.conv, case.conv.inputs()
    calls: dict[str, Any] = {
        "forward": (ops.conv2d, (x, w)),
        "dx": (ops.conv2d_grad_input, (dy, w, x.shape)),
        "dW": (ops.conv2d_grad_weights, (dy, x, conv.kernel)),
    }
    function, arguments = calls[case.name]
    window = {"stride": conv.stride, "padding": conv.kernel // 2, "groups": conv.groups}
    out = function(*arguments, **window)
    return functools.partial(function, *arguments, **window, out=out), {"result": out}


def gradient(case: Gradient, weights: None) -> Prepared:
    dy, x = case.inputs()
    function, keywords = getattr(ops, f"{case.name}_grad"), {"out": np.empty_like(x)}
    arguments = (dy, x, 0.1) if case.name == "leaky_relu" else (dy, x)
    return lambda: function(*arguments, **keywords), {"result": function(*arguments, **keywords)}
