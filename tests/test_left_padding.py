"""Classifiers that read the first token find it wherever the padding lies."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._compiler import passes

from .pretrained_folders import batch, write_folder
from .support import assert_close


def logits_and_gradients(model, x):
    logits = model.forward(x, training=True)
    model.backward(np.cos(np.arange(logits.size)).reshape(logits.shape))
    return {"logits": logits} | {key: grad.copy() for key, grad in model.grads.items()}


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "mpnet"])
def test_rows_padded_on_the_left_give_what_those_on_the_right_give(kind, tmp_path):
    model, right = (
        nn.from_pretrained(write_folder(tmp_path, kind), "classify", dropout=0),
        batch(kind),
    )
    padding = (right["attention_mask"] == 0).sum(1)
    expected = logits_and_gradients(model, right)
    assert len(np.unique(expected["logits"], axis=0)) == len(padding)
    for shifts in (padding, padding // 2):
        moved = {key: np.stack([*map(np.roll, rows, shifts)]) for key, rows in right.items()}
        for key, found in logits_and_gradients(model, moved).items():
            assert_close(found, expected[key], 1e-4, floor=0.1, name=key)


@pytest.mark.parametrize("name", ["only_positions_read", "without_padding"])
def test_a_classifier_still_skips_what_it_does_not_read(name, tmp_path, monkeypatch):
    def flops():
        trainer = nn.Trainer(nn.from_pretrained(write_folder(tmp_path, "bert"), "classify"))
        profile = trainer.profile(batch("bert"), [0, 1, 2, 0], repeats=1)
        return sum(layer.flops for layer in profile.layers)

    with_the_pass = flops()
    monkeypatch.setattr(passes, name, lambda graph, *_: graph)
    assert with_the_pass < 0.9 * flops()
