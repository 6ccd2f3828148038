import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import nnacl_py as nn

WEIGHT = np.array([[1.5, -2.0, 0.15625], [-0.5, 3.0, 256.0]], np.float32)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("constant_node", [True, False])
def test_bfloat16_weights_are_read_as_floats(raw, constant_node, tmp_path):
    """onnx before 1.19 gives their bits as integers."""
    bits = (WEIGHT.view(np.uint32) >> 16).astype("<u2")
    values = {"raw_data": bits.tobytes()} if raw else {"int32_data": bits.ravel().tolist()}
    weight = TensorProto(name="w", data_type=TensorProto.BFLOAT16, dims=WEIGHT.shape, **values)
    nodes = [
        helper.make_node("Cast", ["x"], ["narrow"], to=TensorProto.BFLOAT16),
        helper.make_node("MatMul", ["narrow", "w"], ["product"]),
        helper.make_node("Cast", ["product"], ["y"], to=TensorProto.FLOAT),
    ]
    if constant_node:
        nodes.insert(0, helper.make_node("Constant", [], ["w"], value=weight))
    graph = helper.make_graph(
        nodes,
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 3])],
        [] if constant_node else [weight],
    )
    path = tmp_path / "dense.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    assert_array_equal(nn.onnx.load(path).predict(np.eye(2)), WEIGHT)
