"""Scattering, ranking, running sums, waves, noise, and layers' functions with computed weights."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._model.model import network_of

from .device import Device
from .function_cases import CASES, TABLE, Ours, batch_of, model_of, sequence_model
from .support import assert_close, import_peer
from .test_functional import run

each_case = pytest.mark.parametrize("name", CASES)


def both_passes(model, batch):
    """The outputs, the gradients that they are given, and x's."""
    ys, rng = model.forward(batch, training=True), np.random.default_rng(1)
    dys = [rng.standard_normal(y.shape) if y.dtype.kind == "f" else None for y in ys]
    return ys, dys, model.backward(dys, input_grad=True)[0]


@each_case
def test_values_and_gradients_are_pytorchs(name):
    import_peer("torch")
    from .random_programs import doubles_on_one_thread
    from .torch_functions import Theirs, widened

    model = model_of(name)
    for batch in (batch_of(5, 7), batch_of(1, 3)):
        ys, dys, dx = both_passes(model, batch)
        x, *others = map(widened, batch)
        with doubles_on_one_thread():
            expected = CASES[name](Theirs(), x.requires_grad_(), *others)
        sum((y * widened(dy)).sum() for y, dy in zip(expected, dys) if dy is not None).backward()
        for index, (y, theirs) in enumerate(zip(ys, expected, strict=True)):
            assert y.dtype.kind == theirs.detach().numpy().dtype.kind, index
            assert_close(1.0 * y, 1.0 * theirs.detach().numpy(), 3e-5, name=f"output {index}")
        assert_close(dx, x.grad.numpy(), 3e-5)


@each_case
def test_bits_repeat_at_any_thread_count_and_from_a_file(name, tmp_path):
    model, batch = model_of(name), batch_of(70, 90)
    model.save(tmp_path / "model.safetensors")
    found = []
    for threads, each in ((1, model), (3, nn.load_model(tmp_path / "model.safetensors"))):
        nn.set_num_threads(threads)
        ys, _, dx = both_passes(each, batch)
        found.append([array.tobytes() for array in (*ys, dx)])
    assert found[0] == found[1]


@each_case
def test_a_device_takes_pythons_steps(name, tmp_path):
    x, *others = inputs = [nn.Input((3, 4)), nn.Input((3,), "int32"), nn.Input((3,), "bool")]
    results = CASES[name](Ours(), F.stochastic_depth(nn.Dense(4)(x), 0.3), *others)
    model = nn.Model(inputs, x[:, 0, :1] + sum(F.mean(y) for y in results))
    trainer, batch = nn.Trainer(model, nn.MeanSquaredError()), (batch_of(2, 3), np.ones((2, 1)))
    trainer.export(tmp_path / "net.nnacl", *batch)
    device = Device(tmp_path / "net.nnacl")
    assert [device.step(*batch) for _ in range(3)] == [trainer.step(*batch) for _ in range(3)]


@pytest.mark.parametrize(("ours", "theirs"), [(F.sin, np.sin), (F.cos, np.cos)])
def test_waves_are_exact_near_and_far(ours, theirs, isa):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.arange(4000) * 1000.5 * np.pi])
    x = np.float32([sizes, -sizes])
    np.testing.assert_allclose(run(ours, x), theirs(x.astype(float)), rtol=1.2e-7)
    assert np.isnan(run(ours, np.float32([[np.nan, np.inf, -np.inf]]))).all()


def test_halves_round_to_even(isa):
    x = np.float32([[0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, 2**23 + 1, 2**22 + 0.5, np.inf]])
    np.testing.assert_array_equal(run(F.round, x), np.round(x))


def test_nan_is_the_best_and_equal_values_keep_their_order():
    x = np.float32([[0.0, -np.inf, np.nan, -0.0, np.inf, -np.nan, 0.0]])
    assert run(lambda x: F.top_k(x, 7)[1], x).tolist() == [[2, 5, 4, 0, 3, 6, 1]]
    assert run(lambda x: F.top_k(x, 6, largest=False)[1], x).tolist() == [[1, 0, 3, 6, 4, 2]]
    assert run(lambda x: F.argmin(x, 1) + 10 * F.argmax(x, 1), x).tolist() == [22]
    assert run(lambda i: F.argmin(i, 1), np.int32([[2**31 - 1, -(2**31)]])).tolist() == [1]


def test_the_last_of_equal_indices_wins():
    x = np.float32([[1, 2, 3]])
    assert run(lambda x: F.scatter(x, [0, -3, 2], 10 * x, 1), x).tolist() == [[20, 2, 30]]
    assert run(lambda x: F.assign(x.T, [2, 0], 0).T, x).tolist() == [[0, 2, 0]]


def test_a_long_running_sum_loses_nothing():
    x = np.full((1, 1 << 20), 0.1, np.float32)
    assert run(lambda x: F.cumulative_sum(x, 1), x)[0, -1] == x[0, 0] * 2**20


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.take_along_axis(x, i),
        lambda x, i: F.scatter(x, i, x, 1),
        lambda x, i: F.scatter_add(x, i, x, 1),
        lambda x, i: F.scatter_add(x, i[0], x, 1),
        lambda x, i: F.embedding_bag(TABLE[:3], i),
        lambda x, i: F.embedding_bag(TABLE, [1, 2], i[0]),
    ],
)
@pytest.mark.parametrize("index", [3, -4, 2**31 - 2])
def test_an_index_out_of_range_is_an_error(function, index):
    with pytest.raises(ValueError, match="out of range"):
        run(function, np.ones((2, 3), np.float32), np.int32([[0, index, 1]] * 2))


@pytest.mark.parametrize("offsets", [[1, 1, 2], [0, 2, 1]])
def test_offsets_must_rise_from_zero(offsets):
    with pytest.raises(ValueError, match=r"embedding_bag.*out of range"):
        run(lambda i: F.embedding_bag(TABLE, [1, 2], i[0]), np.int32([offsets]))


X, IDS = nn.Input((5, 4)), nn.Input((5,), "int32")
W = np.ones((2, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.top_k(X, 5), "k must be at most"),
        (lambda: F.argmax(X[:, :0], 1), "an empty axis"),
        (lambda: F.cumulative_sum(X), "axis must be given"),
        (lambda: F.take_along_axis(X, IDS), "indices must be a vector or have"),
        (lambda: F.scatter(X, [5], 0, 1), "index 5 is out of range"),
        (lambda: F.scatter_add(X, [0], X, 1), "values must broadcast"),
        (lambda: F.scatter(X, X, X), "indices must hold integers"),
        (lambda: F.assign(X, IDS, 0), "must be a vector"),
        (lambda: F.embedding_bag(TABLE, IDS, weights=IDS), "weights need mode='sum'"),
        (lambda: F.embedding_bag(TABLE, IDS[0], [0], mode="min"), "mode must be"),
        (lambda: F.conv1d(X, np.ones((2, 3, 1))), r"weight must be \(2, 4, 1\)"),
        (lambda: F.conv1d(X, X), "weight must have a fixed shape"),
        (lambda: F.conv2d(X[:, None], np.ones((1, 1, 4, 2)), [1]), "bias must have the shape"),
        (lambda: F.conv2d_transpose(X[:, None], np.ones((1, 1, 4, 2))), "weight must be"),
        (lambda: F.layer_norm(X, [1, 2]), "weight must have the shape"),
        (lambda: F.group_norm(X, 3), "must divide"),
        (lambda: F.lstm(X, W, W), "weight_ih must have the shape"),
        (lambda: F.lstm(X, np.ones((4, 8)), W, state=X[:, 0, :2]), "must be a pair"),
        (lambda: nn.GRU(2).with_state(X, X[:, 0]), "broadcast"),
        (lambda: F.random_bernoulli_like(X, 2), "p must be between"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("function", "mixes"),
    [
        (lambda x, i, m: F.cumulative_sum(x, 0), True),
        (lambda x, i, m: F.assign(x, 0, 1), True),
        (lambda x, i, m: F.scatter_add(x, i[:, 0], x), True),
        (lambda x, i, m: F.take_along_axis(i, i, 0), True),
        (lambda x, i, m: F.embedding(x[:, 0], i), True),
        (lambda x, i, m: F.assign(F.cumulative_sum(x, 1), np.s_[:, 0], 1), False),
        (lambda x, i, m: F.embedding_bag(TABLE, i) + F.top_k(x, 2, 1)[0][:, 0], False),
    ],
)
def test_a_batch_is_run_in_parts_only_if_its_rows_stay_apart(function, mixes):
    assert network_of(sequence_model(function)).keeps_rows_apart() != mixes


def test_noise_has_its_distribution_and_changes_with_each_step(isa):
    x, ones = nn.Input((50,)), np.ones((4000, 50), np.float32)
    drawn = [
        F.random_uniform_like(x),
        F.random_bernoulli_like(x, x / 4),
        F.stochastic_depth(x, 0.2),
    ]
    model = nn.Model(x, drawn)
    uniform, coins, rows = model.forward(ones, training=True)
    assert uniform.min() >= 0 and uniform.max() < 1
    assert_close(np.histogram(uniform, 10, (0, 1))[0], [20_000] * 10, 0.03)
    assert set(np.unique(coins)) == {0, 1} and abs(coins.mean() - 0.25) < 0.005
    assert abs(np.corrcoef(uniform.ravel(), coins.ravel())[0, 1]) < 0.01
    assert set(np.unique(rows)) == {0, 1.25} and (rows == rows[:, :1]).all()
    assert abs(rows.mean() - 1) < 0.03
    np.testing.assert_array_equal(model.backward([None, None, ones], input_grad=True), rows)
    assert (model.forward(ones, training=True)[0] != uniform).mean() > 0.99
    np.testing.assert_array_equal(model.forward(ones)[2], ones)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_layer_goes_on_from_its_state(kind):
    layer, (x, _, _) = kind(3, return_sequences=True), batch_of(4, 7)

    def in_two_parts(x, i, m):
        first, state = layer.with_state(x[:, :3])
        return F.concat([first, layer.with_state(x[:, 3:], state)[0]], 1)

    found = []
    for model in map(sequence_model, (lambda x, i, m: layer(x), in_two_parts)):
        y = model.forward(batch_of(4, 7), training=True)
        dx = model.backward(x[..., :3], input_grad=True)[0]
        found.append([y, dx, *map(np.copy, model.grads.values())])
    for whole, parts in zip(*found, strict=True):
        assert_close(parts, whole)


def test_both_directions_have_their_own_state_as_in_pytorch():
    torch = import_peer("torch")
    layer, theirs = nn.LSTM(2, bidirectional=True), torch.nn.LSTM(4, 2, 1, True, True, 0, True)

    def connect(x, i, m):
        hidden, (_, memory) = layer.with_state(x, (x[:, 0], x[:, 1]))
        return [hidden, memory]

    model, batch = sequence_model(connect), batch_of(3, 5)
    for name, weight in theirs.state_dict().items():
        layer.params[name.replace("_l0", "")][...] = weight.numpy().T
    x = torch.from_numpy(batch[0])
    _, state = theirs(x, [x[:, step].reshape(3, 2, 2).transpose(0, 1) for step in (0, 1)])
    for found, expected in zip(model.predict(batch), state):
        assert_close(found, expected.detach().transpose(0, 1).reshape(3, 4).numpy())
