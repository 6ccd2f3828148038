"""Computing only the position that is read must change nothing but rounding."""

from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import passes

from .support import assert_close, compiled_calls, slow
from .test_padding import WIDTH, body, results


def masked(x, mask):
    return F.where(mask[:, :, None], x, 0)


def broadcasting(x, mask):
    places = nn.Dense(WIDTH)(nn.Embedding(80, 3)(F.arange(F.size(x, 1))))
    summary = nn.Dense(WIDTH)(F.sum(x, 1, keepdims=True))
    in_heads = F.reshape(nn.Dense(WIDTH)(x * places + summary), (None, None, 3, 4))
    return nn.Dropout(0.5)(in_heads + nn.Dense(WIDTH)(places[None])[..., None, :4])[:, -1, 1:]


def normalised(x, mask):
    return masked(nn.Dense(3)(x / F.sqrt(F.sum(x * x, -1, keepdims=True))), mask)[:, 0]


# Each with whether the last feed-forward layer is then narrowed.
ENDINGS = {
    "the first": (lambda x, mask: x[:, 0], True),
    "the last": (lambda x, mask: nn.Dropout(0.5)(x)[:, -1], True),
    "the first, masked": (lambda x, mask: masked(nn.Dropout(0.5)(x), mask)[:, 0], True),
    "the last, filled": (lambda x, mask: F.where(mask[..., None], x, -9.0)[:, -1, 2:5], True),
    "masked earlier": (lambda x, mask: nn.Dense(3)(masked(x, mask))[:, 0], False),
    "two": (lambda x, mask: x[:, 0] + x[:, -1], False),
    "one and all": (lambda x, mask: x[:, 0] + F.mean(x, 1), False),
    "one row": (lambda x, mask: x[:1, 0] + F.sum(mask * 0.0, 1, keepdims=True), False),
    "undefined at zero": (normalised, False),
    "broadcast operands": (broadcasting, False),
}


def model_of(ending, causal=False):
    ids, mask = nn.Input((None,), "int32"), nn.Input((None,), "bool")
    return nn.Model([ids, mask], ending(body(ids, mask, causal), mask))


def calls_of(model, batch, length):
    with compiled_calls() as calls:
        model.forward([np.ones((batch, length), int), np.ones((batch, length), bool)])
    return calls


def check_against_all_positions(ending, causal=False):
    found = results(model_of(ending, causal))
    with mock.patch.object(passes, "only_positions_read", lambda graph: graph):
        expected = results(model_of(ending, causal))
    for ours, whole in zip(found, expected):
        for key in whole:
            assert_close(ours[key], whole[key], 2e-5, floor=1, name=key)


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.parametrize("causal", [slow(False), True])
def test_results_gradients_and_dropout_masks_stay(name, causal):
    check_against_all_positions(ENDINGS[name][0], causal)


@pytest.mark.parametrize("name", ENDINGS)
def test_products_take_one_row_of_each_sequence(name):
    ending, is_narrowed = ENDINGS[name]
    calls = [c.arguments for c in calls_of(model_of(ending), 2, 7) if c.action == "matmul"]
    (widest,) = [call for call in calls if call["columns"] == 2 * WIDTH]
    assert (widest["rows"] == 2) == is_narrowed


def test_earlier_layers_still_leave_out_the_padding():
    def ending(x, mask):
        x += nn.MultiHeadAttention(2, dropout=0.3)(x, mask)
        return masked(nn.Dense(WIDTH)(x), mask)[:, 0]

    first, last = [c.arguments for c in calls_of(model_of(ending), 2, 7) if c.action == "attention"]
    assert first["packed"] and last["queries"] == 1
    check_against_all_positions(ending)
