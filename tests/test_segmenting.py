"""The kind `segment`: folders of masks in their several forms, the score and the commands."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py._base.reading import reading_for
from nnacl_py._provenance.meaning import meaning_of, record
from nnacl_py._tasks.kinds import prepared
from nnacl_py._tasks.options import Options

from .commands import nnacl, refusal  # noqa: F401
from .support import assert_close, native
from .test_resuming import assert_resumes, stopped  # noqa: F401

# ruff: noqa: F811

COLOURS = np.array([(0, 0, 0), (0, 0, 200), (200, 0, 0)], np.uint8)
SIZE = (12, 16)


def with_palette(values, colours=COLOURS):
    (image := Image.fromarray(values.astype(np.uint8))).putpalette([*colours.flat] + [9] * 759)
    return image


FORMS = {
    "palette": with_palette,
    "grey": lambda labels: Image.fromarray((labels * 100).astype(np.uint8)),
    "deep": lambda labels: Image.fromarray((labels * 1000).astype(np.uint16)),
    "colours": lambda labels: Image.fromarray(COLOURS[labels]),
}


def write_data(folder="data", form=with_palette, count=10, photos="images", masks="masks"):
    """Gives the labels. Each photo has a blue and a red rectangle."""
    rng, all_labels = np.random.default_rng(len(str(folder) + photos)), []
    for name in (photos, masks):
        Path(folder, name).mkdir(parents=True)
    for number in range(count):
        all_labels.append(labels := np.zeros(SIZE, int))
        for label, (top, left) in enumerate(rng.integers(0, (8, 11), (2, 2)), 1):
            labels[top : top + 4, left : left + 5] = label
        pixels = COLOURS[labels] + rng.integers(40, size=(*SIZE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(Path(folder, photos, f"{number}.bmp"))
        form(labels).save(Path(folder, masks, f"{number}.png"))
    return all_labels


def job_of(**flags):
    return prepared(Options("unet", data="data", **flags), None, None)[2]


def colour_model(**metadata):
    """Answers with the nearest of the colours."""
    model = nn.Sequential([nn.Conv2D(3, 1, name="head")], (*SIZE, 3))
    model.params["head.weight"][0, 0] = COLOURS.T / 255
    model.params["head.bias"][:] = -((COLOURS / 255) ** 2).sum(1) / 2
    model.metadata |= {"task": "segment", "normalize": "unit"} | metadata
    return model


@pytest.mark.slow
def test_from_folders_to_masks(nnacl):
    labels = write_data(count=20)
    Path("data/classes.txt").write_text("ground\nblue\nred\n")
    trained = nnacl("train --data data --epochs 25 --output net.safetensors --plot run.png")
    assert trained.out.startswith("test iou 0.9") or trained.out == "test iou 1.0000\n"
    scored = nnacl("evaluate --model net.safetensors --data data")
    assert scored.out.endswith(trained.out) and "testing on 4 images" in scored.err

    Path("new").mkdir()
    exif = Image.Exif()
    exif[274] = 6  # it is shown turned to the right
    large = Image.open("data/images/0.bmp").resize((48, 24), Image.Resampling.NEAREST)
    large.transpose(Image.Transpose.ROTATE_90).save("new/a.jpg", exif=exif, quality=95)
    printed = nnacl("predict --model net.safetensors new --output found").out.splitlines()
    assert (
        printed[0] == "input,mask,ground,blue,red"
        and native("new/a.jpg,found/a.png,0.") in printed[1]
    )
    mask = Image.open("found/a.png")
    assert mask.mode == "P" and mask.getpalette()[:9] == COLOURS.ravel().tolist()
    assert (np.array(mask) == labels[0].repeat(2, 0).repeat(3, 1)).mean() > 0.95
    assert "exist" in refusal(nnacl, "predict --model net.safetensors new --output found")

    nnacl("export --model net.safetensors net.onnx")
    for path in ("net.safetensors", "net.onnx"):
        for found in nn.Predictor(path).predict(["new/a.jpg", Image.open("new/a.jpg")]):
            assert np.array_equal(found, mask)
    x, session = (
        np.random.default_rng(0).random((2, *SIZE, 3), "f4"),
        onnxruntime.InferenceSession("net.onnx"),
    )
    (logits,) = session.run(None, {session.get_inputs()[0].name: x.transpose(0, 3, 1, 2)})
    assert_close(logits.transpose(0, 2, 3, 1), nn.load_model("net.safetensors").predict(x), 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_mask_is_read_and_written(form, nnacl):
    labels = write_data(form=FORMS[form], count=3)
    job = job_of(test_fraction=0)
    assert np.array_equal(job.train[1][np.arange(3)], labels)
    model = colour_model()
    record(model, masks=meaning_of(job.trainer.model).masks)
    model.save("net.safetensors")
    nnacl("predict --model net.safetensors data/images/1.bmp --output found")
    found, expected = Image.open("found/1.png"), Image.open("data/masks/1.png")
    assert found.mode == expected.mode and np.array_equal(found, expected)


@pytest.mark.parametrize(
    "values, flag, expected",
    [
        ((0, 1, 255), None, (0, 1, -1)),
        ((0, 0, 255), None, (0, 0, 1)),
        ((0, 1, 255), "none", (0, 1, 2)),
        ((0, 1, 255), "0", (-1, 0, 1)),
    ],
)
def test_the_ignored_value(values, flag, expected, nnacl):
    labels = write_data(form=lambda labels: with_palette(np.take(values, labels)), count=2)
    job = job_of(test_fraction=0, ignore_value=flag)
    assert np.array_equal(job.train[1][np.arange(2)], np.take(expected, labels))


def test_augmentation_moves_a_photo_and_its_mask_together(nnacl):
    labels = write_data()
    (x, y), rows = job_of(augment=True, test_fraction=0).train, np.arange(10)
    with reading_for((0, 1)):
        pixels, moved = x[rows], y[rows]
    assert np.array_equal(colour_model().predict(pixels).argmax(-1), moved)
    assert (moved != labels).any((1, 2)).sum() > 7


@pytest.mark.parametrize("layout", ["data/{part}/{kind}", "data/{kind}/{part}"])
def test_given_parts_are_followed_and_copies_stay_out_of_training(layout, nnacl):
    write_data("all")
    for part, numbers in {"train": range(7), "val": range(6, 10)}.items():
        for kind, name in (("images", "{}.bmp"), ("masks", "{}_mask.png")):
            (folder := Path(layout.format(part=part, kind=kind))).mkdir(parents=True)
            for n in numbers:
                shutil.copy(next(Path("all", kind).glob(f"{n}.*")), folder / name.format(n))
    job = job_of()
    assert (len(job.train[0]), len(job.test[0])) == (6, 4)


def test_iou_is_by_class_over_the_pixels_that_count(nnacl):
    (labels,) = write_data(count=1)
    true = labels.copy()
    true[:, 8:][labels[:, 8:] == 0], true[0] = 1, 255
    with_palette(true).save("data/masks/0.png")
    model = colour_model(classes=["a", "b", "c"])
    record(model, masks={"values": [0, 1, 2], "ignored": 255, "palette": None})
    model.save("net.safetensors")
    pairs = [(true[1:] == n, labels[1:] == n) for n in range(3)]
    expected = [(a & b).sum() / (a | b).sum() for a, b in pairs]
    lines = nnacl("evaluate --model net.safetensors --data data").out.splitlines()
    assert [line.split()[1] for line in lines[2:5]] == [f"{iou:.3f}" for iou in expected]
    assert lines[-1] == f"test iou {np.mean(expected):.4f}"


def smoothed(path):
    Image.fromarray(np.arange(192, dtype=np.uint8).reshape(SIZE)).save(path)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (Path.unlink, "has no mask for data/images/1.bmp"),
        (lambda p: shutil.copy(p, p.with_stem("x")), "has no photo for data/masks/x.png"),
        (lambda p: p.write_bytes(p.read_bytes()[:40]), "cannot read the image data/masks/1.png"),
        (lambda p: Image.new("L", (5, 4)).save(p), "1.png has 5×4 pixels, but data/images/1.bmp"),
        (lambda p: Image.new("L", (16, 12)).save(p, "JPEG"), "JPEG blurs"),
        (smoothed, "its edges were smoothed"),
        (lambda p: with_palette(np.zeros(SIZE), COLOURS[::-1]).save(p), "different colours"),
        (lambda p: Path("data/classes.txt").write_text("a\nb"), "for each of the masks' values"),
    ],
)
def test_a_bad_file_is_named_before_training(spoil, message, nnacl):
    write_data(count=3)
    spoil(Path("data/masks/1.png"))
    assert native(message) in refusal(nnacl, "train --data data")


def test_a_trained_model_gets_a_head_for_other_classes(nnacl):
    write_data(form=lambda labels: Image.fromarray(labels > 0), count=5)
    colour_model().save("net.safetensors")
    assert "value 255" in refusal(nnacl, "evaluate --model net.safetensors --data data")
    nnacl("train --data data --model net.safetensors --epochs 1 --output two.safetensors")
    assert nn.Predictor("two.safetensors").classes == ["0", "255"]
    assert "masks need --model unet" in refusal(nnacl, "train --data data --model cnn")


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits(nnacl, stopped):
    write_data()
    command = "train --data data --augment --batch-size 2 --epochs 2"
    assert_resumes(nnacl, stopped, command, ["within a step"])
