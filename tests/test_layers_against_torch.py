import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._engine import fusion

from .layer_cases import case_model, each_case, randomized
from .support import assert_close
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
def test_every_channel_tail_and_large_inputs(name, rng):
    for shape in [
        *((3, 3, 3, channels) for channels in range(2, 35)),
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
    "dense": lambda: nn.Dense(3),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("shape", [(2, 5, 4, 6), (3, 31, 30, 70), (2, 1, 900, 50)], ids=str)
@pytest.mark.usefixtures("norms_deferred_at_any_size")
def test_a_norm_that_its_reader_applies(reader, shape, rng):
    model = randomized(
        nn.Sequential([nn.BatchNorm(activation="relu"), READERS[reader]()], shape[1:]), rng
    )
    assert fusion.fuse(model._nodes, dict.fromkeys(range(3), shape))[0].deferred
    check_against_twin(model, rng.standard_normal(shape, np.float32), rng)
