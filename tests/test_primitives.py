import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nnacl_py.primitives import ActivationGrad, ActivationGradFunc, ConvolutionGradWeights

from .numpy_reference import convolution
from .support import assert_close

pytestmark = pytest.mark.usefixtures("isa")


def test_activation_grad(rng):
    dy, x = rng.integers(-3, 4, (2, 2, 3, 3, 5))
    slopes = np.arange(7).reshape(1, 1, 7, 1) / 8
    for primitive, slope in [
        (ActivationGrad(ActivationGradFunc.none), 1),
        (ActivationGrad(ActivationGradFunc.relu, (0.5, 0)), 0),
        (ActivationGrad(ActivationGradFunc.relu_negative_slope, (0.5, 0)), 0.5),
        (ActivationGrad(2, (0.5, 0), slopes), slopes.reshape(-1)[:5]),
    ]:
        bordered = np.zeros((2, 5, 5, 5), np.float32)
        primitive(dy, x, out=bordered[:, 1:4, 1:4])
        assert_array_equal(primitive(dy, x), dy * ((x > 0) + slope * (x <= 0)))
        assert_array_equal(bordered, np.pad(primitive(dy, x), ((0, 0), (1, 1), (1, 1), (0, 0))))
        assert primitive.output_shape(dy.shape) == dy.shape


def test_activation_grad_checks_and_description():
    x = np.ones((1, 2, 2, 4))
    for message, call in {
        "one axis longer than 1": lambda: ActivationGrad(2, slope=np.ones((2, 2))),
        "3 values for 4 channels": lambda: ActivationGrad(2, slope=np.ones(3))(x, x),
        "input_grad must have shape": lambda: ActivationGrad(0)(x[..., :1], x),
        "func": lambda: ActivationGrad(3),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert json.loads(ActivationGrad(2, (0.5, 2), [1]).to_string()) == {
        "activation_grad info": {
            "activation_grad_func": 2,
            "additional_params.a": 0.5,
            "additional_params.b": 2,
            "additional_params input": "slope",
        }
    }


def problem(rng, out_size=(4, 5)):
    x, dy = rng.normal(size=(2, 9, 8, 6)), rng.normal(size=(2, *out_size, 4))
    weights, bias = (
        list(rng.standard_normal((2, 3, 2, 3, 2), np.float32)),
        list(np.ones((2, 2), np.float32)),
    )
    _, dx, dw = convolution(x, np.concatenate(weights, 3), dy, (2, 2), ((1, 9), (2, 9)), (2, 1), 2)
    window = {"stride": 2, "input_offset": (-1, -2), "dilation": (2, 1)}
    return x, dy, weights, bias, window, dx, np.split(dw, 2, 3)


@pytest.mark.parametrize("out_size", [(4, 5), (2, 2), (6, 7)])
def test_raw_gradients_leave_the_weights_alone(out_size, rng):
    x, dy, weights, bias, window, dx, dw = problem(rng, out_size)
    before = np.array(weights)
    primitive = ConvolutionGradWeights(weights, bias, **window, output_grad_w=True, conv_grad=True)
    result = primitive(dy, x)
    assert (
        primitive.split
        == json.loads(primitive.to_string())["convolution_grad_weights info"]["split"]
        == 2
    )
    assert_close(result.grad_weights, dw)
    assert_close(result.grad_bias, dy.sum((0, 1, 2)).reshape(2, 2))
    assert_close(result.grad_input, dx)
    assert_array_equal(weights, before)


@pytest.mark.parametrize("with_momentum", [False, True])
def test_the_fused_update(with_momentum, rng):
    x, dy, weights, bias, window, dx, dw = problem(rng)
    previous = {
        "prev_weights_grad": [np.ones_like(w) for w in weights],
        "prev_bias_grad": [np.ones_like(b) for b in bias],
    }
    before = np.array(weights, float)
    settings = {"lr": 0.1, "momentum": 0.5, "weight_decay": 0.2} | (
        previous if with_momentum else {}
    )
    result = ConvolutionGradWeights(weights, bias, **window, **settings, conv_grad=True)(dy, x)
    velocity = 0.1 * (dw + 0.2 * before) + 0.5 * with_momentum
    assert_close(weights, before - velocity)
    assert_close(bias, 1 - 0.1 * dy.sum((0, 1, 2)).reshape(2, 2) - 0.5 * with_momentum)
    assert_close(previous["prev_weights_grad"], velocity if with_momentum else np.ones_like(before))
    assert_close(result.grad_input, dx)


def test_a_bad_update_changes_nothing(rng):
    x, dy, weights, bias, window, *_ = problem(rng)
    before, primitive = np.array(weights), ConvolutionGradWeights(weights, bias, **window)
    with pytest.raises(ValueError, match="input must have shape"):
        primitive(dy, x[..., :3])
    bias[1].flags.writeable = False
    with pytest.raises(ValueError, match=r"bias\[1\] must be writable"):
        primitive(dy, x)
    with pytest.raises(TypeError, match="list of arrays"):
        ConvolutionGradWeights(weights[0])
    assert_array_equal(weights, before)
