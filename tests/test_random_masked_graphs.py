"""Random graphs of tokens with several masks give what they give without leaving out padding."""

import copy
import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import passes

from .conftest import EFFORT
from .support import assert_close, compiled_calls

WIDTH = 4


def masked_mean(x, mask):
    weights = F.where(mask, 1.0, 0.0)[:, :, None]
    return F.sum(x * mask[:, :, None], 1) / (F.sum(weights, 1) + 1)


def results(model, batches):
    """Of separate passes and of whole steps, on plans that have served other counts before."""
    model, found = copy.deepcopy(model), {}
    trainer = nn.Trainer(model, nn.MeanSquaredError(), nn.SGD(0))
    for i, batch in enumerate(batches):
        found[i, "predicted"] = model.predict(batch)
        found[i, "y"] = y = model.forward(batch, training=True)
        model.backward(np.cos(y))
        found |= {(i, key): grad.copy() for key, grad in model.grads.items()}
        found[i, "loss"] = trainer.step(batch, np.ones_like(y))
        found |= {(i, "step", key): grad.copy() for key, grad in model.grads.items()}
    return found


def check_against_whole_rows(model, batches):
    """Returns how many masks a training pass packs by."""
    with compiled_calls() as calls:
        copy.deepcopy(model).forward(batches[0], training=True)
    found = results(model, batches)
    with mock.patch.object(passes, "without_padding", lambda graph, _: graph):
        expected = results(model, batches)
    for key, whole in expected.items():
        assert_close(found[key], whole, 1e-4, floor=1, name=str(key))
    return sum(call.action == "find_real" for call in calls)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_two_towers_with_a_mask_each(order, rng):
    side, ids = nn.Input((3,)), [nn.Input((None,), "int32") for _ in range(2)]
    terms = [nn.Dense(WIDTH)(side)]  # it takes in a sum, and so draws that tower forward
    terms += [masked_mean(nn.Dense(WIDTH)(nn.Embedding(9, WIDTH)(x)), x != 0) for x in ids]
    a, b, c = (terms[i] for i in order)
    model = nn.Model([side, *ids], a + b + c)
    batches = [
        [rng.random((3, 3)), *(rng.integers(9, size=(3, n)) * (np.arange(n) % 2) for n in lengths)]
        for lengths in [(7, 5), (7, 5), (6, 6)]
    ]
    assert check_against_whole_rows(model, batches) == 2


@st.composite
def problems(draw):
    """All masks have one length, so that any of them may meet any tensor."""
    count = draw(st.integers(2, 3))
    ids = [nn.Input((None,), "int32") for _ in range(count)]
    masks, shared = [x != 0 for x in ids], nn.Dense(WIDTH)
    tensors = [(nn.Dense(WIDTH)(nn.Embedding(9, WIDTH)(x)), mask) for x, mask in zip(ids, masks)]
    growths = [
        lambda x, mask, other: nn.Dense(WIDTH, activation="tanh")(x),
        lambda x, mask, other: shared(x),
        lambda x, mask, other: nn.Dropout(0.3)(nn.LayerNorm(eps=0.1)(x)),
        lambda x, mask, other: x + nn.MultiHeadAttention(2, rope_theta=50)(x, mask),
        lambda x, mask, other: nn.Dense(WIDTH)(x) + other[0],
        lambda x, mask, other: nn.Dense(WIDTH)(x * masked_mean(*other)[:, None]),
        lambda x, mask, other: nn.Dense(WIDTH)(F.where(other[1][:, :, None], other[0], 0) + x),
    ]
    for _ in range(draw(st.integers(1, 6))):
        place, other = draw(st.integers(0, count - 1)), draw(st.sampled_from(tensors))
        x, mask = tensors[place]
        tensors[place] = draw(st.sampled_from(growths))(x, mask, other), mask
    ends = draw(st.permutations([masked_mean(*pair) for pair in tensors]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    batches = [
        [
            rng.integers(1, 9, shape) * (rng.random(shape) < rng.choice([0, 0.3, 0.7, 1]))
            for _ in ids
        ]
        for shape in [(3, 6), (3, 6), (2, 9)]
    ]
    return nn.Model(ids, sum(ends)), batches


@settings(max_examples=7 * EFFORT)
@given(problems())
def test_random_graphs_with_several_masks(problem):
    check_against_whole_rows(*problem)
