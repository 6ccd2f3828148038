"""Models with several inputs and outputs, shared parts and free axes, as users drive them."""

import copy
import gc
import pickle
import re
import weakref
from unittest import mock

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._compiler import arena
from nnacl_py._model.model import runner_of

from .support import Scale, assert_close, assert_same_arrays
from .test_composed_layers import Block, Tagger


def two_headed(noisy=False):
    a, ids = nn.Input((None, 4)), nn.Input((None,), dtype="int32")
    hidden = Block(4)(a) * (ids > 0)[..., None]
    if noisy:
        hidden = nn.Dropout(0.2)(nn.BatchNorm()(hidden)) + F.random_normal_like(hidden)
    heads = [nn.Dense(3)(F.mean(hidden, 1)), nn.Dense(1)(hidden)]
    return nn.Model({"a": a, "ids": ids}, heads)


def trainer_of(model, **settings):
    losses = [nn.SoftmaxCrossEntropy(), nn.MeanSquaredError()]
    return nn.Trainer(model, losses, nn.Adam(0.02), loss_weights=[1, 0.1], **settings)


def data(rows=24, length=5):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=rows)
    a = rng.standard_normal((rows, length, 4), np.float32) + 2 * np.eye(4)[labels, None]
    return {"a": a, "ids": rng.integers(5, size=(rows, length))}, [labels, a[..., :1]]


class Ragged:
    """Each batch has the length that its first row asks for."""

    def __init__(self, arrays, interrupt_at=None):
        self.arrays, self.reads_left = arrays, interrupt_at

    def __len__(self):
        return 24

    def __getitem__(self, rows):
        if self.reads_left is not None:
            self.reads_left -= 1
            if self.reads_left == 0:
                raise KeyboardInterrupt

        def cut(array):
            return array[rows, : 1 + rows[0] % 5] if array.ndim > 1 else array[rows]

        if isinstance(self.arrays, dict):
            return {key: cut(array) for key, array in self.arrays.items()}
        return [cut(array) for array in self.arrays]


@pytest.mark.parametrize("pack", [list, tuple, lambda parts: dict(zip("ba", parts))])
def test_every_method_takes_and_gives_the_models_structures(pack, rng):
    a, flag = nn.Input((2,)), nn.Input((), "bool")
    model = nn.Model(pack([a, flag]), pack([F.where(flag[:, None], a, 0), F.sum(a > 0, 1)]))
    x = rng.standard_normal((9, 2), np.float32)
    given, kind = pack([x, x[:, 0] > 0]), dict if isinstance(model.input, dict) else list

    def unpacked(found):
        assert type(found) is kind and (kind is list or list(found) == ["b", "a"])
        return found if kind is list else found.values()

    for found in (model.predict(given, 4), model.forward(given, training=True)):
        kept, counts = unpacked(found)
        np.testing.assert_array_equal(kept, x * (x[:, :1] > 0))
        assert counts.dtype == np.int32 and counts.tolist() == (x > 0).sum(1).tolist()
    dx, none = unpacked(model.backward(pack([np.ones((9, 2)), None]), input_grad=True))
    assert none is None and (dx == (x[:, :1] > 0)).all()
    assert list(unpacked(model.output_shape)) == [(2,), ()]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: list(x.values()), TypeError, "x must be a dict with the keys 'a', 'ids'"),
        (lambda x: {"a": x["a"]}, ValueError, "not a dict with the keys 'a'"),
        (lambda x: x | {"ids": x["ids"][1:]}, ValueError, "x['ids'] has 23"),
        (lambda x: x | {"ids": x["ids"] + 0.5}, (TypeError, ValueError), "x['ids']"),
        (lambda x: x | {"ids": x["ids"] << 40}, ValueError, "x['ids']"),
        (
            lambda x: x | {"a": x["a"][..., 1:]},
            ValueError,
            "x['a'] must have shape (batch, any, 4)",
        ),
        (lambda x: x | {"a": x["a"][:, 1:]}, ValueError, "do not broadcast"),
    ],
)
def test_a_wrong_input_is_named(change, error, message):
    trainer, (x, y) = trainer_of(two_headed()), data()
    for method in (
        trainer.step,
        trainer.evaluate,
        trainer.fit,
        lambda x, _: trainer.model.predict(x),
    ):
        with pytest.raises(error, match=re.escape(message)):
            method(change(x), y)
    assert trainer.steps == 0


def test_the_loss_is_the_weighted_sum_and_so_are_its_gradients():
    trainer, (x, y) = trainer_of(two_headed()), data()
    model = trainer.model
    (first, dy), (second, other) = map(
        lambda loss, *pair: loss(*pair), trainer.loss, model.forward(x, training=True), y
    )
    model.backward([dy, 0.1 * other])
    expected = copy.deepcopy(dict(model.grads))
    assert_close(trainer.evaluate(x, y, batch_size=7)["loss"], first + 0.1 * second)
    assert_close(trainer.step(x, y), first + 0.1 * second)
    for key, array in model.grads.items():
        assert_close(array, expected[key], name=key)


def test_losses_by_name_may_leave_an_output_out():
    listed, (x, (labels, values)) = two_headed(), data()
    model = nn.Model(listed.input, dict(zip(("label", "value"), listed.output)))
    trainer = nn.Trainer(model, {"value": None, "label": nn.SoftmaxCrossEntropy()})
    scores = trainer.evaluate(x, {"label": labels, "value": None})
    assert scores == nn.Trainer(nn.Model(model.input, model.output["label"])).evaluate(x, labels)
    assert_close(trainer.step(x, {"value": values, "label": labels}), scores["loss"])
    assert not model.grads["dense_1.weight"].any()
    with pytest.raises(ValueError, match="loss must be a dict with the keys 'label', 'value'"):
        nn.Trainer(model, {"label": nn.SoftmaxCrossEntropy()})
    with pytest.raises(ValueError, match=r"y\['label'\]"):
        trainer.step(x, {"label": labels + 3, "value": None})


@pytest.mark.parametrize("wrap", [lambda arrays: arrays, Ragged])
def test_fit_learns_from_arrays_and_from_batches_of_any_length(wrap):
    trainer, (x, y) = trainer_of(two_headed()), map(wrap, data())
    history = trainer.fit(x, y, 25, batch_size=8, validation=(x, y), progress=False)
    assert history["loss"][-1] < history["loss"][0] / 2 and history["val_accuracy"][-1] > 0.8


def test_profile_and_summary_name_layers_and_functions():
    trainer = trainer_of(two_headed())
    for table in (str(trainer.profile(*data(), repeats=1)), trainer.model.summary(show=False)):
        assert all(name in table for name in ("block", "dense_1", "mean"))
    assert trainer.steps == 0


def test_a_model_that_is_called_twice_sums_its_gradients(rng):
    tower = nn.Sequential([Block(4), nn.Dense(2)], (None, 4))
    a, b = nn.Input((None, 4)), nn.Input((3, 4))
    model = nn.Model([a, b], [tower(a), tower(b)])
    xs, expected = [rng.standard_normal((2, length, 4)) for length in (5, 3)], []
    for x in xs:
        tower.backward(tower.forward(x, training=True))
        expected.append(copy.deepcopy(dict(tower.grads)))
    model.backward(model.forward(xs, training=True))
    assert list(model.grads) == list(tower.grads)
    for key, array in model.grads.items():
        assert_close(array, expected[0][key] + expected[1][key], name=key)


def test_each_call_of_one_dropout_has_its_own_mask():
    x, dropout = nn.Input((200,)), nn.Dropout(0.5)
    first, second = nn.Model(x, [dropout(x), dropout(x)]).forward(np.ones((5, 200)), training=True)
    assert 0.4 < np.mean(first == second) < 0.6


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - F.mean(x, 0),
        lambda x: x[::-1],
        lambda x: x + x[0],
        lambda x: F.softmax(x, 0),
        lambda x: x / F.size(x, 0),
        lambda x: x @ x.T @ x,
        lambda x: x * F.arange(F.size(x, 0))[:, None],
        lambda x: x + F.sum(F.broadcast_to(1, (F.size(x, 0),))),
        lambda x: F.reshape(x.T, (-1, 3)),
        lambda x: x[:, : F.size(x, 0) // 15],
        lambda x: x[:, F.size(x, 0) % 3],
        lambda x: F.broadcast_to(x[:, :1], (None, F.size(x, 0) + 1)),
        lambda x: (x[:, :1] * np.ones(40)) @ x,
        lambda x: x[:, :1] * np.ones(40) + x[:, 1],
        lambda x: x[F.astype(x[:, 0] > 0, "int32")],
    ],
)
def test_a_large_batch_is_not_split_if_its_rows_meet(function, rng):
    x, values = nn.Input((3,)), rng.standard_normal((40, 3))
    expected = nn.Model(x, function(x)).forward(values)
    with mock.patch("nnacl_py._network.running.MOST_PREDICTION_FLOATS", 200):
        np.testing.assert_array_equal(nn.Model(x, function(x)).forward(values), expected)


def test_a_large_batch_is_split_whatever_its_length_is_used_for(rng):
    x, values = nn.Input((None,)), rng.standard_normal((4000, 6))
    model = nn.Model(x, x[:, : F.size(x, 1) // 2] / F.size(x, 1))
    with mock.patch("nnacl_py._network.running.MOST_PREDICTION_FLOATS", 20_000):
        assert_close(model.forward(values), values[:, :3] / 6)
    assert runner_of(model).arena.memory.size < 20_000


def saved_and_loaded(trainer, folder):
    trainer.save(folder / "run")
    return nn.Trainer.load(folder / "run")


@pytest.mark.parametrize(
    "duplicate",
    [
        saved_and_loaded,
        lambda trainer, _: copy.deepcopy(trainer),
        lambda trainer, _: pickle.loads(pickle.dumps(trainer)),
    ],
)
def test_a_run_resumes_exactly_in_mid_epoch(duplicate, tmp_path):
    whole, broken = (trainer_of(two_headed(noisy=True), accumulate=2) for _ in range(2))
    (x, y), settings = data(), {"batch_size": 5, "progress": False}
    expected = whole.fit(Ragged(x), Ragged(y), 3, **settings)
    with pytest.raises(KeyboardInterrupt):
        broken.fit(Ragged(x, interrupt_at=10), Ragged(y), 3, **settings)
    resumed = duplicate(broken, tmp_path)
    assert (resumed.epoch, resumed.steps) == (1, 8)
    assert resumed.fit(Ragged(x), Ragged(y), 2, **settings)["loss"] == expected["loss"][1:]
    assert_same_arrays(resumed.model.state_dict(), whole.model.state_dict())


def used_trainer(loss=None):
    ids = np.arange(6).reshape(2, 3)
    model = nn.Sequential([Tagger(), Scale()], (None,), dtype="int32")
    trainer = nn.Trainer(model, loss)
    trainer.fit(ids, ids, validation=(ids, ids), progress=False)
    model.backward(model.forward(ids[:, :2], training=True))
    return trainer


def used_bare_layer():
    block, (x, y, dx, dy) = Block(4), np.ones((4, 2, 4), np.float32)
    block.configure(x, y)
    block.configureBackward(x, dx, dy)
    block.forward(True)
    block.backward()
    return block


@pytest.mark.parametrize(
    "make",
    [
        used_trainer,
        lambda: used_trainer(nn.GraphLoss(lambda y, _: F.mean(y**2))),
        used_bare_layer,
    ],
)
def test_what_is_dropped_is_freed_without_the_cycle_collector(make):
    gc.disable()
    try:
        holder = make()
        model = getattr(holder, "model", holder)
        parts = [holder, model, *model.params.values(), *model.grads.values()]
        parts += [runner_of(model).arena.memory] if model is not holder else []
        references = [*map(weakref.ref, parts)]
        del holder, model, parts
        assert [type(reference()) for reference in references if reference() is not None] == []
    finally:
        gc.enable()


def test_a_hundred_lengths_compile_twice_and_take_the_memory_of_the_longest(rng):
    trainer, longest = (trainer_of(two_headed(noisy=True)) for _ in range(2))
    longest.step(*data(8, 100))
    with mock.patch.object(arena, "compiled", wraps=arena.compiled) as compiled:
        for length in 1 + rng.permutation(100):
            trainer.step(*data(rng.integers(2, 9), length))
    assert compiled.call_count <= 2
    assert (
        runner_of(trainer.model).arena.memory.size
        <= 1.15 * runner_of(longest.model).arena.memory.size
    )
