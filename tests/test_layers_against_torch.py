import copy

import numpy as np
import pytest

import nnacl_py as nn

from .conftest import isas_in_turn, slow_on_other_isas
from .layer_cases import case_model, each_case, randomized
from .support import assert_close, compiled_calls
from .torch_reference import Twin, tensor

pytestmark = pytest.mark.usefixtures("isa")


def check_against_twin(model, x, rng):
    twin = Twin(model)
    assert_close(model.forward(x), twin(tensor(x), training=False).detach())
    dy = rng.standard_normal((len(x), *model.output_shape), np.float32)
    y, gradients = twin.gradients(x, dy)
    assert_close(model.forward(x, training=True), y)
    found = {"x": model.backward(dy, input_grad=True), **model.grads}
    for name, expected in gradients.items():
        assert_close(found[name], expected, name=name)
    for name, array in model.state_dict().items():
        assert_close(array, twin.arrays[name].detach(), name=name)


@each_case
@pytest.mark.parametrize("frozen", [False, True])
@isas_in_turn
def test_outputs_and_gradients(case, frozen, rng):
    model, x = case_model(case, rng)
    for layer in model.layers:
        layer.trainable = not frozen
    check_against_twin(model, x, rng)


CHANNELWISE = {
    "batch norm": lambda: nn.BatchNorm(activation="relu6"),
    "group norm": lambda: nn.GroupNorm(1),
    "layer norm": lambda: nn.LayerNorm(eps=0.1),
    "prelu": nn.PReLU,
    "softmax": nn.Softmax,
    "max pool": lambda: nn.MaxPool2D(2, stride=1),
    "average pool": lambda: nn.AvgPool2D(2, padding=1),
    "global pool": nn.GlobalAvgPool2D,
}


@pytest.mark.parametrize("name", CHANNELWISE)
@slow_on_other_isas
def test_every_channel_tail_and_large_inputs(name, rng):
    for shape in [
        *((3, 5, 5, channels) for channels in range(2, 35)),
        (5, 40, 41, 6),
        (3, 7, 7, 2100),
    ]:
        model = randomized(nn.Sequential([CHANNELWISE[name]()], shape[1:]), rng)
        check_against_twin(model, rng.standard_normal(shape, np.float32), rng)


READERS = {
    "depthwise": lambda: nn.DepthwiseConv2D(3, padding=1),
    "strided depthwise": lambda: nn.DepthwiseConv2D((3, 5), stride=2, padding="same"),
    "pointwise": lambda: nn.Conv2D(20, 1, activation="tanh"),
    "padded pointwise in groups": lambda: nn.Conv2D(8, 1, stride=2, padding=1, groups=2),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("shape", [(2, 5, 4, 6), (3, 31, 30, 70), (2, 1, 900, 50)], ids=str)
@pytest.mark.usefixtures("fused_at_any_size")
def test_a_norm_that_its_reader_applies(reader, shape, rng):
    model = randomized(
        nn.Sequential([nn.BatchNorm(activation="relu"), READERS[reader]()], shape[1:]), rng
    )
    with compiled_calls() as calls:
        check_against_twin(model, rng.standard_normal(shape, np.float32), rng)
    assert "normalize" not in {call.action for call in calls}


def clear_of_kinks(model, shape, rng, margin=1e-6):
    """An input for which rounding cannot flip a ReLU, or a pool's winner."""
    while True:
        x, twin = rng.standard_normal(shape, np.float32), Twin(model)
        twin(tensor(x), training=True)
        if twin.nearest_kink > margin:
            return x


def depthwise(kernel, **window):
    return lambda: nn.DepthwiseConv2D(kernel, use_bias=False, **window)


JOINT = {
    "depthwise": depthwise(3, padding=1),
    "strided depthwise": depthwise(3, stride=2, padding=1),
    "wide depthwise": depthwise(5, padding="same"),
    "tall depthwise": depthwise((7, 3), padding="same"),
    "unevenly strided depthwise": depthwise((3, 8), stride=(3, 2), padding=((0, 3), (9, 1))),
    "depthwise that leaves the last pixels out": depthwise(3, stride=3, padding=((2, 0), (0, 0))),
    "narrowing pointwise": lambda: nn.Conv2D(5, 1, use_bias=False),
    "widening pointwise": lambda: nn.Conv2D(200, 1, use_bias=False),
}


@pytest.mark.parametrize("layer", JOINT)
@pytest.mark.parametrize("shape", [(2, 5, 4, 6), (3, 31, 29, 70), (2, 1, 900, 50)], ids=str)
@pytest.mark.usefixtures("fused_at_any_size")
@isas_in_turn
def test_a_convolution_that_does_the_work_of_the_norms_around_it(layer, shape, rng):
    layers = [nn.BatchNorm(activation="relu6"), JOINT[layer](), nn.BatchNorm(activation="relu")]
    model = randomized(nn.Sequential(layers, shape[1:]), rng)
    with compiled_calls() as calls:
        check_against_twin(model, clear_of_kinks(model, shape, rng), rng)
    joint = [call.arguments for call in calls if call.action == "conv_backward"]
    assert joint and all({"norm_saved", "norm_sums", "next_line"} <= set(names) for names in joint)


@pytest.mark.parametrize("activation", ["hswish", "silu", "gelu", "elu", "leaky_relu"])
@pytest.mark.parametrize("norm", [nn.BatchNorm, lambda: nn.GroupNorm(3)], ids=["batch", "group"])
@pytest.mark.parametrize("shape", [(3, 41, 30, 21), (2, 3, 3, 1500)], ids=str)
@isas_in_turn
def test_a_norm_that_applies_its_activation(activation, norm, shape, rng):
    model = randomized(nn.Sequential([norm(), nn.Activation(activation)], shape[1:]), rng)
    with compiled_calls() as calls:
        check_against_twin(model, clear_of_kinks(model, shape, rng), rng)
    assert not {"activation", "activation_grad"} & {call.action for call in calls}


POOLED = {
    "first layer": ((3, 29, 31, 1), 32, 3, {"padding": 1}, 2),
    "strided": ((2, 23, 18, 5), 13, (5, 3), {"stride": 2, "padding": "same"}, 2),
    "dilated and deep": ((2, 12, 11, 70), 9, 3, {"dilation": 2}, (2, 1)),
    "wider than a block": ((1, 5, 831, 2), 40, 3, {"use_bias": False}, 2),
    "many filters": ((5, 5, 6, 3), 300, 2, {}, 2),
    "signal": ((2, 1, 901, 7), 20, (1, 5), {}, (1, 2)),
    "winograd": ((3, 27, 22, 20), 35, 3, {"padding": 1}, 2),
    "winograd, wider than a block": ((1, 7, 333, 24), 24, 3, {}, 2),
    "winograd with few tiles": ((2, 7, 6, 40), 150, 3, {"padding": 1}, (1, 2)),
    "winograd of five taps": ((2, 17, 18, 16), 24, 5, {}, 2),
}


@pytest.mark.parametrize("name", POOLED)
@pytest.mark.parametrize("activation", [None, "relu6"])
@pytest.mark.usefixtures("fused_at_any_size")
@isas_in_turn
def test_a_convolution_that_does_the_work_of_its_max_pool(name, activation, rng):
    shape, filters, kernel, window, size = POOLED[name]
    layers = [nn.Conv2D(filters, kernel, activation=activation, **window), nn.MaxPool2D(size)]
    model = randomized(nn.Sequential(layers, shape[1:]), rng)
    x = clear_of_kinks(model, shape, rng, 1e-5)  # allows for Winograd
    with compiled_calls() as calls:
        check_against_twin(model, x, rng)
    assert "max_pool" not in {call.action for call in calls}

    trainer, y = nn.Trainer(model, nn.MeanSquaredError()), model.forward(x) + 1
    _, gradients = Twin(model).gradients(x, np.full_like(y, -2 / y.size))
    with compiled_calls() as calls:
        trainer.step(x, y)
    assert "max_pool_grad" not in {call.action for call in calls}
    for key, gradient in model.grads.items():
        assert_close(gradient, gradients[key])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2D(300, 1),
        lambda: nn.Conv2D(12, 5, stride=2, groups=2),
        lambda: nn.DepthwiseConv2D(3, depth_multiplier=2),
        lambda: nn.Conv2D(12, 3, dilation=20, padding="same"),
    ],
    ids=["pointwise", "grouped", "depthwise", "dilated"],
)
def test_statistics_taken_by_a_convolution_survive_a_large_mean(layer, rng):
    conv, norm = layer(), nn.BatchNorm(momentum=1)
    model = nn.Sequential([conv, norm], (90, 70, 4))
    conv.params["bias"][...] = 1000
    x = rng.standard_normal((3, 90, 70, 4), np.float32)
    x += np.linspace(-1, 1, 90, dtype=np.float32)[:, None, None]  # so that blocks differ
    y = nn.Sequential([copy.deepcopy(conv)], x.shape[1:]).forward(x).astype(np.float64)
    model.forward(x, training=True)
    np.testing.assert_allclose(norm.state["running_mean"], y.mean((0, 1, 2)), rtol=2e-7)
    np.testing.assert_allclose(norm.state["running_var"], y.var((0, 1, 2), ddof=1), rtol=1e-5)
