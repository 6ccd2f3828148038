"""The configure, forward and backward protocol, and the cases that need no peer."""

import copy
import gc
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py import ElementwiseActivationType as Type
from nnacl_py import ops

from .conftest import isas_in_turn, one_isa
from .layer_cases import case_model, each_case
from .numpy_reference import finite_differences
from .support import Scale, assert_close, run_bare, uses

pytestmark = pytest.mark.usefixtures("isa")


def arrays(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


@each_case
@one_isa
def test_a_chain_of_bare_layers_gives_the_models_results(case, rng):
    model, x = case_model(case, rng)
    values, bound = [x], []
    for node in uses(copy.deepcopy(model)):
        xs = [values[i] for i in node.inputs]
        dxs, (y, dy) = (
            [np.full_like(v, np.nan) for v in xs],
            np.zeros((2, 4, *node.row_shape), "f"),
        )
        node.layer.configure(xs if node.listed else xs[0], y)
        node.layer.configure_backward(*((xs, dxs) if node.listed else (xs[0], dxs[0])), dy)
        node.layer.forward(True)
        values.append(y)
        bound.append((node, dxs, dy))
    assert_close(values[-1], model.forward(x, training=True))
    gradients = [np.zeros_like(x), *(dy for _, _, dy in bound)]
    gradients[-1][...] = rng.standard_normal(values[-1].shape)
    dx = model.backward(gradients[-1], input_grad=True)
    for node, dxs, dy in reversed(bound):
        before = dy.copy()
        for _ in range(2):
            node.layer.backward()
        assert_array_equal(dy, before)
        for source, part in zip(node.inputs, dxs):
            gradients[source] += part
        for key, grad in node.layer.grads.items():
            assert_close(grad, model.grads[f"{node.name}.{key}"])
    assert_close(gradients[0], dx)


@each_case
@isas_in_turn
def test_gradients_against_finite_differences(case, rng):
    model, x = case_model(case, rng, batch=3)
    dy = rng.standard_normal(model.forward(x, training=True).shape)
    found = {
        "x": model.backward(dy, input_grad=True),
        **{k: g.copy() for k, g in model.grads.items()},
    }
    for name, array in {"x": x, **model.params}.items():
        some = slice(None, None, -(-array.size // 20))
        errors = []
        for step in (1e-2, 2e-3, 2e-4):  # long steps cross kinks, and short ones meet rounding
            expected = finite_differences(
                lambda: (model.forward(x, True) * dy).sum(), array.reshape(-1)[some], step
            )
            errors.append(abs(found[name].reshape(-1)[some] - expected) / (1 + abs(expected)))
        assert np.quantile(np.min(errors, 0), 0.9) < 1e-2, name


@each_case
@one_isa
def test_empty_batch(case, rng):
    model, x = case_model(case, rng, batch=0)
    before = model.state_dict()
    for grad in model.grads.values():
        grad[...] = np.nan
    y = model.forward(x, training=True)
    assert y.shape == model.predict(x).shape == (0, *model.output_shape)
    assert model.backward(y, input_grad=True).shape == x.shape
    assert not any(grad.any() for grad in model.grads.values())
    assert all(np.array_equal(array, before[key]) for key, array in model.state_dict().items())


@pytest.mark.parametrize("kind", Type)
def test_onert_signatures(kind, rng):
    x, dy, y, dx = 4 * rng.standard_normal((4, 3, 19), np.float32)
    settings = (6.0 if kind is Type.kReLU else 0.3, 0.0, kind)
    layer = nn.ElementwiseActivationLayer()
    layer.configure(x, y, *settings)
    layer.configureBackward(x, dx, dy, *settings)
    layer.forward(True)
    layer.backward()
    name, slope = (
        "relu6" if kind is Type.kReLU else kind.value,
        [0.3] * (kind in (Type.kLeakyReLU, Type.kElu)),
    )
    assert_array_equal(y, getattr(ops, name)(x, *slope))
    assert_array_equal(
        dx, getattr(ops, f"{name}_grad")(dy, y if name in ("sigmoid", "tanh") else x, *slope)
    )


@pytest.mark.parametrize(("high", "low"), [(math.inf, 0), (1, -1), (5, 2), (-1, -math.inf)])
def test_any_clamp(high, low):
    x = np.arange(-3.0, 8)[None]
    y, dx = run_bare(nn.Activation(Type.kReLU, alpha=high, beta=low), x)
    assert_array_equal(y, x.clip(low, high))
    assert_array_equal(dx, (x > low) & (x < high))


def test_a_negative_leaky_slope():
    assert run_bare(nn.Activation("leaky_relu", alpha=-2), np.array([[-1, 1]]))[1].tolist() == [
        [-2, 1]
    ]


def test_the_first_of_equal_values_takes_the_gradient():
    for value in (3, -np.inf):
        _, dx = run_bare(nn.MaxPool2D(2), np.full((1, 2, 2, 41), value))
        assert dx[0].transpose(2, 0, 1).tolist() == [[[1, 0], [0, 0]]] * 41


def test_max_pool_passes_nan_on():
    assert np.isnan(run_bare(nn.MaxPool2D(2), np.reshape([1, np.nan, 5, 2], (1, 2, 2, 1)))[0]).all()


@pytest.mark.parametrize("kind", [nn.MaxPool2D, nn.AvgPool2D])
@pytest.mark.parametrize("padding", [2, ((0, 2), (0, 0)), ((0, 0), (3, 0))])
def test_a_window_must_hold_some_input(kind, padding):
    with pytest.raises(ValueError, match="holds no input"):
        kind(2, padding=padding).output_shape((1, 4, 4, 1))


def test_one_value_per_channel():
    layer, (x, y) = nn.BatchNorm(), arrays((1, 3), (1, 3))
    layer.configure(x, y)
    layer.forward(False)
    with pytest.raises(ValueError, match="more than one value per channel"):
        layer.forward(True)
    assert not layer.state["running_mean"].any()


@pytest.mark.parametrize("repeats", [1, 5000])
def test_a_large_mean(repeats):
    x = np.tile(10000 + np.arange(4.0), repeats)
    expected = (x - 10001.5) / math.sqrt(1.25 + 1e-5)
    layer = nn.BatchNorm()
    assert_close(run_bare(layer, x[:, None])[0][:, 0], expected, 1e-6)
    assert_close(layer.state["running_var"], [1.0666667 if repeats == 1 else 1.0250063], 1e-6)
    assert_close(run_bare(nn.LayerNorm(), x[None])[0][0], expected, 2e-5)
    assert_close(run_bare(nn.GroupNorm(1), x.reshape(1, -1, 2))[0].reshape(-1), expected, 1e-6)


def test_dropout():
    layer = nn.Dropout(0.25)
    y, dx = run_bare(layer, np.ones((400, 501)))
    assert set(np.unique(y)) == {0, np.float32(4 / 3)}
    assert_array_equal(dx, y)
    first = y == 0
    layer.forward(True)
    assert first.mean() == pytest.approx(0.25, abs=0.005)
    for other in (y == 0, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert (first & other).mean() == pytest.approx(0.0625, abs=0.003)
    layer.forward(False)
    assert (y == 1).all()
    assert not run_bare(nn.Dropout(1), np.full((2, 9), np.inf))[0].any()


def test_bare_layers_broadcast_across_ranks_and_the_batch():
    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, 2, 4])
    y, (da, db) = run_bare(nn.Divide(), [a, b])
    assert_close(y, a / b)
    assert_close(da, np.ones_like(a) / b)
    assert_close(db, -a.sum(0) / b**2)
    y, dx = run_bare(nn.Mean(0), a)
    assert y.tolist() == [1.5, 2.5, 3.5] and (dx == 0.5).all()


def test_initial_weights_follow_pytorchs_default():
    layer = nn.Conv2D(64, 3, groups=2)
    run_bare(layer, np.ones((1, 3, 3, 32)))
    assert layer.params["weight"].shape == (3, 3, 16, 64)
    assert abs(layer.params["weight"]).max() == pytest.approx(1 / 12, rel=1e-2)
    assert layer.params["weight"].std() == pytest.approx(1 / 12 / 3**0.5, rel=2e-2)


@pytest.mark.parametrize("make", [lambda: nn.Dense(3), Scale])
def test_parameters_are_live_and_survive_rebinding(make):
    layer = make()
    run_bare(layer, np.ones((2, 3)))
    weight = layer.params["weight"]
    weight[...] = 0
    assert not run_bare(layer, np.ones((5, 3)))[1].any()
    assert layer.params["weight"] is weight
    with pytest.raises(TypeError):
        layer.params["weight"] = weight


def test_skipping_dx_and_freezing():
    layer, (x, y, dy) = nn.Dense(2), arrays((4, 3), (4, 2), (4, 2))
    layer.configure(x, y)
    layer.forward(True)
    layer.configureBackward(x, None, dy)
    layer.backward()
    assert (layer.grads["weight"] == 4).all()
    layer.trainable, dy[...] = False, 2
    layer.forward(True)
    layer.backward()
    assert (layer.grads["weight"] == 4).all()


def test_a_bound_layer_allocates_nothing():
    layer = nn.Conv2D(16, 3, padding=1, activation="gelu")
    run_bare(layer, np.ones((4, 20, 20, 16)))
    tracemalloc.start()
    layer.forward(False)
    layer.forward(True)
    layer.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000


@one_isa
def test_bound_arrays_cannot_be_taken_away():
    layer, (x, y) = nn.Dense(300), arrays((200, 300), (200, 300))
    layer.configure(x[:100], y[:100])
    for array in (x, y, layer.params["weight"].base):
        with pytest.raises(ValueError, match="cannot resize"):
            array.resize(1, refcheck=False)
    del x, array
    layer.input = None
    gc.collect()
    layer.forward(False)
    assert_close(y[:100], np.tile(layer.params["weight"].sum(0) + layer.params["bias"], (100, 1)))


def test_calls_out_of_order():
    layer, (x, dx, y, dy) = nn.Dense(3), arrays(*[(2, 3)] * 4)
    early = [
        lambda: layer.forward(True),
        layer.backward,
        lambda: layer.configureBackward(x, dx, dy),
        lambda: nn.SGD(1).step(layer),
    ]
    for call in early:
        with pytest.raises(RuntimeError, match="configure"):
            call()
    layer.configure(x, y)
    layer.forward(True)
    with pytest.raises(RuntimeError, match="configureBackward"):
        layer.backward()
    layer.configureBackward(x, dx, dy)
    layer.forward(False)
    with pytest.raises(RuntimeError, match="training=True"):
        layer.backward()


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (TypeError, "input must be float32", lambda x, y: (x.astype(float), y)),
        (TypeError, "input must be a NumPy array", lambda x, y: (3, y)),
        (ValueError, "input must be C-contiguous", lambda x, y: (x.T, y)),
        (ValueError, "output must have shape", lambda x, y: (x, y[:2])),
        (ValueError, "output must be writable", lambda x, y: (x, np.broadcast_to(y, y.shape))),
        (ValueError, "output overlaps input", lambda x, y: (x, x)),
        (ValueError, "takes one input", lambda x, y: ([x, x], y)),
    ],
)
def test_bad_bindings_change_nothing(error, message, change):
    layer = nn.Dense(3)
    with pytest.raises(error, match=message):
        layer.configure(*change(*arrays((3, 3), (3, 3))))
    assert not layer.params and layer.input is None


@pytest.mark.parametrize(
    ("layer", "x", "y"),
    [
        (nn.Conv2D(4, 3, padding=1), (2, 5, 6, 7), (2, 4, 6, 7)),
        (nn.Conv2D(4, 3), (2, 2, 6, 7), (2, 4, 5, 4)),
        (nn.Conv2D(4, 3), (2, 6, 7, 2), (2, 4, 4, 5)),
        (nn.Conv2D(4, 3), (2, 1, 28, 28), (2, 4, 26, 26)),
        (nn.MaxPool2D(2), (2, 5, 6, 8), (2, 5, 3, 4)),
        (nn.GlobalAvgPool2D(), (2, 5, 6, 8), (2, 5)),
    ],
)
def test_nchw_arrays_are_told_their_conversion(layer, x, y):
    with pytest.raises(ValueError, match=r"convert NCHW with numpy\.moveaxis") as caught:
        layer.configure(*arrays(x, y))
    assert str(caught.value).count("NCHW") == 1
    with pytest.raises(ValueError, match=r"output must have shape [^;]*$"):
        layer.configure(*arrays((2, 9, 9, 2), (2, 1)))


def test_bad_backward_bindings():
    layer, (x, y, dx, dy) = nn.Activation("relu"), arrays(*[(2, 3)] * 4)
    layer.configure(x, y)
    for message, arguments in {
        "given to configure": (x.copy(), dx, dy),
        "back_prop_input overlaps back_prop_output": (x, dy, dy),
        "back_prop_input overlaps input": (x, x, dy),
        "back_prop_output must have shape": (x, dx, dy[:1]),
        "those that configure": (x, dx, dy, 6, 0, Type.kReLU),
    }.items():
        with pytest.raises(ValueError, match=message):
            layer.configureBackward(*arguments)
    assert layer.back_prop_output is None


def test_weights_must_suit_a_new_input():
    layer = nn.Dense(2)
    run_bare(layer, np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"weight of shape \(3, 2\)"):
        run_bare(layer, np.ones((1, 4)))


def test_settings_are_fixed_and_shown():
    layer = nn.Conv2D(8, 3, stride=2, padding="same", activation="relu", name="stem")
    assert repr(layer) == "Conv2D(8, 3, stride=2, padding='same', activation='relu', name='stem')"
    with pytest.raises(AttributeError, match="stride is fixed"):
        layer.stride = 1
