import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnacl_py import ops

from .conftest import isas_in_turn
from .numpy_reference import ACTIVATIONS
from .support import assert_close

pytestmark = pytest.mark.usefixtures("isa")
each_activation = pytest.mark.parametrize("name", ACTIVATIONS)


def forward(name, x, **out):
    return getattr(ops, name)(x, *[0.01] * (name == "leaky_relu"), **out)


def raw_gradient(name, dy, x, **out):
    return getattr(ops, f"{name}_grad")(dy, x, *[0.01] * (name == "leaky_relu"), **out)


def gradient(name, dy, x):
    return raw_gradient(name, dy, forward(name, x) if name in ("sigmoid", "tanh") else x)


@each_activation
def test_every_tail_length(name, rng):
    function, derivative = ACTIVATIONS[name]
    for length in [*range(70), 100_003]:
        dy, x = (4 * rng.standard_normal((2, length))).astype(np.float32)
        assert_close(forward(name, x), function(x.astype(float)), 3e-7, floor=1)
        assert_close(gradient(name, dy, x), dy * derivative(x.astype(float)), 5e-7, floor=10)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "elu", "gelu", "silu", "softplus"])
def test_relative_error_is_small_in_the_tails_too(name):
    magnitudes = np.geomspace(1e-20, 6 if name == "gelu" else 80, 5000).astype(np.float32)
    x = np.concatenate([magnitudes, -magnitudes])
    assert_allclose(forward(name, x), ACTIVATIONS[name][0](x.astype(float)), rtol=2e-6)


def test_kinks():
    assert ops.hswish_grad([1, 1], [-3, 3]).tolist() == [0, 1]
    assert ops.hsigmoid_grad([1, 1, 1], [-3, 3, 4]).tolist() == [0, 0, 0]
    assert ops.relu6_grad([1, 1], [0, 6]).tolist() == [0, 0]
    assert ops.relu_grad([1, 1, 1], [0, -0.0, np.inf]).tolist() == [0, 0, 1]
    assert ops.leaky_relu_grad([1], [0], 0.25).tolist() == [0.25]
    assert ops.hswish([-3, 3, 5]).tolist() == [0, 3, 5]


def test_gradients_select_rather_than_multiply():
    for name, closed in (("relu", -1), ("relu6", 7), ("hswish", -4), ("hsigmoid", 4)):
        assert raw_gradient(name, [np.inf, np.nan], [closed] * 2).tolist() == [0, 0]


@each_activation
def test_body_and_tail_agree_on_nan(name):
    nans = np.full(67, np.nan, np.float32)
    assert np.isnan(forward(name, nans)).all()
    expected = {"relu": 0, "relu6": 0, "hsigmoid": 0, "leaky_relu": 0.01}.get(name, np.nan)
    assert_array_equal(raw_gradient(name, np.ones(67), nans), np.full(67, expected, np.float32))


@each_activation
def test_huge_inputs_stay_finite(name):
    x = [-3e38, -1e20, -200, 100, 1e20, 3e38]
    assert np.isfinite(forward(name, x)).all()
    assert np.isfinite(gradient(name, np.ones(6), x)).all()


def test_saturation():
    assert gradient("sigmoid", [1], [-200]).tolist() == [0]
    assert gradient("elu", [1], [100]).tolist() == gradient("softplus", [1], [100]).tolist() == [1]
    assert ops.softplus([100]).tolist() == ops.elu([100]).tolist() == [100]


@each_activation
@pytest.mark.parametrize(
    "target", [slice(0, 67), slice(70, 137), slice(1, 68), slice(69, 136), slice(133, None, -2)]
)
@isas_in_turn
def test_out_may_overlap_the_inputs(name, target, rng):
    memory = rng.standard_normal(140).astype(np.float32)
    dy, x, out = memory[:67], memory[70:137], memory[target]
    expected = raw_gradient(name, dy, x)
    assert raw_gradient(name, dy, x, out=out) is out
    assert_array_equal(out, expected)
    expected = forward(name, x)
    assert_array_equal(forward(name, x, out=out), expected)


@each_activation
def test_views_read_like_copies(name, rng):
    base = rng.standard_normal((6, 20)).astype(np.float32)
    base.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1)
    broadcast = np.broadcast_to(base[0], (3, 20))
    for view in (
        base,
        base[::-1],
        base[:, ::3],
        base.T,
        broadcast,
        base.astype(">f4"),
        unaligned,
        base[0, 0],
    ):
        copy = np.array(view, np.float32, order="C")
        assert_array_equal(forward(name, view), forward(name, copy), strict=True)
        assert_array_equal(raw_gradient(name, view, view), raw_gradient(name, copy, copy))


@pytest.mark.parametrize("channels", [1, 3, 8, 21, 70])
def test_a_slope_for_each_channel(channels, rng):
    dy, x = rng.standard_normal((2, 5, 3, channels), np.float32)
    slopes = rng.standard_normal(channels, np.float32)
    assert_array_equal(ops.leaky_relu(x, slopes), np.where(x > 0, x, x * slopes))
    assert_array_equal(ops.leaky_relu_grad(dy, x, slopes), np.where(x > 0, dy, dy * slopes))
    assert_array_equal(ops.leaky_relu(x, np.float32(0.5)), ops.leaky_relu(x, 0.5))


def test_elu_alpha():
    assert_close(ops.elu([-1, 2], 0.5), [0.5 * np.expm1(-1), 2])
    assert_close(ops.elu_grad([3, 3], [-1, 2], 0.5), [1.5 * np.exp(-1), 3])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "dy must have shape", lambda x: ops.relu_grad(x[:1], x)),
        (TypeError, "dy must hold real numbers", lambda x: ops.relu_grad(None, x)),
        (TypeError, "x must hold real numbers", lambda x: ops.relu(x.astype(complex))),
        (TypeError, "x must hold real numbers", lambda x: ops.relu("one")),
        (ValueError, "x is not an array", lambda x: ops.relu([[1], [1, 2]])),
        (TypeError, "out must be float32", lambda x: ops.relu(x, out=np.zeros((2, 3)))),
        (TypeError, "out must be a NumPy array", lambda x: ops.relu(x, out=[])),
        (ValueError, "out must have shape", lambda x: ops.relu(x, out=x.reshape(-1))),
        (
            ValueError,
            "out must be writable",
            lambda x: ops.relu(x, out=np.broadcast_to(x, x.shape)),
        ),
        (ValueError, "each of the 3 channels", lambda x: ops.leaky_relu(x, [1, 2])),
        (ValueError, "alpha", lambda x: ops.elu(x, np.nan)),
        (TypeError, "alpha", lambda x: ops.leaky_relu(x, "0.1")),
    ],
)
def test_bad_arguments(error, message, call):
    x = np.full((2, 3), -1, np.float32)
    with pytest.raises(error, match=message):
        call(x)
    assert (x == -1).all()
