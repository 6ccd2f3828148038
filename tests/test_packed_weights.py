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


def wide_and_frozen():
    layers = [nn.Dense(500), nn.Dense(210, name="ice"), nn.Dense(3)]
    model = nn.Sequential(layers, (40,))
    model.get_layer("ice").trainable = False
    return model


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_frozen_weights_are_quantised_once_with_the_same_bits(precision, isa, monkeypatch, rng):
    x, y = rng.standard_normal((150, 40), np.float32), np.arange(150) % 3

    def trained():
        model = wide_and_frozen()
        trainer = nn.Trainer(model, precision=precision)
        for threads, rows in [(1, 150), (5, 150), (2, 70)]:
            nn.set_num_threads(threads)
            trainer.step(x[:rows], y[:rows])
            model.params["ice.weight"][3] = threads
        return trainer.model

    model = trained()
    forms = forms_of(model.get_layer("ice"))
    assert [form.is_current[0] for form in forms] == [packed.CURRENT_INTEGERS] * 2
    monkeypatch.setattr(packing, "MOST_PACKED_FLOATS", 0)
    monkeypatch.setattr(packing, "SHARE_FOR_INT8", 0)
    assert_same_arrays(model.state_dict(), trained().state_dict())


def test_products_read_the_quantised_form(isa, rng):
    model, x = wide_and_frozen(), rng.standard_normal((150, 40), np.float32)
    assert np.ptp(model.predict(x, batch_size=150, precision="int16"), axis=0).all()
    forms_of(model.get_layer("ice"))[0].array[...] = 0
    assert not np.ptp(model.predict(x, batch_size=150, precision="int16"), axis=0).any()


@pytest.mark.parametrize(
    ("settings", "forms"),
    [({"precision": "int8"}, 1), ({"precision": "int16"}, 0), ({"memory_limit": 10**8}, 0)],
)
def test_copies_take_at_most_half_as_much_as_large_weights(settings, forms, monkeypatch, rng):
    monkeypatch.setattr(packing, "MOST_PACKED_FLOATS", 10**7 if "memory_limit" in settings else 0)
    trainer = nn.Trainer(model := wide_and_frozen(), **settings)
    trainer.step(rng.standard_normal((150, 40), np.float32), np.arange(150) % 3)
    assert len(forms_of(model.get_layer("ice"))) == forms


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
