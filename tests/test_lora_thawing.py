"""A layer that is thawed beside adapters is the tuned model's own."""

import json

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._files.container import write_file
from nnacl_py._model.model import described_model

from .support import Scale
from .test_lora import assert_same_arrays, own_model, small_data


@pytest.mark.parametrize("thawed", ["conv2d", "batch_norm", "block", None])
def test_training_leaves_the_base_model_as_it_was(thawed, tmp_path):
    model, (x, y) = own_model(), small_data()
    tuned, before = nn.lora.add(model, targets="up"), model.state_dict()
    trainer = nn.Trainer(tuned, nn.SoftmaxCrossEntropy(), nn.SGD(0.1))
    trainer.fit(x, y, 1, progress=False)
    tuned.predict(x)  # whose plan reads the base model's weights
    part = tuned.get_layer(thawed) if thawed else tuned
    start = {key: array.copy() for key, array in part.params.items()}
    part.trainable = True
    trainer.fit(x, y, 1, progress=False)
    assert_same_arrays(model.state_dict(), before)
    assert not all(np.array_equal(array, part.params[key]) for key, array in start.items())

    expected = tuned.predict(x)
    part.trainable = False
    assert np.allclose(tuned.predict(x), expected, atol=1e-5)
    nn.lora.save(tuned, tmp_path)
    assert np.allclose(nn.lora.load(model, tmp_path).predict(x), expected, atol=1e-5)


def train_thawed(tuned, name):
    tuned.get_layer(name).trainable = True
    trainer = nn.Trainer(tuned, nn.SoftmaxCrossEntropy(), nn.SGD(0.5))
    trainer.step(*small_data())
    tuned.get_layer(name).trainable = False
    return trainer


def reopened(saver, path):
    saver.save(path)
    return nn.load_model(path, [Scale])


def assert_adapters_hold(tuned, folder, layers):
    nn.lora.save(tuned, folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    assert config["modules_to_save"] == [*layers, "dense_1"]
    assert_same_arrays(nn.lora.load(own_model(), folder).state_dict(), tuned.state_dict())


@pytest.mark.parametrize("name", ["conv2d", "batch_norm"])
@pytest.mark.parametrize("way", ["file", "checkpoint", "file first", "state_dict", "by hand"])
def test_adapters_hold_a_frozen_layer_however_it_came_to_change(way, name, tmp_path):
    tuned, path = nn.lora.add(own_model(), targets="up"), tmp_path / "tuned.safetensors"
    if way in ("file first", "by hand"):
        tuned = reopened(tuned, path)
    if way == "by hand":
        tuned.params[f"{name}.weight"][0] += 1
    else:
        trainer = train_thawed(tuned, name)
    if way in ("file", "checkpoint"):
        tuned = reopened(reopened(tuned if way == "file" else trainer, path), path)
    elif way == "state_dict":
        state, tuned = tuned.state_dict(), nn.lora.add(own_model(), targets="up")
        tuned.load_state_dict(state)
    assert_adapters_hold(tuned, tmp_path / "adapter", [name])


def test_a_file_from_before_the_checksums(tmp_path):
    tuned, path = nn.lora.add(own_model(), targets="up"), tmp_path / "tuned.safetensors"
    train_thawed(tuned, "conv2d")
    tuned.get_layer("conv2d").trainable = True
    entries, arrays = described_model(tuned)
    del entries["model"]["adapters"]["checksums"]
    write_file(path, entries, arrays)
    tuned = nn.load_model(path, [Scale])
    tuned.get_layer("conv2d").trainable = False
    assert_adapters_hold(tuned, tmp_path / "adapter", ["conv2d"])
    train_thawed(tuned, "batch_norm")
    assert_adapters_hold(reopened(tuned, path), tmp_path / "adapter", ["conv2d", "batch_norm"])
