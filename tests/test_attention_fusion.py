"""Attention that is spelt out becomes one operation, and gives what its parts give."""

import math
from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import passes

from .device import Device
from .support import assert_close, compiled_calls

LOWEST = float(np.finfo(np.float32).min)
TRIANGLE = np.tri(200, dtype=np.float32)


def places(s):
    return F.arange(F.size(s, -2))[:, None], F.arange(F.size(s, -1))


def cut(table, s):
    return F.asarray(table)[None, None, : F.size(s, -2), : F.size(s, -1)]


def earlier(s):
    query, key = places(s)
    return key <= query


def keys(m):
    return m[:, None, None]


def plain(change):
    return lambda s, m: F.softmax(change(s, m))


def zeroed(s, m):
    seen = earlier(s) & keys(m)
    return F.where(seen, F.softmax(F.where(seen, s, LOWEST)), 0)


def without_nan(s, m):
    weights = F.softmax(s + F.where(earlier(s), 0.0, -math.inf))
    return F.where(F.not_equal(weights, weights), 0, weights)


def regrouped(s, m):
    flat = F.reshape(s + F.where(keys(m), 0.0, -3.0), (-1, F.size(s, 2), F.size(s, 3)))
    return F.reshape(F.softmax(flat + F.sum(m, 0) / 5), (-1, 2, F.size(s, 2), F.size(s, 3)))


def learnt_bias(s):
    query, key = places(s)
    return F.permute_dims(nn.Embedding(200, 2)(abs(query - key)), (2, 0, 1))


# From the scores and the mask of real keys to the weights; and what attention should be given.
FUSED = {
    "scaled": (plain(lambda s, m: 0.3 * s / 2), ""),
    "a stored triangle": (
        plain(lambda s, m: F.where(cut(TRIANGLE, s) == 0, -math.inf, s)),
        "causal",
    ),
    "a finite triangle": (plain(lambda s, m: F.where(earlier(s), s, -1e9) / 2), "causal"),
    "an added triangle": (plain(lambda s, m: (1 - cut(TRIANGLE, s)) * LOWEST + s), "causal"),
    "a shifted triangle": (
        plain(lambda s, m: F.where(places(s)[1] - places(s)[0] <= 1, s, -math.inf)),
        "bias",
    ),
    "an upper triangle": (plain(lambda s, m: F.where(cut(TRIANGLE.T, s), s, -math.inf)), "bias"),
    "one row of a triangle": (
        plain(lambda s, m: F.where(cut(TRIANGLE, s)[:, :, :1], s, -math.inf)),
        "bias",
    ),
    "filled keys": (plain(lambda s, m: F.where(keys(m), s, -1e9)), "mask"),
    "filled queries": (plain(lambda s, m: F.where(~m[:, None, :, None], -1e9, s)), "bias"),
    "filled twice": (
        plain(lambda s, m: F.where(earlier(s), F.where(keys(m), s, -1e9), -1e9)),
        "bias",
    ),
    "added keys": (plain(lambda s, m: s + (1.0 - keys(m)) * LOWEST), "bias"),
    "two added masks": (
        plain(lambda s, m: s + F.where(earlier(s), 0.0, -1e30) + F.where(keys(m), 0.0, -1e30)),
        "bias",
    ),
    "a learnt bias": (
        plain(lambda s, m: F.where(earlier(s), (s + learnt_bias(s)) * 0.5, -math.inf)),
        "bias causal",
    ),
    "zeroed": (zeroed, "causal mask"),
    "without NaN": (without_nan, "causal"),
    "regrouped": (regrouped, "bias"),
}
LEFT_ALONE = {
    "a mild fill": plain(lambda s, m: F.where(keys(m), s, -5)),
    "a fill beside a bias": plain(lambda s, m: F.where(earlier(s), s, -1e9) - 1e9 * ~keys(m)),
    "a fill after a bias": plain(lambda s, m: F.where(earlier(s), s + -1e9 * ~keys(m), -1e9)),
    "a negative scale": plain(lambda s, m: (s + earlier(s)) * -1),
    "a cap": plain(lambda s, m: F.tanh(s)),
    "another axis": lambda s, m: F.softmax(s, -2),
    "weights that are read twice": lambda s, m: (w := F.softmax(s)) * F.max(w),
    "other zeros": lambda s, m: F.where(keys(m), F.softmax(F.where(earlier(s), s, -1e9)), 0),
}


def model_with(weigh):
    x, mask = nn.Input((None, 6)), nn.Input((None,), "bool")
    heads = (F.reshape(nn.Dense(width)(x), (None, None, 2, -1)) for width in (8, 8, 6))
    q, k, v = (F.permute_dims(each, (0, 2, 1, 3)) for each in heads)
    return nn.Model([x, mask], weigh((q * 0.7) @ k.mT, mask) @ v)


def batch_of(rows, length):
    """Has a row that starts with padding, and one that is all padding."""
    rng = np.random.default_rng(length)
    mask = rng.random((rows, length)) < 0.7
    mask[0, : length // 2], mask[1:2] = False, False
    return [rng.standard_normal((rows, length, 6)), mask]


def results(model, batch):
    y = model.forward(batch, training=True)
    dx, _ = model.backward(np.cos(np.arange(y.size)).reshape(y.shape), input_grad=True)
    return [y, dx, np.concatenate([gradient.ravel() for gradient in model.grads.values()])]


def compared_calls(weigh, sizes):
    batches = [batch_of(*pair) for pair in sizes]
    with mock.patch.object(passes, "with_attention_fused", lambda graph: graph):
        parts = model_with(weigh)
        expected = [results(parts, batch) for batch in batches]
    whole = model_with(weigh)
    with compiled_calls() as calls:
        found = [results(whole, batch) for batch in batches[:1]]
    found += [results(whole, batch) for batch in batches[1:]]
    for ours, theirs in zip(found, expected):
        for array, reference in zip(ours, theirs):
            assert_close(array, reference, 2e-5, floor=1)
    return [call.arguments for call in calls if call.action == "attention"]


@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused_gives_the_same_at_any_size(name):
    weigh, given = FUSED[name]
    (arguments,) = compared_calls(weigh, [(3, 7), (2, 170), (1, 1)])
    found = [key for key in ("bias", "causal", "mask") if arguments.get(key, False) is not False]
    assert found == given.split()


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_would_change_is_left_alone(name):
    assert not compared_calls(LEFT_ALONE[name], [(3, 7)])


def test_dropout_is_fused_and_keeps_its_rate():
    x = nn.Input((None, 4))
    weights = nn.Dropout(0.25)(F.softmax(x @ x.mT * 1e-8))
    model, ones = nn.Model(x, weights @ x), np.ones((50, 100, 4), np.float32)
    with compiled_calls() as calls:
        y = model.forward(ones, training=True)
    assert [call.arguments["dropout"] for call in calls if call.action == "attention"] == [0.25]
    np.testing.assert_allclose([y.mean(), y.std()], [1, (0.25 / 0.75 / 100) ** 0.5], atol=0.004)
    assert_close(model.predict(ones), ones)


def test_a_mask_that_is_a_weight_may_change():
    holder = nn.Embedding(7, 7)
    model = model_with(plain(lambda s, m: F.where(holder.weight("weight") > 0, s, -math.inf)))
    holder.trainable, batch = False, batch_of(2, 7)
    holder.params["weight"][...] = np.tri(7)
    causal = model.predict(batch)
    holder.params["weight"][...] = 1
    assert not np.allclose(model.predict(batch)[:, :, 0], causal[:, :, 0])


def test_a_device_runs_it(tmp_path):
    trainer = nn.Trainer(model_with(FUSED["filled keys"][0]), nn.MeanSquaredError())
    batch = batch_of(2, 3), np.ones((2, 2, 3, 3))
    trainer.export(tmp_path / "net.nnacl", *batch)
    assert Device(tmp_path / "net.nnacl").step(*batch) == trainer.step(*batch)
