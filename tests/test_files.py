import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import nnacl_py as nn

from .layer_cases import case_model, each_case
from .support import ROOT, Scale, assert_close, assert_same_arrays, python, small_data, small_model

VERSION_1 = ROOT / "tests/data/version1.safetensors"


def rewritten(source, target, change):
    """``change`` edits the description and the tensors in place."""
    with safetensors.safe_open(source, "np") as file:
        description = json.loads(file.metadata()["nnacl_py"])
    tensors = safetensors.numpy.load_file(source)
    change(description, tensors)
    target.write_bytes(safetensors.numpy.save(tensors, {"nnacl_py": json.dumps(description)}))
    return target


@each_case
def test_every_layer_comes_back(case, rng, tmp_path):
    model, x = case_model(case, rng)
    model.layers[0].trainable = False
    model.save(tmp_path / "model")
    loaded = nn.load_model(tmp_path / "model")
    assert_array_equal(loaded.predict(x), model.predict(x))
    assert [(repr(a), a.trainable) for a in loaded.layers] == [
        (repr(a), a.trainable) for a in model.layers
    ]


def test_the_file_is_plain_safetensors_and_json(tmp_path):
    model = nn.Sequential([nn.Dense(2), nn.Activation("relu", alpha=1, beta=-np.inf)], (3,))
    model.metadata["classes"] = ["cat", "Füchsin"]
    model.save(tmp_path / "model")
    assert set(safetensors.numpy.load_file(tmp_path / "model")) == set(model.params)
    assert b"Infinity" not in (tmp_path / "model").read_bytes()
    loaded = nn.load_model(tmp_path / "model")
    assert (loaded.metadata, loaded.layers[1].beta) == (model.metadata, -np.inf)


def test_version_1_still_opens_whole():
    """The file was saved in the middle of an epoch and of an accumulation. Never remake it."""
    trainer = nn.Trainer.load(VERSION_1, custom_layers=[Scale])
    with np.load(VERSION_1.with_name("version1_expected.npz")) as expected:
        x, y = expected["x"], expected["y"]
        assert_close(trainer.model.predict(x), expected["prediction"])
        assert (trainer.epoch, trainer.steps) == (1, 8)
        assert_close(
            trainer.fit(x, y, 2, batch_size=4, progress=False)["loss"], expected["losses"], 1e-4
        )


def test_custom_layers_are_named_by_the_caller(tmp_path):
    model = nn.Sequential([Scale(3)], (2,), seed=4)
    model.params["scale.weight"][...] = 7
    model.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="class Scale; pass its class in custom_layers"):
        nn.load_model(path)
    assert nn.load_model(path, custom_layers=[Scale]).predict([[1, 2]]).tolist() == [[21, 42]]

    class Unsaveable(Scale):
        get_config = nn.TrainableFunction.get_config

    with pytest.raises(TypeError, match="get_config"):
        nn.Sequential([Unsaveable()], (2,)).save(path)
    assert nn.load_model(path, [Scale]).layers[0].power == 3


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("format version 2.*newer", lambda d, t: d.update(version=2)),
        ("no trainer", lambda d, t: d.pop("trainer")),
        ("dense.bias is missing", lambda d, t: t.pop("dense.bias")),
        ("dense.bias is F64", lambda d, t: t.update({"dense.bias": np.zeros(3)})),
        ("no layer takes", lambda d, t: t.update(extra=np.zeros(1))),
        ("square/dense.bias is missing", lambda d, t: t.pop("optimizer/square/dense.bias")),
        ("class os.system", lambda d, t: d["model"]["layers"][0].update({"class": "os.system"})),
        ("an input must be at most 0", lambda d, t: d["model"]["layers"][0].update(inputs=3)),
        ("damaged", lambda d, t: d["model"].pop("seed")),
    ],
)
def test_a_wrong_file_is_a_clear_error(message, change, tmp_path):
    trainer = nn.Trainer(small_model())
    trainer.step(*small_data())
    trainer.save(tmp_path / "good")
    with pytest.raises(ValueError, match=f"cannot load .*bad: .*{message}"):
        nn.Trainer.load(rewritten(tmp_path / "good", tmp_path / "bad", change))


def test_truncated_foreign_and_missing_files(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "model"
    foreign = safetensors.numpy.save({"weight": np.zeros(1)})
    for bad in (
        *(content[:n] for n in (0, 5, 100, len(content) - 1)),
        content + b"!",
        b"plain text" * 9,
        foreign,
    ):
        path.write_bytes(bad)
        with pytest.raises(ValueError, match="cannot load"):
            nn.load_model(path, [Scale])
    for absent in (tmp_path / "absent", tmp_path):
        with pytest.raises(OSError):
            nn.load_model(absent)
    with pytest.raises(ValueError, match="use load_model"):
        small_model().load_torch_weights(VERSION_1)


def test_saving_keeps_links_and_permissions(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    small_model().save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert_same_arrays(nn.load_model(real).state_dict(), small_model().state_dict())


def test_a_full_disk_leaves_the_old_file(tmp_path):
    small_model().save(path := tmp_path / "model")
    before = path.read_bytes()
    script = """
        import resource, sys, nnacl_py as nn
        model = nn.models.mlp((100,), 10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        model.save(sys.argv[1])
    """
    assert "OSError" in python(script, path, check=False).stderr
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["model"]


SAVE_FOREVER = """
import itertools, sys, nnacl_py as nn
model = nn.Sequential([nn.Dense(500)], (500,))
for count in itertools.count():
    for array in model.params.values():
        array[...] = count
    model.save(sys.argv[1])
    if count == 0:
        print(flush=True)
"""


def test_a_kill_during_save_leaves_a_whole_file(tmp_path, rng):
    for delay in rng.uniform(0, 0.03, 12):
        with subprocess.Popen(
            [sys.executable, "-c", SAVE_FOREVER, tmp_path / "model"],
            stdout=subprocess.PIPE,
            cwd=ROOT,
        ) as saver:
            saver.stdout.readline()
            time.sleep(delay)
            saver.kill()
        assert saver.returncode == -signal.SIGKILL
        weight, bias = nn.load_model(tmp_path / "model").params.values()
        assert (weight == bias[0]).all() and (bias == bias[0]).all()
