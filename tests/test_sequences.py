"""Attention, rotary positions and embeddings."""

import itertools

import numpy as np
import onnxruntime
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._model.model import runner_of

from .conftest import isas_in_turn
from .support import assert_close, assert_same_arrays, compiled_calls, run_bare
from .torch_functions import Theirs, torch, widened


def attention_model(shapes, masked=True, seed=0, **settings):
    q, k, v = (nn.Input((None, *shape)) for shape in shapes)
    mask = [nn.Input((None,), dtype="bool")] if masked else []
    y = F.attention(q, k, v, mask=mask[0] if masked else None, **settings)
    return nn.Model([q, k, v, *mask], y, seed=seed)


def both_passes(model, xs, dy):
    y = model.forward(xs, training=True)
    return dict(zip(("y", "dq", "dk", "dv"), (y, *model.backward(dy, input_grad=True))))


# Queries, keys, heads, heads of the keys, size and size of the values.
SHAPES = [
    (1, 1, 1, 1, 1, 1),
    (5, 9, 2, 2, 3, 7),
    (65, 64, 4, 2, 16, 16),
    (130, 200, 3, 1, 32, 20),
    (257, 257, 2, 2, 64, 64),
    (70, 13, 1, 1, 80, 130),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@isas_in_turn
def test_attention_agrees_with_pytorch_at_any_thread_count(shape, causal, masked, isa, rng):
    queries, keys, heads, kv_heads, size, value_size = shape
    shapes = [(heads, size), (kv_heads, size), (kv_heads, value_size)]
    xs = [
        rng.standard_normal((3, n, *s), np.float32) for n, s in zip((queries, keys, keys), shapes)
    ]
    mask = [rng.random((3, keys)) < [[0.7], [0], [1]]] if masked else []
    dy = rng.standard_normal((3, queries, heads, value_size), np.float32)
    theirs = [widened(x).requires_grad_() for x in xs]
    y = Theirs().attention(*theirs, *map(widened, mask), causal=causal)
    model = attention_model(shapes, masked, causal=causal)
    nn.set_num_threads(1)
    found = both_passes(model, xs + mask, dy)
    for name, expected in zip(found, (y, *torch.autograd.grad(y, theirs, widened(dy)))):
        assert_close(found[name], expected.detach().numpy(), floor=0.5, name=name)
    nn.set_num_threads(3)
    assert_same_arrays(both_passes(model, xs + mask, dy), found)


def test_a_query_that_sees_no_key_gives_zeros(isa):
    zeros, v = np.zeros((1, 3, 1, 1)), np.reshape([9, 2, 4], (1, 3, 1, 1))
    model = attention_model([(1, 1)] * 3, causal=True)
    found = both_passes(model, [zeros, zeros, v, [[False, True, True]]], zeros + 1)
    assert_close(found["y"].ravel(), [0, 2, 3])
    assert_close(found["dv"].ravel(), [0, 1.5, 0.5])
    assert not found["dq"].any() and not found["dk"].any()


def test_masked_keys_may_hold_anything_and_scores_may_be_huge(rng):
    q, k, v = 100 * rng.standard_normal((3, 2, 150, 1, 8), np.float32)
    mask, model = np.arange(150) % 3 > [[0], [1]], attention_model([(1, 8)] * 3)
    expected = Theirs().attention(*map(widened, (q, k, v, mask))).numpy()
    k[~mask] = v[~mask] = np.nan
    assert_close(model.predict([q, k, v, mask]), expected, 2e-3)


def test_dropout_of_the_weights_is_the_same_in_both_passes(isa, rng):
    """With the identity for values, the output is the weights themselves."""
    length, rate = 100, 0.25
    q, k = rng.standard_normal((2, 2, length, 2, 4), np.float32)
    v = np.broadcast_to(np.eye(length, dtype=np.float32)[:, None], (2, length, 2, length))
    dy = rng.standard_normal(v.shape, np.float32)
    model = attention_model([(2, 4), (2, 4), (2, length)], False, dropout=rate)
    found = both_passes(model, [q, k, v], dy)
    kept = found["y"] != 0
    assert abs(kept.mean() - (1 - rate)) < 0.01
    for axis in range(4):
        assert abs(np.mean(kept == np.roll(kept, 1, axis)) - (rate**2 + (1 - rate) ** 2)) < 0.02
    theirs = [widened(x).requires_grad_() for x in (q, k, v)]
    weights = Theirs().attention(*theirs[:2], widened(v)) * widened(kept) / (1 - rate)
    y = torch.einsum("bqhk,bkhd->bqhd", weights, theirs[2])
    for name, expected in zip(found, (y, *torch.autograd.grad(y, theirs, widened(dy)))):
        assert_close(found[name], expected.detach().numpy(), name=name)
    assert (model.forward([q, k, v], training=True) != found["y"]).any()
    assert model.predict([q, k, v]).all()


def test_memory_grows_in_proportion_to_the_length():
    x = nn.Input((None, 32))
    model, sizes = nn.Model(x, nn.MultiHeadAttention(2, causal=True)(x)), []
    for length in (200, 2000):
        model.backward(model.forward(np.ones((1, length, 32)), training=True))
        sizes.append(runner_of(model).arena.memory.size)
    assert sizes[1] < 12 * sizes[0]


@pytest.mark.parametrize(
    ("shapes", "settings", "error", "message"),
    [
        ([(5, 8)] * 3, {}, ValueError, "q must have shape"),
        ([(5, 3, 4), (5, 2, 4), (5, 2, 4)], {}, ValueError, r"heads of k \(2\) must divide"),
        ([(5, 2, 4), (5, 2, 3), (5, 2, 3)], {}, ValueError, "agree in batch and size"),
        ([(5, 2, 4), (5, 2, 4), (6, 2, 4)], {}, ValueError, "k and v may differ in size only"),
        ([(5, 2, 4)] * 3, {"mask": nn.Input((5,))}, TypeError, "mask must hold booleans"),
        ([(5, 2, 4)] * 3, {"mask": nn.Input((5, 5), "bool")}, ValueError, "mask must have shape"),
        ([(5, 2, 4)] * 3, {"dropout": 2}, ValueError, "dropout must be between"),
    ],
)
def test_attention_refuses(shapes, settings, error, message):
    with pytest.raises(error, match=message):
        F.attention(*map(nn.Input, shapes), **settings)


def test_a_mask_of_another_length_is_refused_when_the_batch_comes():
    x = np.zeros((1, 4, 1, 2))
    with pytest.raises(ValueError, match=r"mask must have shape \(1, 4\), as k does, not \(1, 3\)"):
        attention_model([(1, 2)] * 3).predict([x, x, x, np.ones((1, 3), bool)])


def test_rope_turns_the_halves_by_position(isa, rng):
    x = nn.Input((None, 1, 4))
    y = nn.Model(x, F.rope(x)).predict(np.broadcast_to([1, 2, 3, 4], (1, 2, 1, 4)))
    assert_close(y[0, :, 0], [[1, 2, 3, 4], [-1.9841, 1.9599, 2.4624, 4.0198]], 2e-5)
    x = nn.Input((None, 3, 38))
    model, (values, dy) = nn.Model(x, F.rope(x, 500)), rng.standard_normal((2, 2, 700, 3, 38))
    expected = Theirs().rope(theirs := widened(values).requires_grad_(), 500)
    assert_close(model.forward(values, training=True), expected.detach().numpy(), 3e-7)
    expected.backward(widened(dy))
    assert_close(model.backward(dy, input_grad=True), theirs.grad.numpy(), 3e-7)
    with pytest.raises(ValueError, match="even size"):
        F.rope(nn.Input((4, 2, 3)))


@pytest.mark.parametrize(("padding_idx", "expected"), [(None, [5, 0, 4]), (0, [0, 0, 4])])
def test_an_embeddings_gradient_adds_up_by_id(padding_idx, expected):
    model = nn.Sequential([nn.Embedding(3, 1, padding_idx=padding_idx)], (3,), dtype="int32")
    assert (model.params["embedding.weight"][0] == 0).all() == (padding_idx == 0)
    model.forward([[2, 0, 2]], training=True)
    model.backward(np.reshape([1, 5, 3], (1, 3, 1)))
    assert model.grads["embedding.weight"].ravel().tolist() == expected
    for wrong in (3, -1):
        with pytest.raises(ValueError, match=f"embedding: the index {wrong} is out of range"):
            model.predict([[0, wrong, 0]])
    with pytest.raises(TypeError, match="takes int32 ids"):
        nn.Embedding(3, 1)(nn.Input((3,)))


def test_a_tied_head_has_one_weight_and_one_state(tmp_path):
    ids, layer = nn.Input((), dtype="int32"), nn.Embedding(2, 1)
    model = nn.Model(ids, layer.attend(layer(ids)))
    layer.params["weight"][...] = [[1], [2]]
    trainer = nn.Trainer(model, nn.GraphLoss(lambda logits, _: F.sum(logits)))
    trainer.step([0], None)
    assert {k: g.ravel().tolist() for k, g in model.grads.items()} == {"embedding.weight": [4, 1]}
    assert len(trainer.optimizer.parameter_states) == 1
    model.save(tmp_path / "tied.safetensors")
    assert (nn.load_model(tmp_path / "tied.safetensors").predict([1]) == model.predict([1])).all()


def test_the_layers_work_bare(rng):
    layer, ids = nn.Embedding(5, 3), np.array([[4, 0]], np.int32)
    layer.configure(ids, y := np.empty(layer.output_shape(ids.shape), np.float32))
    layer.forward(False)
    assert (y == layer.params["weight"][ids]).all()
    layer, x = nn.MultiHeadAttention(2, causal=True), rng.standard_normal((2, 5, 8))
    y, dx = run_bare(layer, x)
    expected = Theirs().call(layer, theirs := widened(x).requires_grad_())
    expected.sum().backward()
    assert_close(y, expected.detach().numpy())
    assert_close(dx, theirs.grad.numpy())


def test_attention_to_a_context_is_pytorchs_layer(rng):
    inputs = [nn.Input((None, 12)), nn.Input((None,), "bool"), nn.Input((None, 12))]
    layer = nn.MultiHeadAttention(3)
    model = nn.Model(inputs, layer(inputs[0], mask=inputs[1], context=inputs[2]))
    x, context = rng.standard_normal((2, 4, 12)), rng.standard_normal((2, 7, 12))
    mask, p = np.arange(7) < [[7], [2]], layer.params
    theirs = torch.nn.MultiheadAttention(12, 3, batch_first=True, dtype=torch.float64)
    parts = ("query", "key", "value")
    state = {
        "in_proj_weight": np.concatenate([p[f"{name}.weight"].T for name in parts]),
        "in_proj_bias": np.concatenate([p[f"{name}.bias"] for name in parts]),
        "out_proj.weight": p["output.weight"].T,
        "out_proj.bias": p["output.bias"],
    }
    theirs.load_state_dict({key: widened(array) for key, array in state.items()})
    expected, _ = theirs(*map(widened, (x, context, context, ~mask)))
    assert_close(model.predict([x, mask, context]), expected.detach().numpy())


@pytest.mark.parametrize("causal", [False, True])
def test_a_transformer_is_saved_and_exported(causal, rng, tmp_path):
    ids, mask = nn.Input((None,), "int32"), nn.Input((None,), "bool")
    tokens = nn.Embedding(11, 8, padding_idx=0)
    layer = nn.MultiHeadAttention(4, kv_heads=2, causal=causal, rope_theta=100, dropout=0.5)
    x = tokens(ids)
    model = nn.Model({"ids": ids, "mask": mask}, tokens.attend(x + layer(nn.RMSNorm()(x), mask)))
    batch = {"ids": rng.integers(11, size=(3, 6), dtype=np.int32), "mask": rng.random((3, 6)) < 0.6}
    batch["mask"][0] = False
    model.save(tmp_path / "model.safetensors")
    expected = model.predict(batch)
    assert (nn.load_model(tmp_path / "model.safetensors").predict(batch) == expected).all()
    nn.onnx.export(model, tmp_path / "model.onnx")
    assert_close(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, batch)[0], expected
    )


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_softmax_of_arrays(axis, rng):
    x = 30 * rng.standard_normal((3, 5, 19), np.float32)
    expected = widened(x).softmax(axis).numpy()
    assert_close(nn.ops.softmax(x, axis), expected)
    assert nn.ops.softmax(x, axis, out=x) is x
    assert_close(x, expected)


@pytest.mark.parametrize("cuts", [(0, 2, 5, 6), (1, 3, 4), (0, 2, 2, 6)])
def test_the_gradients_of_neighbouring_slices_are_joined(cuts, rng):
    x = nn.Input((None, 6, 2))
    model = nn.Model(x, [x[:, :, start:end] * 2 for start, end in itertools.pairwise(cuts)])
    with compiled_calls() as calls:
        ys = model.forward(values := rng.standard_normal((2, 3, 6, 2)), training=True)
    inside = (np.arange(6) >= cuts[0]) & (np.arange(6) < cuts[-1])
    assert_close(model.backward(ys, input_grad=True), 4 * values * inside[:, None])
    assert "add" not in [call.arguments.get("kind") for call in calls]


def test_the_gradient_of_a_narrow_weight(rng):
    x, dy = rng.standard_normal((3, 50, 200)), rng.standard_normal((3, 50, 4))
    run_bare(layer := nn.Dense(4), x, dy)
    assert_close(layer.grads["weight"], np.einsum("bti,bto->io", x, dy))
