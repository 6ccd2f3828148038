"""Frozen matrices are packed once, and yet every write to them counts."""

import copy

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._compiler import packing
from nnacl_py._operations import packed
from nnacl_py.layers._base import parameters_of

from .support import assert_same_arrays, run_bare

X = np.random.default_rng(0).standard_normal((16, 40), np.float32)
Y = np.arange(16) % 3


def half_frozen():
    model = nn.Sequential([nn.Dense(70), nn.Dense(33, name="ice"), nn.Dense(3)], (40,))
    model.get_layer("ice").trainable = False
    return model


def forms_of(layer):
    return [
        form
        for key, form in packed._existing.items()
        if key[0] == id(parameters_of(layer)["weight"])
    ]


def test_both_passes_use_a_packed_form_and_keep_their_bits(isa, monkeypatch):
    model, plain = half_frozen(), half_frozen()
    trainer = nn.Trainer(model)
    losses = [trainer.step(X, Y)]
    forms = forms_of(model.get_layer("ice"))
    assert [form.is_current[0] for form in forms] == [1, 1]
    for form in forms:
        form._pack = None  # packing again would now fail
    losses.append(trainer.step(X, Y))
    monkeypatch.setattr(packing, "MOST_PACKED_FLOATS", 0)
    reference = nn.Trainer(plain)
    assert [reference.step(X, Y) for _ in losses] == losses
    assert not forms_of(plain.get_layer("ice"))
    assert_same_arrays(model.state_dict(), plain.state_dict())


def thaw_and_train(model):
    model.trainable = True
    nn.Trainer(model).step(X, Y)
    model.get_layer("ice").trainable = False


@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.params["ice.weight"].fill(2),
        lambda model: model.get_layer("ice").params["weight"].T[3].fill(2),
        lambda model: model.load_state_dict({"ice.weight": np.ones((70, 33))}, strict=False),
        thaw_and_train,
    ],
)
def test_a_write_counts(write):
    model = half_frozen()
    before = model.forward(X)
    write(model)
    assert np.array_equal(model.forward(X), copy.deepcopy(model).forward(X))
    assert not np.array_equal(model.forward(X), before)


@pytest.mark.parametrize("hold", [lambda w: w, lambda w: w.T[1:], lambda w: w.reshape(-1).data])
def test_so_does_one_through_a_view_that_was_taken_long_before(hold):
    model = half_frozen()
    held = hold(model.params["ice.weight"])
    for value in range(3):
        np.asarray(held)[...] = value
        assert np.array_equal(model.forward(X), copy.deepcopy(model).forward(X))
    np.asarray(held)[...] = 7
    del held
    assert np.array_equal(model.forward(X), copy.deepcopy(model).forward(X))
    assert [form.is_current[0] for form in forms_of(model.get_layer("ice"))] == [1]


def test_a_bare_layer_sees_writes_too():
    layer = nn.Dense(5, use_bias=False)
    layer.trainable = False
    y, dx = run_bare(layer, np.ones((8, 4)))
    layer.params["weight"][...] = 3
    layer.forward(True)
    layer.backward()
    assert (y == 12).all() and (dx == 15).all()
