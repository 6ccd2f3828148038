"""Small ONNX files written as text, and onnxruntime as the judge of what they compute."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import nnacl_py as nn
from nnacl_py._model.model import network_of

from .support import assert_close


def written(path, text, weights=None, opset=17):
    """``text`` is a graph in ONNX's syntax. ``weights`` are arrays, or shapes of random ones."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> graph {text}')
    rng = np.random.default_rng(0)
    for name, value in (weights or {}).items():
        array = rng.standard_normal(value, np.float32) if isinstance(value, tuple) else value
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(proto, path)
    return path


def run_file(path, x):
    """Takes and gives a lone array or a dict, as a model does."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    ys = session.run(None, x if isinstance(x, dict) else {session.get_inputs()[0].name: x})
    return ys[0] if len(ys) == 1 else {y.name: a for y, a in zip(session.get_outputs(), ys)}


def assert_same_results(found, expected):
    assert isinstance(found, dict) == isinstance(expected, dict)
    if not isinstance(found, dict):
        found, expected = {"y": found}, {"y": expected}
    assert list(found) == list(expected)
    for name, y in found.items():
        assert y.dtype.kind == expected[name].dtype.kind, name
        assert_close(1.0 * y, 1.0 * expected[name], 1e-4, floor=1e-2, name=name)


def loaded_as_written(path, *batches):
    """The model with the file's own layouts, which gives onnxruntime's results."""
    model = nn.onnx.load(path, layout="NHWC")
    for x in batches:
        assert_same_results(model.forward(x), run_file(path, x))
    return model


def moves_values(model):
    return "permute_dims()" in network_of(model).node_names
