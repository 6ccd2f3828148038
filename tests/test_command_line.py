import os
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import nnacl_py as nn
from nnacl_py._cli.command import main

from .support import ROOT, assert_same_arrays, needs_posix, python
from .test_data import write_idx_folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def train(capsys):
    def run(*arguments):
        assert main(["train", *map(str, arguments)]) == 0
        return float(re.fullmatch(r"test accuracy (\d\.\d{4})\n", capsys.readouterr().out)[1])

    return run


def test_the_default_run_and_info(tmp_path):
    result = python(None, "-m", "nnacl_py", "train", "--output", tmp_path / "m")
    assert float(result.stdout.split()[-1]) > 0.95 and "epoch 10/10" in result.stderr
    settings = {"NNACL_ISA": "portable", "NNACL_NUM_THREADS": "5"}
    info = python(None, "-m", "nnacl_py", "info", environment=settings).stdout
    assert info.splitlines() == [
        f"nnacl_py {nn.__version__}",
        "instruction set: portable",
        "threads: 5",
        "faster than float32: nothing",
    ]


@pytest.mark.parametrize(
    ("arguments", "closed", "unbuffered"),
    [
        ("info", "stdout", ""),
        ("info", "stdout", "1"),
        ("train --epochs 0", "stdout", ""),
        ("train --epochs 1", "stderr", "1"),
    ],
)
def test_a_reader_that_has_gone_causes_no_traceback(arguments, closed, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "nnacl_py", *arguments.split()],
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": str(ROOT)},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, closed: pipe},
        )
    assert result.returncode == 141 and b"pipe" not in (result.stderr or b"")


NPZ_FORMS = {
    "uint8": (lambda x: x, lambda y: y),
    "no channel axis, labels in a column": (lambda x: x[..., 0], lambda y: y[:, None]),
    "flat floats, float labels": (lambda x: x.reshape(-1, 64).astype(float), lambda y: 1.0 * y),
    "scaled, channels first, one-hot": (
        lambda x: np.moveaxis(x, 3, 1) / np.float32(255),
        lambda y: np.eye(10)[y],
    ),
}


@pytest.mark.parametrize("form", NPZ_FORMS)
def test_every_form_of_the_same_data_trains_alike(form, train, tmp_path):
    expected = train("--data", write_idx_folder(tmp_path), "--model", "mlp", "--epochs", 5)
    ((x, y), (x_test, y_test)), (pixels, labels) = (
        nn.data.load_idx_dataset(tmp_path),
        NPZ_FORMS[form],
    )
    np.savez(
        tmp_path / "data.npz",
        x_train=pixels(x),
        y_train=labels(y),
        x_test=pixels(x_test),
        y_test=labels(y_test),
    )
    assert (
        train("--data", tmp_path / "data.npz", "--model", "mlp", "--epochs", 5) == expected > 0.85
    )


def test_resume_gives_the_bits_of_an_unbroken_run(train, tmp_path):
    settings = ("--batch-size", 50, "--lr", 0.002, "--seed", 3)
    expected = train(*settings, "--epochs", 3, "--checkpoint", tmp_path / "whole")
    train(*settings, "--epochs", 1, "--checkpoint", tmp_path / "parts")
    for _ in range(2):  # the second has nothing left to do
        assert train("--epochs", 3, "--checkpoint", tmp_path / "parts", "--resume") == expected
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "parts").read_bytes()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def train_into(path, *arguments):
    settings = ("--model", "mlp", "--epochs", 1, "--checkpoint", path, *arguments)
    return main(["train", *map(str, settings)])


def test_forgetting_resume_never_loses_a_checkpoint(tmp_path, capsys):
    path, runs = tmp_path / "F", []
    for seed in range(4):
        assert train_into(path, "--seed", seed) == 0
        assert (f"kept as {path}.previous" in capsys.readouterr().err) == (seed > 0)
        runs.append(path.read_bytes())
        path.chmod(0o640)
    assert len(set(runs)) == 4
    names = ["F.previous.1", "F.previous.2", "F.previous", "F"]
    assert contents(tmp_path) == dict(zip(names, runs))
    mode = 0o640 if os.name == "posix" else 0o666  # Windows keeps only "read-only"
    assert (tmp_path / "F.previous").stat().st_mode & 0o777 == mode
    assert train_into(path, "--resume", "--epochs", 2) == 0
    assert contents(tmp_path) == dict(zip(names, [*runs[:3], path.read_bytes()]))


def test_a_run_that_fails_before_saving_leaves_the_checkpoint_to_resume(tmp_path):
    path = tmp_path / "F"
    train_into(path)
    saved = path.read_bytes()
    assert train_into(path, "--data", "nowhere") == 1
    assert train_into(path, "--epochs", 0) == 0
    path.chmod(0o444)
    assert train_into(path) == 1
    path.chmod(0o644)
    assert contents(tmp_path) == {"F": saved}
    for _ in range(2):
        assert train_into(path, "--lr", 1e30) == 1
        assert contents(tmp_path) == {"F": saved, "F.previous": saved}


@needs_posix
def test_the_file_behind_a_linked_checkpoint_is_kept(tmp_path):
    (tmp_path / "elsewhere").write_bytes(b"an earlier run")
    (tmp_path / "F").symlink_to("elsewhere")
    assert train_into(tmp_path / "F") == 0
    assert (tmp_path / "F.previous").read_bytes() == b"an earlier run"


def write_photos(folder, rng):
    for name, colour in (("red", (200, 30, 30)), ("blue", (30, 30, 200))):
        (folder / name).mkdir(parents=True)
        for i in range(10):
            Image.fromarray((rng.integers(40, size=(20, 30, 3)) + colour).astype(np.uint8)).save(
                folder / name / f"{i}.JPG"
            )


@pytest.mark.parametrize("splits", [["."], ["train", "val"]])
def test_folders_of_photos(splits, train, tmp_path, rng):
    for split in splits:
        write_photos(tmp_path / "photos" / split, rng)
    assert train("--data", tmp_path / "photos", "--checkpoint", tmp_path / "run") == 1
    assert nn.load_model(tmp_path / "run").metadata["classes"] == ["blue", "red"]


def write_torch_weights(model, path):
    arrays = {
        key: a.transpose(3, 2, 0, 1) if a.ndim == 4 else a.T
        for key, a in model.state_dict().items()
    }
    safetensors.numpy.save_file({key: np.ascontiguousarray(a) for key, a in arrays.items()}, path)
    return path


def test_fine_tuning_a_frozen_backbone(train, tmp_path, capsys):
    base = nn.models.resnet18((8, 8, 3), 1000, seed=7)
    weights, data = (
        write_torch_weights(base, tmp_path / "weights"),
        write_idx_folder(tmp_path, rows=40),
    )
    train(
        "--data",
        data,
        "--model",
        "resnet18",
        "--weights",
        weights,
        "--freeze",
        "--size",
        16,
        "--epochs",
        1,
        "--checkpoint",
        tmp_path / "run",
    )
    train("--data", data, "--epochs", 2, "--checkpoint", tmp_path / "run", "--resume")
    train(
        "--data",
        data,
        "--model",
        "resnet18",
        "--weights",
        tmp_path / "run",
        "--freeze",
        "--epochs",
        1,
        "--checkpoint",
        tmp_path / "again",
    )
    for name, size in (("run", 16), ("again", 8)):
        tuned = nn.load_model(tmp_path / name)
        assert (tuned.input_shape, tuned.output_shape, tuned.metadata["normalize"]) == (
            (size, size, 3),
            (10,),
            "imagenet",
        )
        assert_same_arrays(*(dict(list(m.state_dict().items())[:-2]) for m in (tuned, base)))
    assert main(["train", "--model", "resnet50", "--weights", str(weights)]) == 1
    assert "does not fit this --model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data nowhere", "nowhere"),
        ("--data README.md", "as an .npz"),
        ("--data docs", "neither IDX files nor"),
        ("--model vgg", "--model must be"),
        ("--model absent.onnx", "absent.onnx"),
        ("--epochs many", "--epochs"),
        ("--batch-size 0", "--batch-size must be at least 1"),
        ("--lr -1", "--lr"),
        ("--resume --checkpoint README.md", "not a safetensors file"),
        ("--checkpoint no/such/folder", "No such folder"),
        ("--freeze", "needs --weights"),
        ("--weights absent", "absent"),
        ("--size 2", "does not fit"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(["train", *arguments.split()]))
    out, err = capfd.readouterr()
    assert ending.value.code in (1, 2) and out == ""
    assert message in err and err.count("\n") == 1
