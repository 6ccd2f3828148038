import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnacl_py as nn
from nnacl_py._model.restoring import BUILTIN

from .layer_cases import CASES, case_model, each_case, randomized
from .support import Scale, assert_close
from .test_random_graphs import problems


def onnxruntime_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def as_in_onnx(arrays):
    """A flat list, with images as NCHW."""
    if not isinstance(arrays, list):
        arrays = arrays.values() if isinstance(arrays, dict) else [arrays]
    return [np.moveaxis(a, -1, 1) if a.ndim == 4 and a.dtype.kind == "f" else a for a in arrays]


def check_batches(model, batches, path):
    nn.onnx.export(model, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime_session(path)
    for x in batches:
        feeds = {port.name: a for port, a in zip(session.get_inputs(), as_in_onnx(x), strict=True)}
        pairs = zip(session.run(None, feeds), as_in_onnx(model.predict(x)), strict=True)
        for index, (found, expected) in enumerate(pairs):
            assert found.dtype == expected.dtype, index
            assert_close(1.0 * found, 1.0 * expected, 1e-4, floor=1e-2, name=f"output {index}")


def check_export(model, x, path):
    check_batches(model, [x, x[:1]], path)


@each_case
def test_every_layer_goes_out_and_comes_back(case, rng, tmp_path):
    model, x = case_model(case, rng)
    check_export(model, x, tmp_path / "model.onnx")
    assert_close(nn.onnx.load(tmp_path / "model.onnx").predict(x), model.predict(x))


def test_the_cases_cover_every_layer(rng):
    covered = {type(layer) for case in CASES for layer in case_model(case, rng)[0].layers}
    covered.add(nn.Embedding)  # which takes integers; test_sequences.py exports it
    assert covered == set(BUILTIN.values())


@given(
    problems(st.integers(1, 7), dropout=0.3).filter(lambda p: Scale not in map(type, p[0].layers))
)
def test_random_graphs(tmp_path_factory, problem):
    check_export(*problem[:2], tmp_path_factory.getbasetemp() / "random.onnx")


@pytest.mark.parametrize("name", ["cnn", "resnet20", "mobilenet_v2"])
def test_whole_models_keep_their_names(name, rng, tmp_path):
    model = randomized(getattr(nn.models, name)((20, 24, 3), 7), rng)
    check_export(model, rng.standard_normal((3, 20, 24, 3), np.float32), tmp_path / "model.onnx")
    again = nn.onnx.load(tmp_path / "model.onnx").state_dict()
    assert list(again) == list(model.state_dict())
    assert all(np.array_equal(again[key], array) for key, array in model.state_dict().items())


def test_a_custom_layer_is_refused_before_writing(tmp_path):
    with pytest.raises(ValueError, match="not Scale"):
        nn.onnx.export(nn.Sequential([Scale()], (3,)), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
