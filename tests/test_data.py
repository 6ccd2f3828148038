import contextlib
import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import nnacl_py as nn
from nnacl_py.data import ImageFolder, Normalized, load_digits, load_idx_dataset

from .support import assert_close, python


def idx_bytes(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def write_idx_folder(folder, pattern="{}-{}-idx{}-ubyte", pack=bytes, rows=None):
    folder.mkdir(parents=True, exist_ok=True)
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


def write_torchvision_folder(folder):
    write_idx_folder(folder / "raw", "{}-{}-idx{}-ubyte.gz", gzip.compress)
    write_idx_folder(folder / "raw")
    (folder / "processed").mkdir()


@pytest.mark.parametrize("given", [".", "MNIST", "MNIST/raw"])
def test_idx_files_where_torchvision_leaves_them(given, tmp_path):
    write_torchvision_folder(tmp_path / "[root]/MNIST")
    assert_array_equal(load_idx_dataset(tmp_path / "[root]" / given)[1][1], load_digits()[1][1])


def test_a_torchvision_root_with_two_data_sets(tmp_path):
    for name in ("MNIST", "FashionMNIST"):
        write_torchvision_folder(tmp_path / name)
    with pytest.raises(ValueError, match=r"name one of .*\bFashionMNIST.raw.*\bMNIST.raw"):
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


def saved_and_read(folder, image, name, size=None, **options):
    (folder / "a").mkdir()
    image.save(folder / "a" / name, **options)
    return ImageFolder(folder, size or image.size[::-1])[0]


def exif_with(orientation, tag, kind, count, value):
    """Pillow itself would not write a tag of the wrong type."""
    entries = struct.pack("<HHII", 0x0112, 3, 1, orientation)
    entries += struct.pack("<HHI4s", tag, kind, count, value)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)


ODD_TAGS = {
    "XResolution as text": (0x011A, 2, 3, b"72"),
    "ResolutionUnit as text": (0x0128, 2, 4, b"dpi"),
    "Software as a float": (0x0131, 11, 1, struct.pack("<f", 1.5)),
    "GPS data beyond the end": (0x8825, 4, 1, struct.pack("<I", 1 << 20)),
}
BLOCKS = np.kron(np.arange(6).reshape(2, 3) * 50, np.ones((16, 16))).astype(np.uint8)


@pytest.mark.parametrize("name", ["phone.jpg", "phone.png", "phone.webp"])
@pytest.mark.parametrize("tag", ODD_TAGS)
def test_an_odd_exif_tag_does_not_stop_the_rotation(tag, name, tmp_path):
    exif = exif_with(6, *ODD_TAGS[tag])
    image = saved_and_read(tmp_path, Image.fromarray(BLOCKS), name, (48, 32), exif=exif, quality=99)
    assert_close(image[..., 1], np.rot90(BLOCKS, -1), 0.02)


@pytest.mark.parametrize("name", ["scan.png", "scan.tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(orientation, name, tmp_path):
    image = Image.fromarray(BLOCKS)
    (exif := image.getexif())[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    found = saved_and_read(
        tmp_path,
        Image.fromarray(BLOCKS.astype(np.uint16) * 257),
        name,
        upright.size[::-1],
        exif=exif,
        compression="tiff_lzw",
    )
    assert_array_equal(found[..., 0], upright)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_unreadable_exif_leaves_the_picture_as_stored(name, tmp_path):
    exif = b"Exif\0\0not a TIFF header"
    image = saved_and_read(tmp_path, Image.fromarray(BLOCKS), name, exif=exif, quality=99)
    assert_close(image[..., 1], BLOCKS, 0.02)


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB", "I", "F"]
)
def test_every_mode_gives_its_picture(mode, tmp_path):
    pixels = (BLOCKS > 100).astype(np.uint8) * 255 if mode == "1" else BLOCKS
    picture = Image.fromarray(pixels).convert("P" if mode[0] == "P" else "RGB")
    found = saved_and_read(tmp_path, picture.convert(mode), "a.tiff", compression="tiff_lzw")
    assert_close(found, np.dstack([pixels] * 3), 0.01)


WHITE_IS_ZERO = {"tiffinfo": {262: 0}}


@pytest.mark.parametrize(
    ("name", "dtype", "values", "options", "expected"),
    [
        ("a.tiff", "f4", [0.5, 0.5], {}, [128, 128]),
        ("a.tiff", "f4", [0, 0], {}, [0, 0]),
        ("a.tiff", "f4", [-0.05, 0.2, 1.08], {}, [0, 51, 255]),
        ("a.tiff", "f4", [-3, 100.4, 260], {}, [0, 100, 255]),
        ("a.tiff", "f4", [0, 3], {}, [0, 3]),
        ("a.tiff", "f4", [0, 0.2], WHITE_IS_ZERO, [255, 204]),
        ("a.tiff", "i4", [7, 200], {}, [7, 200]),
        ("a.tiff", "i4", [200, 65535], {}, [0, 255]),
        ("a.tiff", ">u2", [200, 25700], {}, [0, 100]),
        ("a.tiff", "u2", [0, 25700], WHITE_IS_ZERO, [255, 155]),
        ("a.pgm", "i4", [200, 25700], {}, [0, 100]),
        ("a.png", "u2", [0, 200], {}, [0, 0]),
        ("a.png", "u2", [300, 25700], {"transparency": 300}, [255, 100]),
    ],
)
def test_deep_grey_is_scaled(name, dtype, values, options, expected, tmp_path):
    image = saved_and_read(tmp_path, Image.fromarray(np.array([values], dtype)), name, **options)
    assert image[0].T.tolist() == [expected] * 3


@pytest.mark.parametrize(
    ("dtype", "values", "message"),
    [
        ("f4", [0.5, np.nan], "NaN"),
        ("f4", [0.5, np.inf], "infinite"),
        ("f4", [-1, 1], "from -1 to 1"),
        ("f4", [0.5, 4.5], "from 0.5 to 4.5"),
        ("f4", [0, 4000], "from 0 to 4000"),
        ("i4", [-1000, 400], "from -1000 to 400"),
        ("i4", [0, 70000], "from 0 to 70000"),
    ],
)
def test_grey_of_an_unknown_range_is_named(dtype, values, message, tmp_path):
    with pytest.raises(ValueError, match=rf"scan\.tiff: .*{message}"):
        saved_and_read(tmp_path, Image.fromarray(np.array([values], dtype)), "scan.tiff")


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
    with pytest.raises(ValueError, match="have no images"):
        ImageFolder(tmp_path, 8, classes=["cats"])


@pytest.fixture
def b_and_c(tmp_path):
    for name, shade in (("b", 10), ("c", 20)):
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2), shade).save(tmp_path / name / "0.png")
    return tmp_path


def test_given_classes_fix_the_numbering(b_and_c):
    assert ImageFolder(b_and_c, 2, classes=("a", "b", "c")).labels.tolist() == [1, 2]
    for empty in ("a", "untitled folder"):
        (b_and_c / empty).mkdir()
    photos = ImageFolder(b_and_c, 2, classes=np.array(["c", "a", "b"]))
    assert (photos.classes, photos.labels.tolist()) == (["c", "a", "b"], [0, 2])
    assert photos[:][:, 0, 0, 0].tolist() == [20, 10]


@pytest.mark.parametrize(
    ("classes", "kind", "message"),
    [
        (["a", "b"], ValueError, "classes lacks these subfolders of .*: c"),
        (["b", "c", "b"], ValueError, "classes repeats b"),
        ("bc", TypeError, "classes must be a list"),
        ({"b", "c"}, TypeError, "classes must be a list"),
        ([0, 1], TypeError, "classes must be a list"),
    ],
)
def test_classes_that_do_not_fit(classes, kind, message, b_and_c):
    with pytest.raises(kind, match=message):
        ImageFolder(b_and_c, 2, classes=classes)


def test_normalized_passes_the_classes_on(b_and_c):
    assert Normalized(Normalized(ImageFolder(b_and_c, 2)), 0.5, 0.5).classes == ["b", "c"]
    assert not hasattr(Normalized(np.zeros((2, 2))), "classes")


PIXELS = np.arange(240, dtype=np.uint8).reshape(5, 4, 4, 3)[::-1]
TORCHVISION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
IMAGENET = (nn.data.IMAGENET_MEAN, nn.data.IMAGENET_STD)


@pytest.mark.parametrize(
    ("x", "statistics", "advice"),
    [
        (PIXELS, TORCHVISION, "multiply both by 255"),
        (PIXELS.astype(float), (0.5, 0.5), "multiply both by 255"),
        (PIXELS.reshape(5, -1), (0.1307, 0.3081), "multiply both by 255"),
        (np.concatenate([PIXELS[:1] * 0, PIXELS]), TORCHVISION, "multiply both by 255"),
        (PIXELS / 255, IMAGENET, "divide both by 255"),
        (PIXELS / 255, (), "divide both by 255"),
        (Normalized(PIXELS), (), "divide both by 255"),
        (PIXELS, IMAGENET, None),
        (PIXELS, (0, 1), None),
        (PIXELS // 200, (0.5, 0.5), None),
        (PIXELS // 200, (), None),
        (PIXELS / 255, TORCHVISION, None),
        (np.array([[30.0, 0.1], [0.2, 0.1]]), (0.2, 0.9), None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_statistics_of_the_other_scale_are_an_error(x, statistics, advice):
    scaled = Normalized(x, *statistics)
    for _ in range(2):
        with pytest.raises(ValueError, match=advice) if advice else contextlib.nullcontext():
            for row in range(len(x)):
                scaled[[row]]


@pytest.mark.parametrize(
    ("x", "statistics"),
    [(np.eye(30)[None] * 20, (0.1, 0.9)), (np.full((1, 30, 2), 0.5), (0, 40))],
    ids=["rare peaks", "a quiet stretch"],
)
def test_what_may_be_measurements_only_warns_once(x, statistics):
    scaled = Normalized(x, *statistics)
    with pytest.warns(UserWarning, match="both by 255") as caught:
        assert_close(scaled[[0]], (x - statistics[0]) / statistics[1])
        scaled[[0]]
    assert len(caught) == 1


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
