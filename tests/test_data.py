import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import nnacl_py as nn
from nnacl_py.data import ImageFolder, Normalized, load_digits, load_idx_dataset

from .support import assert_close, python


def idx_bytes(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def write_idx_folder(folder, pattern="{}-{}-idx{}-ubyte", pack=bytes, rows=None):
    folder.mkdir(exist_ok=True)
    for split, (x, y) in zip(("train", "t10k"), load_digits()):
        (folder / pattern.format(split, "images", 3)).write_bytes(
            pack(idx_bytes(x[:rows, ..., 0] * 15))
        )
        (folder / pattern.format(split, "labels", 1)).write_bytes(pack(idx_bytes(y[:rows])))
    return folder


def test_the_embedded_digits():
    (x, y), (x_test, y_test) = load_digits()
    assert (x.shape, x_test.shape, x.dtype, x.max()) == (
        (1438, 8, 8, 1),
        (359, 8, 8, 1),
        np.uint8,
        16,
    )
    assert set(y) == set(y_test) == set(range(10))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "pattern",
    [
        "{}-{}-idx{}-ubyte",
        "{}-{}.idx{}-ubyte",
        "{}-{}-idx{}-ubyte.gz",
        "emnist-{}-{}.idx{}-ubyte.GZ",
    ],
)
def test_idx_files_under_any_usual_name_packed_or_not(pattern, pack, tmp_path):
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"resource fork")
    for (x, y), (images, labels) in zip(
        load_idx_dataset(write_idx_folder(tmp_path, pattern, pack)), load_digits()
    ):
        assert_array_equal(x, images * 15, strict=True)
        assert_array_equal(y, labels)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("ends too soon", lambda content: content[:-1]),
        ("ends too soon", lambda content: b""),
        ("goes on after", lambda content: content + b"\0"),
        ("does not start as", lambda content: b"<html>" + content),
        ("has 1 axes", lambda content: idx_bytes(np.zeros(9))),
        ("3 images, but there are 1438 labels", lambda content: idx_bytes(np.zeros((3, 8, 8)))),
        ("ended before", lambda content: gzip.compress(content)[:-9]),
    ],
)
def test_a_broken_idx_file_is_named(message, change, tmp_path):
    path = write_idx_folder(tmp_path) / "train-images-idx3-ubyte"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"train-images-idx3-ubyte.*{message}"):
        load_idx_dataset(tmp_path)


def test_a_missing_idx_file_is_named(tmp_path):
    (write_idx_folder(tmp_path) / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="t10k-labels"):
        load_idx_dataset(tmp_path)


def test_photos_as_people_save_them(tmp_path):
    grey = Image.new("RGB", (40, 30), (100, 100, 100))
    (folder := tmp_path / "grey" / "nested").mkdir(parents=True)
    for name, image in {
        "plain.png": grey,
        "UPPER.JPG": grey,
        "l.jpeg": grey.convert("L"),
        "palette.gif": grey.quantize(),
        "opaque.PNG": grey.convert("RGBA"),
        "la.png": grey.convert("LA"),
        "print.jpg": grey.convert("CMYK"),
        "ünï code.bmp": grey,
        "scan.tiff": grey,
        "web.webp": grey,
        "deep.png": Image.fromarray(np.full((30, 40), 100 * 257, np.uint16)),
        "nested/tiny.png": grey.resize((1, 2)),
    }.items():
        image.save(folder.parent / name)
    (tmp_path / "clear").mkdir()
    Image.new("RGBA", (9, 9)).save(tmp_path / "clear/alpha.png")
    Image.new("P", (9, 9)).save(tmp_path / "clear/palette.png", transparency=0)
    for stray in (".DS_Store", "notes.txt", "grey/.DS_Store", "grey/Thumbs.db", "grey/._plain.png"):
        (tmp_path / stray).write_text("not an image")
    for hidden in (".ipynb_checkpoints", "__MACOSX"):
        (tmp_path / hidden).mkdir()

    photos = ImageFolder(tmp_path, (6, 8))
    assert (photos.classes, photos.labels.tolist()) == (["clear", "grey"], [0] * 2 + [1] * 12)
    batch = photos[np.arange(14)]
    assert (batch.shape, batch.dtype) == (photos.shape, np.uint8)
    assert (batch[:2] == 255).all() and (abs(batch[2:] - 100.0) <= 2).all()
    assert_array_equal(photos[-1], batch[-1])
    trainer = nn.Trainer(nn.models.mlp((6, 8, 3), 2))
    trainer.fit(Normalized(photos, 128), photos.labels, 30, progress=False)
    assert trainer.evaluate(Normalized(photos, 128), photos.labels)["accuracy"] == 1


def test_exif_rotation(tmp_path):
    pixels = np.zeros((160, 320, 3), np.uint8)
    pixels[:, :160] = 255
    (exif := Image.Exif())[0x0112] = 6  # turn a quarter clockwise: the left half goes on top
    (tmp_path / "a").mkdir()
    Image.fromarray(pixels).save(tmp_path / "a/phone.jpg", exif=exif)
    image = ImageFolder(tmp_path, (16, 8))[0]
    assert image[:6].min() > 240 and image[10:].max() < 15


@pytest.mark.parametrize("kept", [0, 20, 700])
def test_a_broken_image_is_named(kept, tmp_path, rng):
    (tmp_path / "a").mkdir()
    Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(
        path := tmp_path / "a/broken.jpg"
    )
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"broken\.jpg"):
        ImageFolder(tmp_path, 8)[0]


def test_folders_without_images(tmp_path):
    with pytest.raises(ValueError, match="no subfolders"):
        ImageFolder(tmp_path, 8)
    (tmp_path / "cats").mkdir()
    with pytest.raises(ValueError, match="no images: cats"):
        ImageFolder(tmp_path, 8)


def test_normalized():
    x = Normalized(np.array([0, 40], np.uint8).reshape(1, 1, 2, 1), (0, 10, 20), 10, size=(2, 4))
    assert x.shape == (1, 2, 4, 3)
    assert_close(x[np.arange(1)][0, 1], np.subtract.outer([0, 1, 3, 4], [0, 1, 2]))


@pytest.mark.parametrize(
    ("package", "call", "advice"),
    [
        ("PIL", "nn.data.ImageFolder('.', 8)", "pip install Pillow"),
        ("onnx", "nn.onnx.load('a.onnx')", "pip install onnx"),
        (
            "mpi4py",
            "nn.distributed.DataParallel(nn.Trainer(nn.models.mlp((2,), 2)))",
            "pip install mpi4py",
        ),
    ],
)
def test_a_missing_extra_says_what_to_install(package, call, advice):
    script = f"import sys; sys.modules[{package!r}] = None; import nnacl_py as nn; {call}"
    assert advice in python(script, check=False).stderr.splitlines()[-1]
