"""Exports that are too large for one file, at a lowered threshold."""

import errno
import os
import shutil

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py.onnx._writing import storing

from .support import needs_posix
from .test_onnx_export import check_export

X = np.linspace(-1, 1, 60, dtype=np.float32).reshape(2, 30)


def model_of(seed):
    return nn.Sequential([nn.Dense(30, activation="relu"), nn.Dense(300)], (30,), seed=seed)


def answers(path):
    return nn.onnx.load(path).predict(X)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "MOST_INLINE_BYTES", 10_000)
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "my [1].onnx"


def test_it_loads_here_and_in_onnxruntime(path):
    (model := model_of(0)).metadata["note"] = "kept"
    check_export(model, X, path)
    assert path.stat().st_size < 10_000
    assert len(os.listdir(path.parent)) == 2
    onnx.load(path)
    moved = path.parent.rename(path.parent.with_name("moved")) / path.name
    assert_array_equal(answers(moved), model.predict(X))
    assert nn.onnx.load(moved).metadata == {"note": "kept"}


def test_the_old_weights_go_unless_the_previous_model_needs_them(path):
    nn.onnx.export(model_of(0), path)
    nn.onnx.export(model_of(1), path)
    assert len(os.listdir(path.parent)) == 2
    shutil.copy(path, f"{path}.previous")
    nn.onnx.export(model_of(2), path)
    assert_array_equal(answers(f"{path}.previous"), model_of(1).predict(X))
    os.unlink(f"{path}.previous")
    nn.onnx.export(nn.Sequential([nn.Dense(2)], (30,)), path)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_kill_or_a_full_disk_at_each_write_leaves_one_whole_model(failing, path, monkeypatch):
    nn.onnx.export(model_of(0), path)
    before, replace, seen = sorted(os.listdir(path.parent)), os.replace, []

    def watched(source, target):
        seen.append(answers(path))  # what a kill at this moment would leave
        if len(seen) > failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", watched)
    with pytest.raises(OSError, match="No space"):
        nn.onnx.export(model_of(1), path)
    for found in (*seen, answers(path)):
        assert_array_equal(found, model_of(0).predict(X))
    assert sorted(os.listdir(path.parent)) == before


@needs_posix
def test_the_weights_are_as_private_as_the_model(path):
    nn.onnx.export(model_of(0), path)
    path.chmod(0o600)
    nn.onnx.export(model_of(1), path)
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


@needs_posix
def test_through_a_link_the_weights_lie_beside_the_real_file(path, tmp_path):
    (link := tmp_path / "latest.onnx").symlink_to(path)
    nn.onnx.export(model_of(0), link)
    for name in (link, path):
        assert_array_equal(answers(name), model_of(0).predict(X))
