"""The onnx package's own cases for each operator, with all inputs but the first as constants."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node

import nnacl_py as nn

FEWEST_RIGHT = 850


def float32_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node.collect_testcases()
    for case in cases:
        inputs, outputs = case.data_sets[0]
        is_arrays = all(isinstance(a, np.ndarray | np.generic) for a in (*inputs, *outputs))
        # A model drops values only while it trains, and with random numbers of its own.
        if is_arrays and inputs and inputs[0].dtype == "f4" and "training_dropout" not in case.name:
            yield case


def outcome(case, path):
    (x, *constants), expected = case.data_sets[0]
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for port, array in zip(proto.graph.input[1:], constants):
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
    onnx.save(proto, path)
    try:
        model = nn.onnx.load(path, layout="NHWC")
    except ValueError as error:
        return f"refused: {error}"
    found = model.forward(x)
    for y, wanted in zip(found.values() if isinstance(found, dict) else [found], expected):
        is_alike = y.shape == wanted.shape and (y.dtype.kind == "f") == (wanted.dtype.kind in "fV")
        if not (is_alike and np.allclose(y, wanted, case.rtol, 1e-5, equal_nan=True)):
            return "wrong"
    return "right"


@pytest.mark.slow
def test_none_is_wrong_and_most_are_right(tmp_path):
    outcomes = {case.name: outcome(case, tmp_path / "case.onnx") for case in float32_cases()}
    assert [name for name, found in outcomes.items() if found == "wrong"] == []
    assert list(outcomes.values()).count("right") >= FEWEST_RIGHT
