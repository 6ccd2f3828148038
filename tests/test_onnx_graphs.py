"""Graphs that are easy to import wrongly, beside onnxruntime."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn

from .onnx_files import assert_same_results, loaded_as_written, moves_values, run_file, written
from .support import ROOT, assert_close, needs_posix

IMAGE = "(float[N,3,6,5] x) => (float[] y)"
CONV = {"w": (4, 3, 3, 3)}


def ints(*values):
    return np.array(values, np.int64)


def nhwc(x):
    return np.moveaxis(x, 1, -1) if x.ndim == 4 else x


# Each has a graph, its weights, its opset, and whether a transpose has to be left in the model.
IMAGE_GRAPHS = {
    "a flattened image goes into a convolution": (
        "c = Conv(x, w) f = Flatten(c) u = Unsqueeze(f, axes) y = Conv(u, v)",
        CONV | {"axes": ints(2, 3), "v": (2, 48, 1, 1)},
        17,
        True,
    ),
    "a flattened image is the output": ("c = Conv(x, w) y = Flatten(c)", CONV, 17, True),
    "flattened images are joined": (
        "c = Conv(x, w) f = Flatten(c) g = Flatten(x) d = MatMul(g, v) j = Concat<axis=1>(f, d, g)"
        "y = Softmax(j)",
        CONV | {"v": (90, 2)},
        17,
        True,
    ),
    "a flattened image is normalised": (
        "c = Conv(x, w) f = Flatten(c) n = LayerNormalization(f, k, b) p = PRelu(n, slopes)"
        "y = MatMul(p, v)",
        CONV | {"k": (48,), "b": (48,), "slopes": (48,), "v": (48, 2)},
        17,
        False,
    ),
    "a flattened image is scaled and normalised": (
        "c = Conv(x, w) f = Flatten(c) s = Mul(f, k) n = LayerNormalization(s, g) y = MatMul(n, v)",
        CONV | {"k": (48,), "g": (48,), "v": (48, 2)},
        17,
        True,
    ),
    "division by the batch": (
        "s = Shape<end=1>(x) n = Cast<to=1>(s) y = Div(x, n)",
        {},
        17,
        False,
    ),
    "a mean over flattened pixels": (
        "c = Conv(x, w) f = Reshape(c, shape) y = ReduceMean<axes=[-1], keepdims=0>(f)",
        CONV | {"shape": ints(0, 0, -1)},
        17,
        False,
    ),
    "Mish": ("c = Conv(x, w) y = Mish(c)", CONV, 18, False),
    "ReduceMax": ("c = Conv(x, w) y = ReduceMax<axes=[2,3], keepdims=0>(c)", CONV, 17, False),
    "SAME_LOWER": (
        'c = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)'
        'y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[2,2]>(c)',
        CONV,
        17,
        False,
    ),
    "slices, pads and joins": (
        "a = Slice(x, one, four, two) p = Pad(a, pads) j = Concat<axis=2>(p, p) y = Conv(j, w)",
        CONV
        | {"one": ints(1), "four": ints(4), "two": ints(2), "pads": ints(0, 0, 1, 0, 0, 0, 0, 2)},
        17,
        False,
    ),
    "opset 11 softmax over several axes": ("c = Conv(x, w) y = Softmax(c)", CONV, 11, True),
    "opset 11 axes as attributes": (
        "c = Conv(x, w) a, b = Split<axis=1, split=[1,3]>(c) s = ReduceSum<axes=[1]>(b)"
        "m = Mul(a, s) y = Squeeze<axes=[1]>(m)",
        CONV,
        11,
        False,
    ),
}


@pytest.mark.parametrize("case", IMAGE_GRAPHS)
def test_graphs_of_images(case, rng, tmp_path):
    body, weights, opset, needs_a_transpose = IMAGE_GRAPHS[case]
    path = written(tmp_path / "m.onnx", f"{IMAGE} {{ {body} }}", weights, opset)
    model = nn.onnx.load(path)
    for rows in (2, 5):
        x = rng.standard_normal((rows, 3, 6, 5), np.float32)
        assert_close(model.predict(nhwc(x)), nhwc(run_file(path, x)))
        loaded_as_written(path, x)
    assert moves_values(model) == needs_a_transpose


def test_one_row_is_squeezed_away_and_comes_back(rng, tmp_path):
    text = """(float[1,3,6,5] x) => (float[1,3] y)
        { p = GlobalAveragePool(x) s = Squeeze(p) u = Unsqueeze(s, zero) y = Softmax<axis=1>(u) }"""
    path = written(tmp_path / "m.onnx", text, {"zero": ints(0)})
    x = rng.standard_normal((4, 3, 6, 5), np.float32)
    expected = np.concatenate([run_file(path, row[None]) for row in x])
    assert_close(nn.onnx.load(path).predict(nhwc(x)), expected)


@pytest.mark.parametrize(
    ("body", "weights"),
    [("y = Gemm(x, w, c)", {"w": (3, 4), "c": (4, 1)}), ("y = Softmax<axis=0>(x)", {})],
)
def test_a_fixed_batch_whose_rows_differ_or_mix(body, weights, rng, tmp_path):
    path = written(tmp_path / "m.onnx", f"(float[4,3] x) => (float[] y) {{ {body} }}", weights)
    model = loaded_as_written(path, rng.standard_normal((4, 3), np.float32))
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        model.forward(np.ones((2, 3)))


def test_integers_divide_towards_zero(tmp_path):
    text = "(int64[N,4] x) => (int64[] y) { c = Div(a, b) q = Div(x, b) y = Add(q, c) }"
    path = written(tmp_path / "m.onnx", text, {"a": ints(-(2**24) - 3), "b": ints(2)})
    x = np.array([[7, -7, 1, 2**24 + 3]])
    assert_array_equal(nn.onnx.load(path).predict(x), run_file(path, x))


def test_a_large_offset_keeps_its_digits(rng, tmp_path):
    text = "(float[N,4] x) => (float[] y) { d = Sub(x, offset) y = Div(d, scale) }"
    path = written(tmp_path / "m.onnx", text, {"offset": np.float32(1e6), "scale": np.float32(1.7)})
    model = loaded_as_written(path, rng.standard_normal((3, 4), np.float32) + np.float32(1e6))
    assert not model.params


def test_a_scaled_signal_is_an_image_of_one_row(rng, tmp_path):
    text = "(float[N,2,9] x) => (float[] y) { half = Div(x, two) y = Conv(half, w) }"
    path = written(tmp_path / "m.onnx", text, {"two": np.float32(2), "w": (4, 2, 3)})
    x, model = rng.standard_normal((3, 2, 9), np.float32), nn.onnx.load(path)
    assert_close(model.predict(nhwc(x[:, :, None])), nhwc(run_file(path, x)[:, :, None]))
    assert not moves_values(model)
    loaded_as_written(path, x)


def test_a_grey_cnn_from_keras(rng):
    path, x = ROOT / "tests/data/keras_grey.onnx", rng.random((3, 8, 8, 1), np.float32)
    model = nn.onnx.load(path)
    assert_close(model.predict(x), run_file(path, x))
    assert not moves_values(model)
    assert isinstance(model.layers[-1], nn.Softmax)


def test_images_that_are_scaled_before_they_are_turned_are_nhwc(rng, tmp_path):
    text = """(float[N,6,5,3] x) => (float[] y) { s = Mul(x, k) t = Transpose<perm=[0,3,1,2]>(s)
        c = Conv(t, w) y = Transpose<perm=[0,2,3,1]>(c) }"""
    path = written(tmp_path / "m.onnx", text, CONV | {"k": (3,)})
    x, model = rng.random((2, 6, 5, 3), np.float32), nn.onnx.load(path)
    assert_close(model.predict(x), run_file(path, x))
    assert not moves_values(model)


def test_the_user_says_which_layout_a_file_has(rng):
    path, x = ROOT / "tests/data/keras_flat_rgb.onnx", rng.random((3, 8, 8, 3), np.float32)
    assert loaded_as_written(path, x).input_shape == (8, 8, 3)
    assert_close(nn.onnx.load(path, layout="NCHW").predict(nhwc(x)), run_file(path, x))
    assert_close(nn.onnx.load(path).predict(x), run_file(path, x))
    with pytest.raises(ValueError, match="layout must be 'NCHW', 'NHWC' or None, not 'HWC'"):
        nn.onnx.load(path, layout="HWC")


def test_several_ports_of_several_types_and_free_sizes(rng, tmp_path):
    text = """(float[N,3,H,W] image, int64[N,L] ids, bool[N,L] mask) => (float[] map, bool[] sign) {
        c = Conv<pads=[1,1,1,1]>(image, w)  map = Resize<mode="linear">(c, , scales)
        e = Gather(table, ids)  m = Unsqueeze(mask, last)  kept = Where(m, e, zero)
        words = ReduceMax<axes=[1], keepdims=0>(kept)
        pixels = ReduceMean<axes=[2,3], keepdims=0>(c)  sign = Less(words, pixels) }"""
    weights = {"table": (9, 4), "last": ints(-1), "zero": np.float32(0)}
    weights |= CONV | {"scales": np.array([1, 1, 2, 1.5], np.float32)}
    path = written(tmp_path / "m.onnx", text, weights)
    model = nn.onnx.load(path)
    assert model.input_shape == {"image": (None, None, 3), "ids": (None,), "mask": (None,)}
    assert model.output_shape == {"map": (None, None, 4), "sign": (4,)}
    assert set(model.params) == {"conv2d.weight", "table.weight"}
    for n in (2, 5):
        x = {"image": rng.random((n, 3, n + 2, 7), np.float32), "ids": rng.integers(9, size=(n, n))}
        x["mask"] = x["ids"] > 3
        expected = {name: nhwc(y) for name, y in run_file(path, x).items()}
        assert_same_results(model.predict({name: nhwc(a) for name, a in x.items()}), expected)


def test_bytes_that_are_cast_are_pixels(rng, tmp_path):
    text = "(uint8[N,3,6,5] x) => (float[] y) { f = Cast<to=1>(x) y = Conv(f, w) }"
    path, x = written(tmp_path / "m.onnx", text, CONV), rng.integers(256, size=(2, 3, 6, 5))
    expected = nhwc(run_file(path, x.astype(np.uint8)))
    for dtype in (np.uint8, np.float32):
        assert_close(nn.onnx.load(path).predict(nhwc(x).astype(dtype)), expected)


def test_an_image_that_a_reshape_makes_has_the_layout_of_the_input(rng, tmp_path):
    body = "f = Flatten(x) d = MatMul(f, v) y = Reshape(d, shape)"
    weights = {"v": (90, 90), "shape": ints(-1, 3, 6, 5)}
    path = written(tmp_path / "m.onnx", f"{IMAGE} {{ {body} }}", weights)
    x = rng.standard_normal((2, 3, 6, 5), np.float32)
    assert_close(nn.onnx.load(path).predict(nhwc(x)), nhwc(run_file(path, x)))


def test_the_error_lists_operators_behind_an_embedding(tmp_path):
    text = """(int64[N,L] ids) => (float[] y) {
        e = Gather(table, ids)  a = com.microsoft.Attention(e)  t = Tan(a)  y = Det(t) }"""
    listing = r"operators: Det, Tan, com\.microsoft\.Attention$"
    with pytest.raises(ValueError, match=listing):
        nn.onnx.load(written(tmp_path / "m.onnx", text, {"table": (9, 4)}))


def with_external_data(folder):
    folder.mkdir()
    text = "(float[N,4] x) => (float[] y) { y = MatMul(x, w) }"
    path = written(folder / "m.onnx", text, {"w": np.eye(4, dtype=np.float32) * 3})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


@needs_posix
def test_external_data_behind_symbolic_links(tmp_path):
    with_external_data(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, blob in {"m.onnx": "1f", "data": "2e"}.items():
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_array_equal(nn.onnx.load(snapshot / "m.onnx").predict(np.ones((1, 4))), [[3] * 4])


@needs_posix
def test_a_link_to_a_file_elsewhere_is_not_read_into_the_weights(tmp_path):
    path = with_external_data(tmp_path / "model")
    (tmp_path / "model/data").rename(tmp_path / "private")
    (tmp_path / "model/data").symlink_to("../private")
    with pytest.raises(ValueError, match="outside its folder"):
        nn.onnx.load(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../other", "outside its folder"),
        ("location", "{}/other", "outside its folder"),
        ("location", ".", "is missing"),
        ("offset", "8", "too short"),
        ("length", str(2**50), "too short"),
    ],
)
def test_external_data_must_lie_in_a_file_of_its_folder(key, value, message, tmp_path):
    path = with_external_data(tmp_path / "model")
    (tmp_path / "other").write_bytes(bytes(64))
    proto = onnx.load(path, load_external_data=False)
    (entry,) = (entry for entry in proto.graph.initializer[0].external_data if entry.key == key)
    entry.value = value.format(tmp_path)
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ValueError, match=message):
        nn.onnx.load(path)
