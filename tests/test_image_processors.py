"""``preprocessor_config.json`` is followed to transformers' pixels, or refused by name."""

import json

import numpy as np
import pytest
from PIL import Image

import nnacl_py as nn
from nnacl_py._predicting.pipeline import Pipeline

from .commands import nnacl, refusal, rows_of  # noqa: F401
from .meaning_inputs import picture, write_pictures
from .pretrained_folders import write_folder, write_json
from .support import assert_close, import_peer

# ruff: noqa: F811

BIT, VIT = ({"image_processor_type": f"{kind}ImageProcessor"} for kind in ("Bit", "ViT"))
RESIZE_AND_CROP = BIT | {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 12}}
PROCESSORS = {
    "squash": VIT | {"size": {"height": 12, "width": 16}},
    "resize and crop": RESIZE_AND_CROP,
    "the family's class": {"size": 17, "crop_size": 16},
    "feature extractor": {"feature_extractor_type": "ViTFeatureExtractor", "size": 12},
    "fast": {"image_processor_type": "DeiTImageProcessorFast", "size": 15, "crop_size": 12},
    "square": {
        "image_processor_type": "CLIPImageProcessor",
        "use_square_size": True,
        "crop_size": 8,
    },
    "shortest edge": VIT
    | {"size": 13, "default_to_square": False, "do_center_crop": True, "crop_size": [8, 12]},
    "crop beyond the edge": BIT | {"size": 9, "crop_size": 16},
    "no resize": BIT | {"do_resize": False, "crop_size": 28},
    "nearest": VIT | {"size": 12, "resample": 0, "image_mean": [0.1, 0.2, 0.3], "image_std": 0.3},
    "no rescale": VIT | {"size": 12, "do_rescale": False, "image_mean": 100, "image_std": 50},
    "unscaled with small statistics": VIT | {"size": 12, "do_rescale": False},
    "own factor": VIT | {"size": 12, "rescale_factor": 1 / 127.5, "do_normalize": False},
    "nulls": BIT
    | {"size": [8, 8], "do_center_crop": None, "do_normalize": None, "image_std": None},
    "ignored": VIT | {"size": 12, "crop_pct": 0.5, "crop_size": 4, "do_pad": True},
}


def write_base(tmp_path, settings, kind="dinov2"):
    folder = write_folder(tmp_path / "base", kind, num_hidden_layers=1)
    write_json(folder / "preprocessor_config.json", settings)
    return folder


def our_pixels(source, paths):
    pipeline = Pipeline(nn.Predictor(source).model, "the model")
    photos = pipeline.photos(paths)
    return pipeline.scaling(photos, "", 255).applied(photos, None, 3)[:]


def their_pixels(source, paths):
    import_peer("transformers")
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(source, backend="pil")
    images = [Image.open(path) for path in paths]
    return np.moveaxis(processor(images, return_tensors="np")["pixel_values"], 1, -1)


def their_answers(folder, paths, classes):
    results = import_peer("transformers").pipeline("image-classification", str(folder))(paths)
    return [[{r["label"]: r["score"] for r in row}[c] for c in classes] for row in results]


@pytest.fixture
def paths(tmp_path):
    """With a JPEG that is large enough for a decoder to take short cuts."""
    Image.fromarray(picture(3, 200, 301)).save(tmp_path / "large.jpg")
    return [*write_pictures(tmp_path / "photos")[::5], str(tmp_path / "large.jpg")]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROCESSORS)
def test_the_pixels_are_the_processors(name, paths, tmp_path):
    base = write_base(tmp_path, PROCESSORS[name])
    assert_close(our_pixels(base, paths), their_pixels(base, paths), 1e-6)


def test_a_resize_and_a_crop_reach_every_format(paths, tmp_path):
    settings = RESIZE_AND_CROP | {"image_mean": 0.5, "image_std": 0.25}
    model = nn.from_pretrained(write_base(tmp_path, settings), "classify")
    model.save(tmp_path / "m")
    model.save_pretrained(tmp_path / "out")
    nn.onnx.export(model, tmp_path / "m.onnx")
    expected = np.asarray(Image.open(paths[0]).resize((31, 20), Image.Resampling.BICUBIC))
    for name in ("base", "m", "out", "m.onnx"):
        assert_close(our_pixels(tmp_path / name, paths)[0], (expected[2:18, 9:21] / 255 - 0.5) * 4)
    metadata = nn.onnx.load(tmp_path / "m.onnx").metadata
    assert (metadata["normalize"], metadata["size"]) == ({"mean": 0.5, "std": 0.25}, [16, 12])
    assert json.loads((tmp_path / "out/preprocessor_config.json").read_text()) == settings


def test_arrays_are_framed_as_photos_are(nnacl, paths, tmp_path):
    write_base(tmp_path, RESIZE_AND_CROP)
    np.save("x.npy", picture(0)[None])
    of_array, of_photo = rows_of(nnacl(f"predict --model base x.npy {paths[0]}"))
    assert of_array[1:] == of_photo[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "flags"),
    [
        ("vit", VIT | {"size": 12}, ""),
        ("vit", VIT | {"size": 12}, "--normalize imagenet"),
        ("dinov2", RESIZE_AND_CROP, ""),
        ("dinov2", RESIZE_AND_CROP, "--size 8 --freeze"),
    ],
)
def test_training_and_its_folder_agree_with_transformers(
    kind, settings, flags, nnacl, paths, tmp_path
):
    base = write_base(tmp_path, settings, kind)
    nnacl(f"train --data photos --model base --epochs 1 --output out --checkpoint run {flags}")
    expected = their_answers("out", paths, ["calm", "wavy"])
    for name in ("out", "run"):
        assert_close(nn.Predictor(name).predict(paths), expected, 1e-4)
    if not flags:
        assert_close(our_pixels("run", paths), their_pixels(base, paths), 1e-6)


def test_training_sees_the_processors_pixels(nnacl, tmp_path, monkeypatch):
    write_base(tmp_path, RESIZE_AND_CROP)
    paths, seen = write_pictures(tmp_path / "photos"), []
    step = nn.Trainer.step
    monkeypatch.setattr(nn.Trainer, "step", lambda t, x, y: seen.extend(x) or step(t, x, y))
    nnacl("train --data photos --model base --epochs 1")
    known = our_pixels("base", paths)
    assert len(seen) == 8
    assert all(any(np.array_equal(row, other) for other in known) for row in seen)


@pytest.mark.slow
def test_a_folder_says_how_python_trained_it(paths, tmp_path):
    model = nn.from_pretrained(
        write_base(tmp_path, VIT | {"size": 12}, "vit"), "classify", classes=2
    )
    photos = nn.data.ImageFolder(tmp_path / "photos", 12)
    nn.Trainer(model).fit(x := nn.data.Normalized(photos), photos.labels, progress=False)
    model.save_pretrained(tmp_path / "out")
    assert_close(our_pixels(tmp_path / "out", photos.paths), x[:])
    # transformers crops at whole pixels, and ImageFolder between them.
    assert abs(their_pixels(tmp_path / "out", photos.paths[:2]) - x[:2]).max() < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_processor_type": "ConvNextImageProcessor"}, "image_processor_type 'ConvNext"),
        ({"auto_map": {"AutoImageProcessor": "own.Processor"}}, "auto_map names code"),
        ({"size": {"shortest_edge": 8, "longest_edge": 9}}, "size with the keys shortest_edge, l"),
        ({"size": {"max_height": 8, "max_width": 9}}, "size with the keys max_height"),
        ({"do_center_crop": False}, "size is a shortest edge and do_center_crop is false"),
        ({"do_center_crop": False, "do_resize": False}, "do_resize is false"),
        ({"do_pad": True, "pad_size": 300}, "do_pad with a pad_size"),
        ({"resample": 9}, "resample must be at most 5"),
        ({"size": 10**6}, "size must be at most"),
        ({"image_std": [1, 0, 1]}, "image_mean and image_std must be numbers"),
        ({"rescale_factor": "half"}, "rescale_factor must be a number"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(settings, message, nnacl, tmp_path):
    base = write_base(tmp_path, settings)
    for command in ("predict base", "train --data photos"):
        error = refusal(nnacl, f"{command} --model base")
        assert f"cannot follow preprocessor_config.json: {message}" in error
    nn.from_pretrained(base, "features").save_pretrained(tmp_path / "out")
    assert json.loads((tmp_path / "out/preprocessor_config.json").read_text()) == settings


def test_a_checkpoint_without_a_processor_needs_its_scaling(nnacl, paths, tmp_path):
    write_folder(tmp_path / "base", "vit")
    for command in ("predict photos", "train --data photos"):
        assert "give --normalize" in refusal(nnacl, f"{command} --model base")


@pytest.mark.downloads
def test_dinov2s_published_processor(paths):
    name = "facebook/dinov2-small"
    model = nn.from_pretrained(name, "classify", classes=2)
    assert_close(our_pixels(model, paths), their_pixels(name, paths), 1e-6)
