"""Batch norms whose work the convolutions around them take over, at sizes where they do."""

import numpy as np
import pytest

import nnacl_py as nn

from .conftest import isas_in_turn
from .layer_cases import randomized
from .support import assert_close, assert_same_arrays, run_bare

pytestmark = pytest.mark.usefixtures("isa")


def stack(shape, widths, kernel):
    layers = []
    for width in widths:
        layers.append(nn.Conv2D(width, kernel, padding="same", use_bias=False))
        layers.append(nn.BatchNorm(activation="relu"))
    return nn.Sequential([*layers, nn.Conv2D(widths[0], kernel, padding="same")], shape)


def results(model, x, dy):
    y = model.forward(x, training=True)
    dx = model.backward(dy, input_grad=True)
    return {"y": y, "x": dx} | {key: grad.copy() for key, grad in model.grads.items()}


def check_against_torch(model, shape, rng):
    from .torch_reference import Twin

    model = randomized(model, rng)
    for name, array in model.params.items():
        if name.startswith("batch_norm") and name.endswith("bias"):
            array[...] = np.where(np.arange(len(array)) % 4, 20, -20)  # far from the kink
    x = rng.standard_normal(shape, np.float32)
    dy = rng.standard_normal((len(x), *model.output_shape), np.float32)
    y, expected = Twin(model).gradients(x, dy)
    nn.set_num_threads(1)
    found = results(model, x, dy)
    floor = max(np.abs(array).max() for array in expected.values()) / 100
    for name, array in (expected | {"y": y}).items():
        assert_close(found[name], array, 2e-4, floor, name)
    nn.set_num_threads(5)
    assert_same_arrays(results(model, x, dy), found)


@pytest.mark.parametrize(
    ("shape", "widths", "kernel"),
    [((4, 17, 18, 16), (16, 24), 3), ((1, 5, 333, 17), (33, 16), 3), ((3, 19, 20, 20), (18,), 5)],
)
def test_winograd_with_norms_on_both_sides(shape, widths, kernel, rng):
    check_against_torch(stack(shape[1:], widths, kernel), shape, rng)


@pytest.mark.parametrize(
    ("shape", "kernel", "settings"),
    [
        ((3, 21, 19, 40), 3, {"padding": 1, "use_bias": False}),
        ((2, 37, 30, 27), 3, {"padding": 1, "stride": 2}),
        ((1, 3, 1200, 5), 3, {"padding": 1}),
        ((30, 3, 3, 70), 3, {"padding": 1, "use_bias": False}),
        ((2, 9, 40, 33), 3, {"padding": ((5, 0), (0, 4)), "stride": (3, 1)}),
        ((2, 40, 11, 24), 5, {"padding": 2}),
    ],
)
def test_depthwise_with_norms_on_both_sides(shape, kernel, settings, rng):
    layers = [
        nn.BatchNorm(activation="relu"),
        nn.DepthwiseConv2D(kernel, **settings),
        nn.BatchNorm(activation="relu"),
    ]
    check_against_torch(nn.Sequential(layers, shape[1:]), shape, rng)


@pytest.mark.parametrize("place", [0, 1, 777_777, -1])
@pytest.mark.parametrize("fused", [False, True])
@isas_in_turn
def test_an_outlier_anywhere_leaves_the_variance_right(place, fused):
    x = np.zeros((64, 224, 224, 2), np.float32)
    x.reshape(-1, 2)[place] = 1000.3
    convolution, norm = nn.Conv2D(2, 1, use_bias=False), nn.BatchNorm(momentum=1)
    model = nn.Sequential([convolution, norm][not fused :], x.shape[1:])
    if fused:
        convolution.params["weight"][0, 0] = np.eye(2)
    model.forward(x, training=True)
    assert_close(norm.state["running_var"], [1000.3**2 / (64 * 224 * 224)] * 2, 2e-4)


def test_an_outlier_in_a_group_norm():
    x = np.zeros((2, 700, 700, 2))
    x[1, 0, 0, 0] = 1000.3
    y, _ = run_bare(nn.GroupNorm(1), x)
    assert_close(y[1], (x[1] - x[1].mean()) / np.sqrt(x[1].var() + 1e-5), 1e-4)
