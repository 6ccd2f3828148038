"""Models and trainers with functions and composed layers come back without their classes."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .graph_checkpoint import Gate, graph_data, graph_model, graph_trainer
from .support import assert_same_arrays
from .test_onnx_export_graphs import GROUPS, sequence_model, sequences


def assert_same_outputs(loaded, model, x):
    assert_same_arrays(dict(enumerate(loaded.predict(x))), dict(enumerate(model.predict(x))))


def saved_and_loaded(original, folder):
    """What is loaded must save as the same bytes."""
    original.save(folder / "first")
    load = nn.Trainer.load if isinstance(original, nn.Trainer) else nn.load_model
    (loaded := load(folder / "first")).save(folder / "second")
    assert (folder / "second").read_bytes() == (folder / "first").read_bytes()
    return loaded


def test_a_model_keeps_its_names_ports_and_results(tmp_path):
    model = graph_model()
    model.get_layer("block.parts.0.norm").trainable = False
    loaded = saved_and_loaded(model, tmp_path)
    assert_same_arrays(loaded.state_dict(), model.state_dict())
    assert list(loaded.grads) == list(model.grads)
    assert loaded.summary(show=False, free_size=4) == model.summary(show=False, free_size=4)
    for length in (2, 7):
        assert_same_outputs(loaded, model, graph_data(3, length)[0])


@pytest.mark.parametrize("group", GROUPS)
def test_every_function_comes_back(group, rng, tmp_path):
    model = sequence_model(GROUPS[group])
    assert_same_outputs(saved_and_loaded(model, tmp_path), model, next(sequences(rng)))


def test_a_trainer_resumes_bit_for_bit(tmp_path):
    trainer, resumed = graph_trainer(), graph_trainer()
    for length in (5, 3, 4, 5, 2):
        batch = graph_data(4, length)
        assert resumed.step(*batch) == trainer.step(*batch)
        resumed = saved_and_loaded(resumed, tmp_path)
    assert_same_arrays(resumed.model.state_dict(), trainer.model.state_dict())


def test_a_loss_s_layer_may_have_the_name_of_one_that_the_model_lends(tmp_path):
    model, frozen = nn.Sequential([nn.Dense(2)], (3,)), nn.Dense(2)

    def loss(y, target):
        return F.mean(frozen(y - target) ** 2) + F.sum(model.layers[0].weight("bias") ** 2)

    trainer, batch = nn.Trainer(model, nn.GraphLoss(loss)), (np.eye(3), np.ones((3, 2)))
    trainer.step(*batch)
    trainer.save(tmp_path / "file")
    loaded = nn.Trainer.load(tmp_path / "file")
    assert [loaded.step(*batch) for _ in range(2)] == [trainer.step(*batch) for _ in range(2)]


def test_a_loss_may_call_a_composed_layer_of_the_model(tmp_path):
    model, own = nn.Sequential([Gate()], (4,)), nn.Sequential([Gate()], (4,), seed=1)
    loss = nn.GraphLoss(lambda y, target: F.mean(own(model(y) - model.layers[0](target)) ** 2))
    trainer, batch = nn.Trainer(model, loss), (np.eye(4), np.ones((4, 4)))
    trainer.step(*batch)
    trainer.save(tmp_path / "file")
    loaded = nn.Trainer.load(tmp_path / "file")
    assert [loaded.step(*batch) for _ in range(2)] == [trainer.step(*batch) for _ in range(2)]


class Holder(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.dense = inner, nn.Dense(4)
        inner.holder = self

    def call(self, x):
        return self.dense(self.inner(x))


def test_layers_that_refer_to_their_holders_keep_their_names(tmp_path):
    model = nn.Sequential([Holder(Holder(Gate()))], (4,))
    assert_same_arrays(saved_and_loaded(model, tmp_path).state_dict(), model.state_dict())


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    x = nn.Input((None,))
    size, deep = F.size(x, 1), nn.Dropout(0)
    for _ in range(102):
        size = (size + size) // 2
        deep = type("Wrapper", (nn.Layer,), {"call": lambda self, x, inner=deep: inner(x)})()
    for message, saved in {
        "100 arithmetic steps": nn.Model(x, x * size),
        "within at most 100": nn.Model(x, deep(x)),
        "20,000 layers": nn.Model(x, [x] * 20_001),
        "1,024 outputs": nn.Trainer(nn.Model(x, [x] * 1025), nn.MeanSquaredError()),
    }.items():
        with pytest.raises(ValueError, match=message):
            saved.save(tmp_path / "file")
    assert not list(tmp_path.iterdir())
