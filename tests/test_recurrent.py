import copy
import pickle

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .conftest import isas_in_turn
from .support import assert_close, assert_same_arrays, compiled_calls, run_bare
from .torch_reference import recurrent, tensor, torch

each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def masked_model(layer, features):
    x, mask = nn.Input((None, features)), nn.Input((None,), dtype="bool")
    return nn.Model([x, mask], layer(x, mask=mask))


def one_pass(model, x, dy):
    y = model.forward(x, training=True)
    dx = model.backward(dy, input_grad=True)
    grads = {name.partition(".")[2]: grad.copy() for name, grad in model.grads.items()}
    return {"y": y, "x": dx[0] if isinstance(dx, list) else dx, **grads}


def in_torch(layer, x, mask, dy):
    arrays = {"x": tensor(x)} | {name: tensor(array) for name, array in layer.params.items()}
    y = recurrent(layer, arrays["x"], arrays, mask if mask is None else tensor(mask))
    grads = torch.autograd.grad(y, list(arrays.values()), tensor(dy))
    return {"y": y.detach()} | dict(zip(arrays, grads))


def check_against_torch(layer, shape, mask, rng):
    x = rng.standard_normal(shape, np.float32)
    model = nn.Sequential([layer], shape[1:]) if mask is None else masked_model(layer, shape[-1])
    given = x if mask is None else [x, mask]
    y = model.predict(given)
    dy = rng.standard_normal(y.shape, np.float32)
    found = one_pass(model, given, dy)
    assert y.tobytes() == found["y"].tobytes()
    expected = in_torch(layer, x, mask, dy)
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name], name=name)


@each_kind
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.usefixtures("isa")
@isas_in_turn
def test_agrees_with_torch_under_any_mask(kind, sequences, bidirectional, rng):
    rows = ["0000000", "1111000", "1111111", "0000011", "0101100", "0000000", "1000000"]
    for mask in (None, np.array([[step == "1" for step in row] for row in rows])):
        layer = kind(19, return_sequences=sequences, bidirectional=bidirectional)
        check_against_torch(layer, (7, 7, 5), mask, rng)


@each_kind
@pytest.mark.parametrize(
    ("shape", "units"), [((1, 1, 1), 1), ((50, 2, 3), 16), ((2, 3, 9), 141), ((2, 60, 4), 8)]
)
@pytest.mark.usefixtures("isa")
def test_agrees_with_torch_at_awkward_sizes(kind, shape, units, rng):
    check_against_torch(kind(units, return_sequences=True), shape, None, rng)


@each_kind
@pytest.mark.parametrize(("batch", "units"), [(23, 40), (5, 300)], ids=["by rows", "by steps"])
def test_the_same_bits_at_any_thread_count(kind, batch, units, rng):
    model = masked_model(kind(units, return_sequences=True, bidirectional=True), 6)
    x = [rng.standard_normal((batch, 9, 6)), rng.random((batch, 9)) < 0.7]
    dy, results = rng.standard_normal((batch, 9, 2 * units)), []
    for threads in (1, 2, 5, 16):
        nn.set_num_threads(threads)
        results.append(one_pass(model, x, dy))
        assert_same_arrays(results[-1], results[0])


def test_a_gru_resets_the_candidates_recurrent_bias():
    model = nn.Sequential([gru := nn.GRU(1)], (1, 1))
    for array in gru.params.values():
        array[...] = 0
    gru.params["bias_hh"][2] = 1
    assert model.predict(np.zeros((1, 1, 1))) == pytest.approx(0.23106, abs=1e-5)


@each_kind
def test_the_reverse_direction_starts_at_the_last_real_step(kind, rng):
    model = masked_model(kind(4, return_sequences=True, bidirectional=True), 3)
    x = rng.standard_normal((1, 8, 3))
    padded = model.predict([x, np.arange(8)[None] < 5])
    assert np.array_equal(padded[:, :5], model.predict([x[:, :5], np.ones((1, 5), bool)]))
    assert padded[:, :5].all() and not padded[:, 5:].any()


@each_kind
def test_padding_may_hold_anything(kind, rng):
    model, mask = masked_model(kind(4, return_sequences=True), 3), np.arange(6) < [[2], [6], [0]]
    x, dy = rng.standard_normal((3, 6, 3)), rng.standard_normal((3, 6, 4))
    clean = one_pass(model, [x, mask], dy)
    x[~mask] = dy[~mask] = np.nan
    assert_same_arrays(one_pass(model, [x, mask], dy), clean)


@each_kind
def test_saturated_gates_stay_finite(kind):
    model = nn.Sequential([kind(3)], (4, 2))
    x = np.full((2, 4, 2), 1e30) * [[[1]], [[-1]]]
    assert all(np.isfinite(a).all() for a in one_pass(model, x, np.ones((2, 3))).values())


@each_kind
def test_a_step_is_one_scan_each_way_and_serves_any_length(kind, rng):
    trainer = nn.Trainer(nn.Sequential([kind(8), nn.Dense(3)], (None, 2)))
    with compiled_calls() as calls:
        for length in (5, 40, 17):
            trainer.step(rng.standard_normal((4, length, 2)), [0, 1, 2, 0])
    scans = [call.action for call in calls if call.action.startswith("recurrent")]
    assert scans == ["recurrent", "recurrent_grad"]


@each_kind
def test_a_trainer_follows_torch(kind, rng):
    model = nn.Sequential([kind(6)], (5, 3))
    peer = getattr(torch.nn, kind.__name__)(3, 6, batch_first=True, dtype=torch.float64)
    for ours, theirs in zip(model.params.values(), peer.parameters(), strict=True):
        theirs.data = torch.tensor(ours.T.copy(), dtype=torch.float64)
    trainer = nn.Trainer(model, optimizer=nn.SGD(0.5, momentum=0.9, weight_decay=0.1))
    optimizer = torch.optim.SGD(peer.parameters(), 0.5, momentum=0.9, weight_decay=0.1)
    for _ in range(4):
        x, y = rng.standard_normal((8, 5, 3)), rng.integers(6, size=8)
        trainer.step(x, y)
        optimizer.zero_grad()
        logits = peer(torch.tensor(x))[0][:, -1]
        torch.nn.functional.cross_entropy(logits, torch.tensor(y)).backward()
        optimizer.step()
    for ours, theirs in zip(model.params.values(), peer.parameters()):
        assert_close(ours, theirs.detach().numpy().T)


@each_kind
def test_backward_may_be_repeated(kind, rng):
    model = nn.Sequential([kind(5)], (4, 3))
    first = one_pass(model, rng.standard_normal((2, 4, 3)), np.ones((2, 5)))
    assert np.array_equal(model.backward(np.ones((2, 5)), input_grad=True), first["x"])


@each_kind
def test_weights_start_as_torchs_do(kind):
    model = nn.Sequential([kind(64, bidirectional=True)], (3, 500))
    assert len(model.params) == 8
    for array in model.params.values():
        assert 0.12 < np.abs(array).max() <= 1 / 8


@each_kind
def test_a_masked_model_with_a_tied_weight_is_saved_and_copied(kind, rng, tmp_path):
    x, lengths = nn.Input((None, 3)), nn.Input((), dtype="int32")
    layer = kind(4, bidirectional=True)
    y = layer(x, mask=F.arange(F.size(x, 1)) < lengths[:, None])
    model = nn.Model([x, lengths], y[:, :4] @ layer.weight("weight_hh"))
    model.save(tmp_path / "model.safetensors")
    given = [rng.standard_normal((3, 6, 3)), [6, 1, 4]]
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for other in (nn.load_model(tmp_path / "model.safetensors"), *copies):
        assert np.array_equal(other.predict(given), model.predict(given))


@each_kind
def test_a_bare_layer_takes_its_mask_as_a_second_input(kind, rng):
    layer, x, mask = kind(4), rng.standard_normal((2, 5, 3)), np.arange(5) < [[2], [5]]
    y, (dx, dmask) = run_bare(layer, [x, mask])
    expected = one_pass(masked_model(layer, 3), [x, mask], np.ones((2, 4)))
    assert np.array_equal(y, expected["y"]) and np.array_equal(dx, expected["x"])
    assert not dmask.any()


def test_an_empty_batch_has_zero_gradients():
    model = nn.Sequential([nn.GRU(4, return_sequences=True), nn.LSTM(2)], (5, 3))
    assert model.forward(np.zeros((0, 5, 3)), training=True).shape == (0, 2)
    model.backward(np.zeros((0, 2)))
    assert not any(grad.any() for grad in model.grads.values())


def test_mistakes_are_named():
    x = nn.Input((5, 3))
    with pytest.raises(ValueError, match=r"LSTM\(4\).*3 axes \(batch, length, channels\), not 2"):
        nn.LSTM(4)(nn.Input((3,)))
    with pytest.raises(ValueError, match=r"mask must have the shape \(batch, length\)"):
        nn.GRU(4)(x, mask=nn.Input((4,), dtype="bool"))
    with pytest.raises(TypeError, match="mask must be a tensor"):
        nn.GRU(4)(x, mask=np.ones((1, 5), bool))
    with pytest.raises(ValueError, match=r"takes a mask of .* and then a state"):
        nn.GRU(4)([x, x, x])
    with pytest.raises(ValueError, match="units must be at least 1"):
        nn.GRU(0)
    with pytest.raises(ValueError, match="mask must have the shape"):
        masked_model(nn.GRU(4), 3).predict([np.ones((2, 5, 3)), np.ones((2, 6), bool)])
