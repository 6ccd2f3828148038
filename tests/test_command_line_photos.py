"""From a folder of photos to answers, by the commands and by ``Predictor``."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import nnacl_py as nn

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .support import assert_close, assert_same_arrays, native
from .test_command_line import write_torch_weights
from .test_data import write_idx_folder

# ruff: noqa: F811

COLOURS = {"good": (60, 160, 60), "rust": (170, 90, 40), "scab": (70, 130, 110)}
TRAIN = "train --data photos --model mlp --size 8"


def write_photos(folder, counts, seed=0):
    rng = np.random.default_rng(seed)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(-40, 40, (24, 32, 3)) + COLOURS[name] + rng.integers(-5, 5, 3)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.jpg")
    return folder


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", dict.fromkeys(COLOURS, 10))


@pytest.fixture
def trained(nnacl, photos):
    nnacl(f"{TRAIN} --epochs 30 --normalize imagenet --output m.safetensors")


def test_a_rare_class_from_photos_to_onnxruntime(nnacl, tmp_path):
    write_photos(tmp_path / "photos", {"good": 100, "rust": 100, "scab": 5})
    write_photos(tmp_path / "new", dict.fromkeys(COLOURS, 2), seed=1)
    plain = nnacl("train --data photos --size 8 --epochs 8")
    assert "recall is far below the rest for scab 0.0% (0 of 1)" in plain.err
    assert native("\nsaved runs/cnn-") in plain.err

    balanced = nnacl(
        "train --data photos --size 8 --epochs 30 --balance --augment --output m.safetensors"
    )
    assert balanced.out == "test accuracy 1.0000\n"
    assert "far below" not in balanced.err and "nothing was saved" not in balanced.err
    table = nnacl("evaluate --model m.safetensors --data new").out.splitlines()
    assert table[4].split() == ["scab", "1.0000", "1.0000", "1.0000", "2"]
    assert table[-1] == "accuracy 1.0000"

    rows = rows_of(nnacl("predict --model m.safetensors new"))
    assert [row[:2] for row in rows] == [
        [native(f"new/{c}/{n}.jpg"), c] for c in COLOURS for n in (0, 1)
    ]
    assert "(batch, 3, 8, 8)" in nnacl("export --model m.safetensors m.onnx").err
    assert rows_of(nnacl("predict --model m.onnx new")) == rows

    session = onnxruntime.InferenceSession("m.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["nnacl_py"])
    assert (metadata["classes"], metadata["normalize"]) == (list(COLOURS), "unit")
    pixels = nn.data.ImageFolder("new", 8)[:].transpose(0, 3, 1, 2) / np.float32(255)
    odds = np.exp(session.run(None, {"input": pixels})[0])
    assert_close(odds.max(1) / odds.sum(1), [float(row[2]) for row in rows], 1e-4)


@pytest.mark.slow
def test_the_plot(nnacl, photos):
    nnacl(f"{TRAIN} --epochs 2 --plot run.png --output m.onnx")
    nnacl("evaluate --model m.onnx --data photos --plot matrix.png")
    with Image.open("run.png") as run, Image.open("matrix.png") as matrix:
        assert run.width > matrix.width  # it has the curves too


def test_predictor_scales_as_training_did(trained):
    folder, predictor = nn.data.ImageFolder("photos", 8), nn.Predictor(Path("m.safetensors"))
    x = nn.data.Normalized(folder, nn.data.IMAGENET_MEAN, nn.data.IMAGENET_STD)
    odds = np.exp(nn.load_model("m.safetensors").predict(x))
    assert predictor.classes == list(COLOURS)
    for kind in (str, Path, Image.open):
        found = predictor.predict(map(kind, folder.paths))
        assert_close(found, odds / odds.sum(1, keepdims=True))
    assert predictor.predict([]).shape == (0, 3)
    for items, message in (("a.jpg", "must be a list"), ([3], r"items\[0\] must be a path")):
        with pytest.raises(TypeError, match=message):
            predictor.predict(items)


@pytest.mark.parametrize("ending", [[], [nn.Softmax()], [nn.Softmax(log=True)]], ids=range(3))
def test_a_model_made_in_python_gives_probabilities(ending, photos):
    model = nn.Sequential([nn.GlobalAvgPool2D(), nn.Dense(3), *ending], (None, None, 3))
    model.metadata |= {"normalize": {"mean": 0.5, "std": [1, 2, 4]}, "size": 4}
    folder = nn.data.ImageFolder(photos, 4)
    weight, bias = model.params.values()
    odds = np.exp(((folder[:] / 255 - 0.5) / [1, 2, 4]).mean((1, 2)) @ weight + bias)
    assert_close(nn.Predictor(model).predict(folder.paths), odds / odds.sum(1, keepdims=True))


def test_one_logit_is_two_classes(photos):
    model = nn.Sequential([nn.Flatten(), nn.Dense(1)], (4, 4, 3))
    model.metadata |= {"normalize": "unit", "classes": ["no", "yes"]}
    folder = nn.data.ImageFolder(photos, 4)
    yes = 1 / (1 + np.exp(-model.predict(folder[:] / 255)))
    assert_close(nn.Predictor(model).predict(folder.paths), np.hstack([1 - yes, yes]))


def test_a_checkpoint_from_python_knows_its_folders_classes(nnacl, photos):
    folder = nn.data.ImageFolder(photos, 4)
    trainer = nn.Trainer(nn.models.mlp((4, 4, 3), 3))
    trainer.fit(nn.data.Normalized(folder), folder.labels, 40, checkpoint="run", progress=False)
    result = nnacl("predict --model run photos/rust/0.jpg")
    assert rows_of(result)[0][1] == "rust" and result.err == ""
    assert nnacl("predict --model run photos/rust/0.jpg --normalize unit") == (result.out, "")


def test_a_model_of_features_without_metadata_works_with_every_command(nnacl, rng):
    (model := nn.models.mlp((5,), 3)).save("m")
    y = model.predict(x := 9 * rng.standard_normal((20, 5))).argmax(1)
    np.save("x.npy", x)
    np.savez("data.npz", x=x, y=y)
    assert nnacl("evaluate --model m --data data.npz").out.endswith("accuracy 1.0000\n")
    nnacl("export --model m m.onnx")
    for name in ("m", "m.onnx"):
        rows = rows_of(nnacl(f"predict --model {name} x.npy"))
        assert [row[:2] for row in rows] == [[f"x.npy[{n}]", str(y[n])] for n in range(20)]


def test_a_checkpoint_that_has_only_the_first_metadata(nnacl, trained):
    model = nn.load_model("m.safetensors")
    model.metadata = {key: model.metadata[key] for key in ("normalize", "classes", "batch_size")}
    nn.Trainer(model).save("old")
    for command in ("predict --model {} photos", "evaluate --model {} --data photos"):
        assert nnacl(command.format("old")) == nnacl(command.format("m.safetensors"))


@pytest.mark.slow
def test_a_grey_model_classifies_pictures_of_its_digits(nnacl, tmp_path):
    (_, _), (x, y) = nn.data.load_digits()
    accuracy = nnacl("train --model mlp --output m").out
    assert accuracy.endswith(nnacl("evaluate --model m").out.splitlines()[-1] + "\n")
    for number, (image, label) in enumerate(zip(x[:20, ..., 0], y)):
        (folder := tmp_path / "digits" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image * (255 / 16))).save(folder / f"{number}.png")
    expected = (nn.load_model("m").predict(x[:20] / 16).argmax(1) == y[:20]).mean()
    np.savez("digits.npz", x_test=x[:20], y_test=y[:20])
    for data in ("digits", "digits.npz"):
        assert float(nnacl(f"evaluate --model m --data {data}").out.split()[-1]) == expected > 0.8


def test_evaluate_takes_the_test_part(nnacl, trained, tmp_path):
    write_photos(tmp_path / "split/train", dict.fromkeys(COLOURS, 3))
    write_photos(tmp_path / "split/val", {"scab": 2})
    for data in ("split", "split/val"):
        lines = nnacl(f"evaluate --model m.safetensors --data {data}").out.splitlines()
        assert [line.split()[-1] for line in lines[2:] if line] == ["0", "0", "2", "1.0000"]
    (tmp_path / "split/val/scab").rename(tmp_path / "split/val/mould")
    error = refusal(nnacl, "evaluate --model m.safetensors --data split/val")
    assert "classes that the model lacks: mould" in error


def test_a_broken_photo_costs_no_other_answer(nnacl, trained):
    Path("photos/good/1.jpg").write_text("not a photo")
    result = nnacl("predict --model m.safetensors photos/good", status=1)
    assert (
        len(rows_of(result)) == 9 and f"could not be read: photos/good{os.sep}1.jpg" in result.err
    )


def test_names_stay_text_in_a_spreadsheet(nnacl, photos):
    (photos / "good").rename(photos / "=good")
    nnacl(f"{TRAIN} --epochs 30 --output m")
    for name in ("@a,b.jpg", "a;=1.jpg"):
        shutil.copy("photos/=good/0.jpg", name)
    lines = nnacl("predict --model m @a,b.jpg a;=1.jpg").out.splitlines()
    assert lines[1].startswith("\"'@a,b.jpg\",'=good,") and lines[2].startswith('"a;=1.jpg","')


def test_the_whole_recipe_resumes_exactly(nnacl, photos):
    recipe = f"{TRAIN} --balance --augment --patience 2 --batch-size 8"
    nnacl(f"{recipe} --epochs 4 --checkpoint whole")
    nnacl(f"{recipe} --epochs 2 --checkpoint parts")
    nnacl("train --data photos --epochs 4 --checkpoint parts --resume")
    assert Path("whole").read_bytes() == Path("parts").read_bytes()


def test_precision_and_memory_limit_are_kept_and_may_change_on_resuming(nnacl, photos):
    def settings(flags):
        nnacl(f"{TRAIN} --checkpoint run {flags}")
        trainer = nn.Trainer.load("run")
        return trainer.precision, trainer.memory_limit

    assert settings("--epochs 1 --precision bfloat16 --memory-limit 200MB") == ("bfloat16", 2e8)
    assert settings("--epochs 2 --resume") == ("bfloat16", 2e8)
    changed = settings("--epochs 3 --resume --precision float32 --memory-limit '1.5 GiB'")
    assert changed == ("float32", 3 << 29)
    assert "too small" in refusal(nnacl, f"{TRAIN} --memory-limit 100")
    for size in ("0", "much", "1TB"):
        with pytest.raises(SystemExit, match="2"):
            nnacl(f"{TRAIN} --memory-limit {size}")


def test_patience_stops_early_and_saves_the_best(nnacl, tmp_path, rng):
    x, y = rng.standard_normal((60, 8)), np.arange(60) % 2
    np.savez(
        "noise.npz",
        x_train=x[:40],
        y_train=y[:40],
        x_test=x[50:],
        y_test=y[50:],
        x_val=x[40:50],
        y_val=y[40:50],
    )
    command = "train --data noise.npz --model mlp --lr 0.01"
    nnacl(f"{command} --epochs 50 --patience 2 --checkpoint run --output best")
    trainer = nn.Trainer.load("run")
    assert trainer.epoch == trainer.best_epoch + 2 < 50
    nnacl(f"{command} --epochs {trainer.best_epoch} --output same")
    assert_same_arrays(*(nn.load_model(name).state_dict() for name in ("best", "same")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_a_saved_model_is_trained_further(name, nnacl, trained, tmp_path):
    nnacl("export --model m.safetensors m.onnx")
    same = nnacl(f"train --data photos --model {name} --epochs 0")
    assert same.out == "test accuracy 1.0000\n" and "ImageNet's" in same.err
    (tmp_path / "photos/good").rename(tmp_path / "photos/well")
    result = nnacl(f"train --data photos --model {name} --freeze --epochs 1 --output frozen")
    assert "gets 3 new outputs" in result.err
    assert nn.Predictor("frozen").classes == ["rust", "scab", "well"]
    nnacl("train --data photos --model frozen --epochs 1 --output thawed")
    assert [len(nn.load_model(name).grads) for name in ("frozen", "thawed")] == [2, 6]


@pytest.mark.slow
def test_adapters_on_a_model_of_ours(nnacl, tmp_path):
    Path("weights").mkdir()
    write_torch_weights(base := nn.models.mlp((8, 8, 1), 10), "weights/model.safetensors")
    write_idx_folder(tmp_path / "digits", rows=100)
    command = "train --data digits --model mlp --weights weights --lora 2 --epochs 2 --output m"
    assert "--normalize" in refusal(nnacl, command)
    nnacl(f"{command} --normalize unit")
    assert np.array_equal(nn.load_model("m").params["dense.weight"], base.params["dense.weight"])
    nnacl("export --model m m.onnx")
    assert nnacl("evaluate --model m --data digits") == nnacl(
        "evaluate --model m.onnx --data digits"
    )


def test_metadata_goes_into_onnx_and_back(tmp_path):
    model, path = nn.models.mlp((4,), 2), tmp_path / "m.onnx"
    model.metadata |= {"classes": np.array(["é", "b"]), "other": object()}
    with pytest.raises(TypeError, match=r"'other'.* JSON cannot"):
        nn.onnx.export(model, path)
    assert not path.exists()
    del model.metadata["other"]
    nn.onnx.export(model, path)
    assert nn.onnx.load(path).metadata == {"classes": ["é", "b"]}
    onnx.helper.set_model_props(proto := onnx.load(path), {"nnacl_py": "[]"})
    onnx.save(proto, path)
    with pytest.raises(ValueError, match="its metadata 'nnacl_py' is not a JSON object"):
        nn.onnx.load(path)


def test_mistakes_are_refused_before_any_work(nnacl, trained):
    nn.Sequential([nn.Dense(2)], (3, 3)).save("rows")
    nn.models.mlp((4,), 2).save("flat")
    Path("t.csv").write_text("text,label\nfine,a\n")
    before = sorted(Path().iterdir())
    for command, message in {
        f"{TRAIN} --output no/such/m": "No such folder",
        f"{TRAIN} --output photos/good": "is a folder",
        f"{TRAIN} --output m --checkpoint ./m": "--output would replace --checkpoint",
        f"{TRAIN} --plot run.doc": "must end in .png",
        f"{TRAIN} --lora 4": "--lora needs --weights",
        f"{TRAIN} --frozen-weights int8": "needs --lora or --freeze",
        "train --model flat --freeze --frozen-weights int8": "is for pretrained transformers",
        f"{TRAIN} --patience 0": "--patience must be at least 1",
        f"{TRAIN} --text-column a": "is for text models",
        "train --data t.csv": "needs a --model that reads text",
        "train --model photos/absent": "--model must be",
        "predict --model m.safetensors": "needs files, folders or --text",
        "predict --model m.safetensors photos absent.jpg": "absent.jpg",
        "predict --model m.safetensors --text hello": "--text is for text models",
        "predict --model runs/absent.safetensors photos": "No such file",
        "predict --model rows photos": "rows is not a classifier",
        "predict --model flat photos": "not photos",
        "evaluate --model m.safetensors": "needs --data",
        "evaluate --model flat --data photos": "not photos",
        "export --model m.safetensors m.safetensors": "must end in .onnx",
        "generate --model m.safetensors hello": "not a language model",
    }.items():
        error = refusal(nnacl, command)
        assert message in error and error.count("\n") == 1, command
    assert sorted(Path().iterdir()) == before
