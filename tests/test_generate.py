import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .pretrained_folders import LONGEST, write_folder

ODDS = np.array([0.1, 0.5, 0.15, 0.25])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="module")
def model(folder):
    return nn.from_pretrained(folder, "generate")


def test_each_new_token_is_the_likeliest_after_those_that_fit(model):
    row = nn.generate(model, [3, 4], LONGEST + 3)
    assert row[:2].tolist() == [3, 4] and len(row) == LONGEST + 5
    for end in range(2, len(row)):
        assert row[end] == model.predict(row[None, :end][:, -LONGEST:])[0, -1].argmax()
    assert nn.generate(model, [[3, 4]], 3).tolist() == [row[:5].tolist()]
    assert nn.generate(model, [3, 4], 0).tolist() == [3, 4]


def counter(length):
    """The next token is the sum of those that it sees, up to 9."""
    ids, mask = nn.Input((length,), dtype="int32"), nn.Input((length,), dtype="bool")
    steps = F.arange(F.size(ids, 1))
    sums = (ids * mask) @ (steps[:, None] <= steps)
    return nn.Model([mask, ids], -F.abs(sums[:, :, None] - F.arange(10)))


def test_a_model_of_ones_own():
    assert nn.generate(counter(None), [1], 4).tolist() == [1, 1, 2, 4, 8]
    assert nn.generate(counter(None), [1], 5, context=2).tolist() == [1, 1, 2, 3, 5, 8]
    assert nn.generate(counter(3), [1], 4).tolist() == [1, 1, 2, 4, 7]
    assert nn.generate(counter(None), [1], 9, stop_ids=[4, 7]).tolist() == [1, 1, 2, 4]
    assert nn.generate(counter(None), [1], 9, stop_ids=1).tolist() == [1, 1]


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"temperature": 1}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"temperature": 1, "top_k": 3}, ODDS * [0, 1, 1, 1]),
        ({"temperature": 1, "top_p": 0.7}, ODDS * [0, 1, 0, 1]),
        ({"temperature": 1, "min_p": 0.25}, ODDS * [0, 1, 1, 1]),
        ({"temperature": 0.5, "min_p": 0.2}, ODDS**2 * [0, 1, 0, 1]),
    ],
)
def test_tokens_are_drawn_by_their_odds(options, expected):
    ids = nn.Input((1,), dtype="int32")
    model = nn.Model(ids, 0 * ids[:, :, None] + np.log(ODDS))
    row = nn.generate(model, [0], 1000, **options)
    shares = np.bincount(row[1:], minlength=4) / 1000
    np.testing.assert_allclose(shares, expected / np.sum(expected), rtol=0.3)
    assert np.array_equal(nn.generate(model, [0], 30, **options), row[:31])
    other = nn.generate(model, [0], 30, seed=1, **options)
    assert np.array_equal(other, row[:31]) == (shares.max() == 1)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"prompt_ids": []}, "prompt_ids must be one row"),
        ({"prompt_ids": [[1], [2]]}, "prompt_ids must be one row"),
        ({"prompt_ids": [0.5]}, "prompt_ids must hold whole numbers"),
        ({"prompt_ids": "text"}, "prompt_ids must hold real numbers"),
        ({"prompt_ids": [10**6]}, "range"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 2}, "top_p"),
        ({"min_p": 2}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"stop_ids": "end"}, "stop_ids"),
        ({"model": "gpt2"}, "model must be a Model"),
    ],
)
def test_bad_arguments(arguments, message, model):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.generate(**{"model": model, "prompt_ids": [1], "max_new_tokens": 2} | arguments)


@pytest.mark.parametrize("task", ["features", "classify"])
def test_only_a_language_model_generates(task, folder):
    with pytest.raises(ValueError, match="logits at every position"):
        nn.generate(nn.from_pretrained(folder, task), [1], 2)
