import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import nnacl_py as nn
from nnacl_py._base import system

from .graph_checkpoint import graph_data
from .layer_cases import case_model, each_case
from .support import (
    ROOT,
    Scale,
    assert_close,
    assert_same_arrays,
    needs_linux,
    needs_plain_build,
    needs_posix,
    python,
    small_data,
    small_model,
)

VERSION_1 = ROOT / "tests/data/version1.safetensors"
VERSION_2 = VERSION_1.with_name("version2.safetensors")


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


def test_version_2_still_opens_whole():
    """The file is of ``graph_trainer()``, in the middle of an accumulation. Never remake it."""
    trainer, (x, y) = nn.Trainer.load(VERSION_2), graph_data()
    with np.load(VERSION_2.with_name("version2_expected.npz")) as expected:
        for index, output in enumerate(trainer.model.predict(x)):
            assert_close(output, expected[f"output_{index}"])
        assert trainer.steps == 3
        assert_close([trainer.step(x, y) for _ in range(4)], expected["losses"], 1e-4)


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
        ("format version 4.*newer", lambda d, t: d.update(version=4)),
        ("no trainer", lambda d, t: d.pop("trainer")),
        ("dense.bias is missing", lambda d, t: t.pop("dense.bias")),
        ("dense.bias is F64", lambda d, t: t.update({"dense.bias": np.zeros(3)})),
        ("no layer takes", lambda d, t: t.update(extra=np.zeros(1))),
        ("square/dense.bias is missing", lambda d, t: t.pop("optimizer/square/dense.bias")),
        ("class os.system", lambda d, t: d["model"]["layers"][0].update({"class": "os.system"})),
        ("an input must be at most 0", lambda d, t: d["model"]["nodes"][0].update(inputs=3)),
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


@needs_posix
def test_saving_keeps_links_and_permissions(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    small_model().save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert_same_arrays(nn.load_model(real).state_dict(), small_model().state_dict())


WRITERS = {
    "model": lambda path: small_model().save(path),
    "trainer": lambda path: nn.Trainer(small_model()).save(path),
    "fit": lambda path: nn.Trainer(small_model()).fit(
        *small_data(), checkpoint=path, progress=False
    ),
    "onnx": lambda path: nn.onnx.export(small_model(), path),
}
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
needs_root = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can act for other users"
)


@each_writer
def test_a_read_only_file_is_kept(write, tmp_path):
    (real := tmp_path / "real").write_text("kept")
    real.chmod(0o444)
    if system.HAS_LINKS:
        (tmp_path / "link").symlink_to(real)
    for path in (paths := set(tmp_path.iterdir())):
        with pytest.raises(PermissionError, match=path.name):
            write(path)
    assert real.read_text() == "kept" and set(tmp_path.iterdir()) == paths


@needs_root
@each_writer
def test_root_leaves_a_users_file_to_its_owner(write, tmp_path):
    (real := tmp_path / "real").touch(0o640)
    os.chown(real, 1234, 5678)
    os.utime(real, (0, 0))
    (link := tmp_path / "link").symlink_to(real)
    write(link)
    status = real.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
    assert link.is_symlink() and status.st_size > 0 and status.st_mtime > 0


@needs_root
def test_another_users_file_needs_permission_and_keeps_its_group():
    script = """
        import os, tempfile, nnacl_py as nn
        model = nn.Sequential([nn.Dense(2)], (2,))
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o777)
            model.save(path := f"{folder}/model")
            os.chown(path, 1234, 5678)
            os.setgroups([5678])
            for mode in (0o644, 0o664):
                os.chmod(path, mode)
                os.seteuid(4321)
                try:
                    model.save(path)
                    print(os.stat(path).st_gid, oct(os.stat(path).st_mode))
                except PermissionError:
                    print("denied")
                os.seteuid(0)
    """
    assert python(script).stdout.splitlines() == ["denied", "5678 0o100664"]


@pytest.mark.parametrize("writer", ["model", "trainer", "fit"])
@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".PTH", ".npz", ".h5", ".keras"])
def test_another_formats_suffix_is_refused_and_nothing_is_lost(suffix, writer, tmp_path):
    (path := tmp_path / f"m{suffix}").write_text("kept")
    with pytest.raises(ValueError, match=r"end its name with \.safetensors") as caught:
        WRITERS[writer](path)
    assert ("onnx.export" in str(caught.value)) == (suffix == ".onnx")
    assert path.read_text() == "kept"
    if writer == "fit":  # which has not trained yet
        assert os.listdir(tmp_path) == [path.name]
    else:
        assert nn.load_model(str(caught.value).split()[-1]).output_shape == (3,)


def test_only_misleading_suffixes_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"end its name with \.onnx, or use save"):
        WRITERS["onnx"](tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match=r"end its name with \.safetensors"):
        small_model().save_torch_weights(tmp_path / "m.pt")
    for name in (names := {"m.safetensors", "m.ckpt", "m.onnx.safetensors", "lr0.1", "m"}):
        WRITERS["model"](tmp_path / name)
    assert set(os.listdir(tmp_path)) == names


LOADERS = {
    "load_model": nn.load_model,
    "Trainer.load": nn.Trainer.load,
    "load_torch_weights": lambda path: small_model().load_torch_weights(path),
    "onnx.load": nn.onnx.load,
}


@pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)
def test_other_formats_are_told_their_conversion(load, tmp_path):
    (tmp_path / "old.pth").write_bytes(pickle.dumps({"weight": 1}, protocol=2))
    with zipfile.ZipFile(tmp_path / "new.pth", "w") as archive:
        archive.writestr("new/data.pkl", pickle.dumps({"weight": 1}))
    np.savez(tmp_path / "m.npz", **small_model().state_dict())
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    for name, advice in {
        "old.pth": r"safetensors\.torch\.save_file\(torch\.load",
        "new.pth": r"safetensors\.torch\.save_file\(torch\.load",
        "m.npz": r"load_state_dict\(numpy\.load",
        "m.h5": "Keras model to ONNX",
    }.items():
        with pytest.raises(ValueError, match=f"cannot load .*{name}: .*{advice}"):
            load(tmp_path / name)


def test_a_state_dict_is_not_a_path():
    with pytest.raises(TypeError, match=r"not be a path.*torch\.load"):
        small_model().load_state_dict("weights.pth")


def test_onnx_and_safetensors_loaders_point_to_each_other(tmp_path):
    WRITERS["onnx"](tmp_path / "m.onnx")
    with pytest.raises(ValueError, match=r"use nnacl_py\.onnx\.load"):
        nn.load_model(tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="use load_model"):
        nn.onnx.load(VERSION_1)


def test_a_checkpoint_has_the_bytes_that_safetensors_would_write(tmp_path):
    trainer = nn.Trainer(nn.Sequential([nn.Dense(3, name='schön "a"')], (5,)))
    trainer.step(np.ones((2, 5)), [0, 1])
    trainer.save(path := tmp_path / "run")
    assert rewritten(path, tmp_path / "again", lambda d, t: None).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("shape", "offsets"),
    [
        ([2], [4, 12]),
        ([2], [0, 8]),
        ([3], [8, 16]),
        ([2**40], [8, 16]),
        ([-1, -2], [8, 16]),
        ([2.0], [8, 16]),
        ([2], [8]),
        ([2], None),
    ],
)
def test_tensors_must_match_their_bytes(shape, offsets, tmp_path):
    weight = {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}
    bias = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    header = json.dumps({"dense.weight": weight, "dense.bias": bias}).encode()
    (tmp_path / "bad").write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    with pytest.raises(ValueError, match="truncated or damaged"):
        nn.Sequential([nn.Dense(2)], (1,)).load_torch_weights(tmp_path / "bad")


SHORT_OF_MEMORY = """
import resource, sys, numpy as np, nnacl_py as nn

def spare(megabytes):
    with open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

# 8 tensors of 4 MB. With gradients and Adam's state, a trainer has 128 MB.
trainer = nn.Trainer(nn.Sequential([nn.Dense(1024) for _ in range(8)], (1024,)))
x, path = np.ones((2, 1024)), sys.argv[1]
trainer.step(x, [0, 1])
"""


@needs_plain_build
@needs_linux
def test_saving_and_loading_need_little_beyond_the_largest_tensor(tmp_path):
    script = """
spare(4)
trainer.model.save(path)
trainer.save(path)
spare(128 + 16)
print(nn.Trainer.load(path).steps)
"""
    assert python(SHORT_OF_MEMORY + script, tmp_path / "run").stdout == "1\n"


@needs_plain_build
@needs_linux
def test_loading_without_the_memory_is_a_memory_error(tmp_path):
    script = """
import safetensors.numpy
trainer.save(path)
safetensors.numpy.save_file(trainer.model.state_dict(), path + ".torch")
for megabytes in (2, 20, 50, 100):
    spare(megabytes)
    for load, suffix in ((nn.Trainer.load, ""), (trainer.model.load_torch_weights, ".torch")):
        try:
            load(path + suffix)
            print("loaded")
        except MemoryError:
            print("short")
"""
    # A fixed threshold has malloc give freed tensors back, so that `spare` is exact.
    result = python(
        SHORT_OF_MEMORY + script, tmp_path / "run", environment={"MALLOC_MMAP_THRESHOLD_": "65536"}
    )
    assert result.stdout.split() == ["short"] * 4 + ["short", "loaded"] * 2


@needs_posix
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
    for delay in rng.uniform(0, 0.03, 6):
        with subprocess.Popen(
            [sys.executable, "-c", SAVE_FOREVER, tmp_path / "model"],
            stdout=subprocess.PIPE,
            cwd=ROOT,
        ) as saver:
            saver.stdout.readline()
            time.sleep(delay)
            was_saving = saver.poll() is None
            saver.kill()
        assert was_saving and saver.returncode == (-signal.SIGKILL if os.name == "posix" else 1)
        weight, bias = nn.load_model(tmp_path / "model").params.values()
        assert (weight == bias[0]).all() and (bias == bias[0]).all()
