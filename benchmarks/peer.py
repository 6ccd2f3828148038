"""PyTorch's side, at its best. Each function gives the work to time, and results to compare."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .cases import CLASSES, PASSES, Gradient, Pass, Step
from .torch_networks import network

Prepared = tuple[Callable[[], Any], dict[str, Any]]
aten = torch.ops.aten
set_num_threads = torch.set_num_threads


def channels_last(images: Any) -> Any:
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def step(case: Step, weights: None) -> Prepared:
    model = network(case.network, case.shape, CLASSES).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images, labels = case.inputs()
    x, y = channels_last(images), torch.from_numpy(labels)

    def run() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    results: dict[str, Any] = {
        "weights": {key: value.numpy().copy() for key, value in model.state_dict().items()}
    }
    with torch.no_grad():
        results["logits"] = model.eval()(x).numpy()
    model.train()
    if case.network != "mobilenet_v2":  # its dropout draws other masks than ours
        results["losses"] = [run(), run()]
    return run, results


def convolution(case: Pass, weights: None) -> Prepared:
    conv, (images, filters, gradient) = case.conv, case.conv.inputs()
    x, dy = channels_last(images), channels_last(gradient)
    w = torch.from_numpy(filters).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    stride, padding, index = [conv.stride] * 2, [conv.kernel // 2] * 2, PASSES.index(case.name) - 1
    wanted = [index == 0, index == 1, False]

    def run() -> Any:
        if case.name == "forward":
            return torch.conv2d(x, w, None, stride, padding, 1, conv.groups)
        return aten.convolution_backward.default(
            dy, x, w, None, stride, padding, [1, 1], False, [0, 0], conv.groups, wanted
        )[index]

    return run, {
        "result": run().permute((2, 3, 1, 0) if case.name == "dW" else (0, 2, 3, 1)).numpy()
    }


def gradient(case: Gradient, weights: None) -> Prepared:
    dy, x = torch.from_numpy(case.inputs())
    out = torch.empty_like(x)
    operator, *settings = {
        "relu": (aten.threshold_backward, 0),
        "relu6": (aten.hardtanh_backward, 0, 6),
        "leaky_relu": (aten.leaky_relu_backward, 0.1, False),
        "softplus": (aten.softplus_backward, 1, 20),
        "hswish": (aten.hardswish_backward,),
        "hsigmoid": (aten.hardsigmoid_backward,),
    }.get(case.name) or (getattr(aten, f"{case.name}_backward"),)
    arguments = (dy, 1, 1, 1, False, x) if case.name == "elu" else (dy, x, *settings)
    # hardswish's out= variant only adds a copy.
    function, keywords = (
        (operator.default, {})
        if case.name == "hswish"
        else (operator.grad_input, {"grad_input": out})
    )
    return lambda: function(*arguments, **keywords), {
        "result": function(*arguments, **keywords).numpy()
    }
