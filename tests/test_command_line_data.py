"""What ``train --data`` makes of folders and files as people leave them."""

import re

import numpy as np
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py._cli.command import main

from .support import assert_same_arrays, import_peer
from .test_data import write_idx_folder, write_torchvision_folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Trains for an epoch into the checkpoint ``run``, and gives stderr."""
    monkeypatch.chdir(tmp_path)

    def run(data, *arguments, status=0):
        settings = ["--model", "mlp", "--epochs", 1, "--checkpoint", tmp_path / "run", *arguments]
        assert main(["train", "--data", str(data), *map(str, settings)]) == status
        out, err = capsys.readouterr()
        assert out.startswith("test accuracy ") if status == 0 else err.count("\n") == 1
        return err

    return run


def write_layout(root, layout):
    """Each word is a folder and its number of images; ``*`` stands for the classes a and b."""
    shades = iter(range(256))  # copies would be kept together
    for word in layout.split():
        pattern, count = word.split(":")
        for folder in {root / pattern.replace("*", name) for name in "ab"}:
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(int(count)):
                Image.new("L", (2, 2), next(shades)).save(folder / f"{number}.png")
    return root


SPLIT, FIFTH = "2 classes: a (5+2), b (5+2)", "2 classes: a (4+1), b (4+1)"


@pytest.mark.parametrize(
    ("layout", "found"),
    [
        ("training/*:5 testing/*:2", SPLIT),
        ("Train/*:5 Validation/*:2", SPLIT),
        ("training_set/*:5 test_set/*:2", SPLIT),
        ("TrainData/*:5 valdata/*:2", SPLIT),
        ("train2017/*:5 held-out/*:2", SPLIT),
        ("seg_train/seg_train/*:5 seg_test/seg_test/*:2 seg_pred/seg_pred:3", SPLIT),
        ("archive/pets/train/*:5 archive/pets/val/*:2 __MACOSX/archive:0", SPLIT),
        ("train/*:5 train_extra/*:1 test/*:2 val/*:3", SPLIT),
        ("train/*:5 val/*:2 test:3", SPLIT),
        ("train/*:5 val/*:2 test/unknown:3", SPLIT),
        ("train/*:5 val/*:2 test/*:0", SPLIT),
        ("train/*:5 val/a:0 val/b:2", "a (5+0), b (5+2)"),
        ("train/*:5 val/b/batch1:2", "a (5+0), b (5+2)"),
        ("pets/*:5", FIFTH),
        ("training/*:5", FIFTH),
        ("training/*:5 unlabelled:3", FIFTH),
        ("train/*:5 test/images:3", "test has no folder of a training class, and is left out"),
        ("train/*:5 test_plots/x:1 test_plots/y:1", FIFTH),
        ("car:5 train:5", "car (4+1), train (4+1)"),
        ("car:5 toy_train/red:5", "car (4+1), toy_train (4+1)"),
        ("resting/monday:5 training/monday:5", "resting (4+1), training (4+1)"),
    ],
)
def test_a_layout_of_photos_is_recognised(layout, found, run, tmp_path):
    assert found in run(write_layout(tmp_path / "photos", layout), "--size", 2)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("a:10", "a single class, a"),
        ("pets/a:10", "a single class, a"),
        ("train/a:5 val/a:2", "a single class, a"),
        ("a:4 b:1", "a single class, a"),
        ("train:5 test:5", "holds test, train, which are not classes"),
        ("val/*:5 test/*:5", "holds test, val, which are not classes"),
        ("train/*:5 train/c:0 val/*:2", "have no images: c"),
        ("train/*:5 val/*:2 val/c:2", "classes that training lacks: c"),
        ("train/*:5 val/C:2 val/D:2", "classes that training lacks: C, D"),
        ("train1/*:5 train2/*:5 test/*:2", "may each be the training set"),
    ],
)
def test_a_layout_that_means_nothing_is_refused(layout, message, run, tmp_path):
    assert message in run(write_layout(tmp_path / "photos", layout), status=1)


@pytest.mark.parametrize(
    ("write", "given"),
    [
        (write_torchvision_folder, "data"),
        (write_torchvision_folder, "data/MNIST"),
        (write_idx_folder, "data"),
    ],
)
def test_idx_files_further_down(write, given, run, tmp_path):
    write(tmp_path / "data/MNIST")
    assert "1438 training rows and 359 test rows, in 10 classes" in run(tmp_path / given)


PIXELS = np.random.default_rng(0).integers(256, size=(12, 6, 6), dtype=np.uint8)
LABELS = np.arange(12) % 3
NAMES = np.array(["cat", "dog", "émeu"])[LABELS]
KEYS = ("x_train", "y_train", "x_test", "y_test")


@pytest.fixture
def npz(tmp_path):
    def write(x=PIXELS, y=LABELS, keys=KEYS, **others):
        np.savez(tmp_path / "data.npz", **dict(zip(keys, (x[:9], y[:9], x[10:], y[10:]))) | others)
        return tmp_path / "data.npz"

    return write


@pytest.fixture
def outcome(run, tmp_path):
    def outcome(*arguments):
        scores = re.search(r"val_loss [\d.]+, val_accuracy [\d.]+", run(*arguments))[0]
        return nn.load_model(tmp_path / "run").state_dict() | {"scores": np.array(scores)}

    return outcome


@pytest.mark.parametrize(
    "form",
    [
        {"keys": ("X_train", "Y_train", "X_test", "Y_test")},
        {"keys": ("trainX", "trainY", "testX", "testY")},
        {"keys": ("train_images", "train_labels", "val_images", "val_labels")},
        {"keys": ("train_set_x", "train_set_y", "test_set_x", "test_set_y")},
        {"keys": ("x_train", "y_train", "X_valid", "y_valid"), "x_test": PIXELS},
        {"X_train": PIXELS, "x_val": PIXELS, "y_val": LABELS},
        {"y": NAMES},
        {"y": np.char.encode(NAMES, "utf-8")[:, None]},
        {"x": PIXELS.astype(np.float16), "y": LABELS.astype(np.float16)},
        {"x": PIXELS.astype(">i4"), "y": LABELS.astype(">u2")},
        {"x": np.asfortranarray(PIXELS[:, None])},
    ],
)
def test_an_npz_in_another_form_trains_alike(form, npz, outcome):
    assert_same_arrays(outcome(npz(**form)), outcome(npz()))


def test_names_of_classes_are_printed_and_saved(npz, run, tmp_path):
    assert "3 classes: cat (3+0), dog (3+1), émeu (3+1)" in run(npz(y=NAMES))
    assert nn.load_model(tmp_path / "run").metadata["classes"] == ["cat", "dog", "émeu"]


@pytest.mark.parametrize(
    ("x", "said"),
    [
        (PIXELS, "pixels are divided by 255"),
        (PIXELS * 1.0, "pixels are divided by 255"),
        (PIXELS / 255 * 1.0001, "values are used as they are"),
        (PIXELS.reshape(12, -1) / 30, "values are used as they are"),
        (PIXELS * 0.9, "pixels are divided by 255"),
        (np.stack([PIXELS] * 3, 1), "is NCHW, and is read as x_train.transpose(0, 2, 3, 1)"),
    ],
)
def test_what_is_done_to_the_rows_is_printed(x, said, npz, run):
    assert said in run(npz(x))


def trained_in_python(x, epochs):
    trainer = nn.Trainer(nn.models.mlp((6, 6, 1), 3))
    trainer.fit(np.float32(x[:9, ..., None]), LABELS[:9], epochs, 64, progress=False)
    return trainer


def test_floats_just_over_one_are_not_divided_even_on_resuming(npz, run, tmp_path):
    x = PIXELS / 255 * 1.0001
    run(npz(x))
    run(npz(x), "--epochs", 2, "--resume")
    expected = trained_in_python(x, 2).model
    assert_same_arrays(nn.load_model(tmp_path / "run").state_dict(), expected.state_dict())


def test_a_checkpoint_that_took_fractions_for_pixels_keeps_its_scale(npz, run, tmp_path):
    x = np.float32(PIXELS * 0.9)
    trainer = trained_in_python(x / 255, 1)
    trainer.model.metadata |= {"normalize": "unit", "classes": None, "batch_size": 64}
    trainer.save(tmp_path / "run")
    for epochs in (2, 3):
        assert "divided by 255" in run(npz(x), "--epochs", epochs, "--resume")
    expected = trained_in_python(x / 255, 3).model
    assert_same_arrays(nn.load_model(tmp_path / "run").state_dict(), expected.state_dict())


def with_value(row, value):
    x = PIXELS / 255
    x[row, 2, 3] = value
    return x


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"x": with_value(11, np.nan)}, "x_test has NaN or an infinite value in row 1"),
        ({"x": with_value(4, -np.inf)}, "x_train has NaN or an infinite value in row 4"),
        ({"x": with_value(4, 1e300)}, "x_train has NaN or an infinite value in row 4"),
        ({"x": np.float16(with_value(4, np.inf))}, "x_train has NaN or an infinite value"),
        ({"x_test": PIXELS[10:] / 255}, "x_train holds pixels up to 255, but x_test is scaled"),
        ({"x_train": PIXELS[:9] / 255}, "but x_train is scaled"),
        ({"y": LABELS * 0}, "a single class, 0"),
        ({"y": LABELS + 0.5}, "give --task classify or --task regress"),
        ({"y_test": np.array([1, np.inf])}, "y_test must hold one class number"),
        ({"y_test": LABELS}, "x_test has 2 rows but y_test has 12"),
        ({"y": NAMES.astype(object)}, "save y_train.astype(str) for names"),
        ({"y": NAMES, "y_test": ["cat", "fox"]}, "x_test has classes that training lacks: fox"),
        ({"y_test": NAMES[10:]}, "must both hold names, or both numbers"),
        ({"keys": "abcd"}, "no pair x_train, y_train among its keys (a, b, c, d)"),
        ({"keys": ("X_train", *KEYS[1:]), "trainX": PIXELS}, "keep one key for rows"),
    ],
)
def test_an_npz_that_means_nothing_is_refused(form, message, npz, run, tmp_path):
    error = run(npz(**form), status=1)
    assert message in error and "data.npz" in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("offset", "value"), [(8, 1), (10, 9)], ids=["password", "Deflate64"])
def test_an_npz_that_another_program_packed_is_named(offset, value, npz, run):
    content = bytearray((path := npz()).read_bytes())
    content[content.index(b"PK\1\2") + offset] = value
    path.write_bytes(content)
    assert "data.npz as an .npz file" in run(path, status=1)


@pytest.mark.parametrize(
    ("flag", "conversion"),
    [("--data", "np.savez("), ("--model", "torch.onnx.export("), ("--weights", "save_file(")],
)
def test_a_pth_file_gets_its_conversion(flag, conversion, npz, run, tmp_path):
    torch = import_peer("torch")
    torch.save(torch.nn.Linear(2, 2).state_dict(), path := tmp_path / "saved.pth")
    error = run(npz(), flag, path, status=1)
    assert conversion in error and "saved.pth" in error
