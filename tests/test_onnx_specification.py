"""What ONNX specifies is obeyed, or is an error that names it."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import nnacl_py as nn
from nnacl_py import functional as F

from .onnx_files import loaded_as_written, run_file, written
from .support import assert_close


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu<slope=0.5>(x)", r"Relu \(with the attribute slope\)"),
        ("y = Relu<alpha=0.5>(x)", "attribute alpha"),
        ("m = MatMul(x, w) y = Add<axis=0>(m, b)", r"Add \(with the attribute axis\)"),
        ('y = Gelu<approximate="sigmoid">(x)', "approximate='sigmoid'"),
        ("y = LpNormalization<p=3>(x)", "p=3"),
        ('y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, b, ones)', "tf_crop"),
        ("y = Cast<to=17>(x)", "to float8e4m3fn"),
        ("i = Cast<to=7>(x) y = Erf(i)", r"Erf \(of int64\)"),
        ("y = Add(x, huge)", "'huge' holds doubles beyond"),
        ("y = Add(x, complex)", "'complex' holds complex64"),
    ],
)
def test_what_is_not_followed_is_named(body, message, path):
    weights = {"w": (4, 4), "b": (4,), "ones": np.ones(2, "f4")}
    weights |= {k: v for k, v in {"huge": 1e300, "complex": np.complex64(1j)}.items() if k in body}
    written(path, f"(float[N,4] x) => (float[] y) {{ {body} }}", weights, opset=20)
    with pytest.raises(ValueError, match=message):
        nn.onnx.load(path)


def test_an_opset_that_we_have_not_read_is_refused(path):
    written(path, "(float[N,4] x) => (float[] y) { y = Relu(x) }", opset=30)
    with pytest.raises(ValueError, match="opset 30; export it at 11 to 29"):
        nn.onnx.load(path)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs opset 29")
@pytest.mark.parametrize(
    "body",
    [
        "y = MeanVarianceNormalization<epsilon=0.5, axes=[1, 2]>(x)",
        "y = Gemm<transA=1, alpha=2.0>(x, w, b)",
        "y = Gemm<transA=1, beta=0.0>(x, w, nan)",
    ],
)
def test_what_opset_29_has_changed(body, rng, path):
    weights = {"w": (3, 2), "b": (2,), "nan": np.float32([np.nan])}
    written(path, f"(float[N,3,4] x) => (float[] y) {{ {body} }}", weights, opset=29)
    x = rng.standard_normal((2, 3, 4), np.float32)
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    assert_close(nn.onnx.load(path).predict(x), expected)


@pytest.mark.parametrize(
    ("kind", "body", "constant", "fitting", "wild"),
    [
        ("int64", "p = Mul(x, c) y = Mod(p, m)", 100003, 21474, 30000),
        ("int64", "y = Add(x, c)", 2**31 - 10, 9, 10),
        ("int64", "y = Sub(c, x)", 10 - 2**31, 10, 11),
        ("int64", "y = Pow(x, c)", 5, 73, 74),
        ("int64", "y = ReduceSum(x, c)", [1], 2**30 - 1, 2**30),
        ("int64", "y = CumSum(x, c)", 1, 2**30 - 1, 2**30),
        ("int64", "y = ReduceProd<axes=[1]>(x)", 0, 46340, 46341),
        ("int64", "b = Cast<to=2>(x) y = Cast<to=7>(b)", 0, 255, 256),
        ("int64", "f = Cast<to=1>(x) d = Add(f, f) y = Cast<to=7>(d)", 0, 2**29, 2**30),
        ("uint8", "y = Add(x, c)", 200, 55, 56),
        ("uint32", "y = Sub(x, c)", 5, 5, 4),
    ],
)
def test_integers_are_right_or_an_error(kind, body, constant, fitting, wild, path):
    text = f"({kind}[N,2] x) => ({kind}[] y) {{ {body} }}"
    written(path, text, {"c": np.array(constant, kind), "m": np.array(97, kind)})
    nn.onnx.load(path).save(path.with_suffix(".safetensors"))
    model, x = nn.load_model(path.with_suffix(".safetensors")), np.full((1, 2), fitting, kind)
    assert_array_equal(model.predict(x), run_file(path, x))
    with pytest.raises(ValueError, match=r"int(64|32|8) .* must stay within.*: a value is out"):
        model.predict(np.full((1, 2), wild, kind))


def test_int32_wraps_as_in_the_runtime(path):
    written(path, "(int32[N,1] x) => (int32[] y) { y = Mul(x, c) }", {"c": np.int32(100003)})
    x = np.int32([[30000]])
    assert_array_equal(nn.onnx.load(path).predict(x), run_file(path, x))


@pytest.mark.parametrize(("operator", "slope"), [("Sin", np.cos), ("Cos", lambda x: -np.sin(x))])
def test_sines_of_data(operator, slope, rng, path):
    written(path, f"(float[N,500] x) => (float[] y) {{ y = {operator}(x) }}")
    x = (rng.uniform(-1, 1, (4, 500)) * [[1e-3], [4], [100], [1e5]]).astype(np.float32)
    model, exact = nn.onnx.load(path), x.astype(np.float64)
    y = model.forward(x, training=True)
    assert_allclose(y, getattr(np, operator.lower())(exact), 0, 2e-6)
    assert_allclose(model.backward(np.ones_like(y), input_grad=True), slope(exact), 0, 5e-6)


def test_rotary_positions_on_a_free_length_come_back(rng, path):
    x = nn.Input((None, 2, 8))
    nn.onnx.export(model := nn.Model(x, F.rope(x)), path)
    batch = rng.standard_normal((2, 40, 2, 8), np.float32)
    assert_close(nn.onnx.load(path).predict(batch), model.predict(batch))
    loaded_as_written(path, np.moveaxis(batch, -1, 1))
