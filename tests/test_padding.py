"""Leaving out the padding must change nothing but rounding."""

from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import passes
from nnacl_py._model.model import runner_of

from .support import assert_close, assert_same_arrays, compiled_calls, slow

WIDTH = 12


def body(ids, mask, causal=False):
    x = nn.Embedding(9, WIDTH)(ids) + nn.Embedding(80, WIDTH)(F.arange(F.size(ids, 1)))
    x = nn.Dropout(0.2)(nn.LayerNorm()(x))
    x += nn.MultiHeadAttention(2, kv_heads=1, causal=causal, rope_theta=50, dropout=0.3)(x, mask)
    both = nn.Dense(2 * WIDTH)(nn.RMSNorm()(x))
    gated = F.silu(both[..., :WIDTH]) * both[..., WIDTH:]
    return x + nn.Dense(WIDTH)(F.concat([gated, x * 2], -1))


ENDINGS = {
    "where": lambda x, mask: F.where(mask[:, :, None], x, 0),
    "pooled": lambda x, mask: F.sum(x * mask[:, :, None], 1),
    "filled": lambda x, mask: F.max(F.where(mask[..., None], x, -9.0), 1),
}
MASKS = {
    "boolean": lambda ids, given: given,
    "from the ids": lambda ids, given: ids != 0,
}


def model_of(ending, masking=MASKS["boolean"], causal=False, dtype="bool"):
    ids, given = nn.Input((None,), "int32"), nn.Input((None,), dtype)
    mask = masking(ids, given)
    return nn.Model([ids, given], ending(body(ids, mask, causal), mask))


def batches(rng):
    for shape, share in [((3, 70), 0.4), ((3, 70), 1), ((3, 70), 0), ((2, 5), 0.7), ((1, 1), 1)]:
        mask = rng.random(shape) < share
        yield [rng.integers(1, 9, shape) * mask, mask]


def results(model):
    found = []
    for batch in batches(rng := np.random.default_rng(0)):
        y = model.forward(batch, training=True)
        model.backward(rng.standard_normal(y.shape))
        grads = {key: grad.copy() for key, grad in model.grads.items()}
        found.append(grads | {"y": y, "predicted": model.predict(batch)})
    return found


def check_against_whole_rows(make):
    with compiled_calls() as calls:
        found = results(make())
    with mock.patch.object(passes, "without_padding", lambda graph, _: graph):
        expected = results(make())
    for ours, whole in zip(found, expected):
        for key in whole:
            assert_close(ours[key], whole[key], 2e-5, floor=1, name=key)
    return [call.arguments["packed"] for call in calls if call.action == "attention"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("masking", MASKS)
@pytest.mark.parametrize("causal", [False, slow(True)])
def test_results_and_dropout_masks_stay(ending, masking, causal):
    packed = check_against_whole_rows(lambda: model_of(ENDINGS[ending], MASKS[masking], causal))
    assert packed[0]


def test_a_mask_of_integers_serves_too():
    assert check_against_whole_rows(lambda: model_of(ENDINGS["where"], dtype="int32"))[0]


@pytest.mark.parametrize(
    "ending",
    [
        lambda x, mask: x,
        lambda x, mask: F.where(mask[:, :, None], 0, x),
        lambda x, mask: F.where(mask[:, ::-1, None], x, 0),
        lambda x, mask: F.where(mask[:, :, None], x[:, ::-1], 0),
        lambda x, mask: F.where(mask[:, :, None], x, x),
        lambda x, mask: F.where(mask[:, :, None], x - F.mean(x, 1, keepdims=True), 0),
        lambda x, mask: F.where(mask[:, :, None], nn.BatchNorm()(F.concat([x, x], 1))[:, ::2], 0),
        lambda x, mask: x * (mask[:, :, None] + 1),
    ],
)
def test_padding_that_is_read_is_computed(ending):
    assert not any(check_against_whole_rows(lambda: model_of(ending)))


def test_bits_depend_neither_on_threads_nor_on_earlier_batches():
    nn.set_num_threads(1)
    expected = results(model_of(ENDINGS["pooled"]))
    nn.set_num_threads(3)
    model = model_of(ENDINGS["pooled"])
    results(model)
    runner_of(model).counter[1] = 0
    for ours, first in zip(results(model), expected):
        assert_same_arrays(ours, first)


def test_dense_layers_do_work_for_real_tokens_alone():
    model, ids = model_of(ENDINGS["pooled"]), np.ones((4, 20), int)

    def flops(real):
        mask = np.broadcast_to(np.arange(20) < real, ids.shape)
        profile = nn.Trainer(model).profile([ids, mask], [0] * 4, repeats=1)
        return sum(layer.flops for layer in profile.layers if layer.name.startswith("dense"))

    assert flops(20) == 4 * flops(5) > 0


def test_axes_that_only_have_the_masks_sizes_are_no_tokens(rng):
    x, mask, dense = nn.Input((3, 2)), nn.Input((3,), "bool"), nn.Dense(2)
    model = nn.Model([x, mask], F.where(mask[:, :, None, None], dense(x), 0))
    x, mask = rng.standard_normal((3, 3, 2)), np.eye(3, dtype=bool)
    y = x @ dense.params["weight"] + dense.params["bias"]
    assert_close(model.forward([x, mask], training=True), np.where(mask[..., None, None], y, 0))
