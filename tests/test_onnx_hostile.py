"""Damaged ONNX files load or raise ValueError, and oversized claims are refused cheaply."""

import contextlib
import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnacl_py as nn
from nnacl_py.onnx._reading.operators import OPERATORS

from .onnx_files import written
from .support import Scale, needs_linux, needs_plain_build
from .test_files import VERSION_1
from .test_hostile_files import check_refused_within_a_gigabyte, counts, outcomes, scrambled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@counts(120, 700)
def test_the_onnx_walk(count, tmp_path):
    saved = nn.load_model(VERSION_1, [Scale])
    tail = nn.Model(saved.get_tensor("scale"), saved.get_tensor("prelu"))
    head = [
        nn.Activation("gelu"),
        nn.Conv2D(2, 3, activation="silu"),
        nn.Flatten(),
        nn.LayerNorm(),
        nn.Dropout(0.1),
        nn.Dense(3),
        nn.Softmax(),
    ]
    nn.onnx.export(nn.Sequential([tail, *head], (6, 6, 2)), path := tmp_path / "file.onnx")
    original, operators = onnx.load(path), list(OPERATORS)
    names = [
        "",
        "input",
        *(t.name for t in original.graph.initializer),
        *(n.output[0] for n in original.graph.node),
    ]

    def damage(choose):
        proto = copy.deepcopy(original)
        node, tensor = choose.choice(proto.graph.node), choose.choice(proto.graph.initializer)
        numbers = [choose.choice([-1, 0, 1, 2, 3, 2**40]) for _ in range(choose.randint(1, 4))]
        key = choose.choice([a.name for a in node.attribute] + ["axis", "group"])
        choose.choice(
            [
                lambda: setattr(node, "op_type", choose.choice(operators)),
                lambda: node.input.__setitem__(
                    choose.randrange(len(node.input)), choose.choice(names)
                ),
                lambda: node.input.append(choose.choice(names)),
                lambda: choose.choice([node.input, node.output, proto.graph.node]).pop(),
                lambda: node.attribute.append(
                    helper.make_attribute(key, choose.choice([numbers, numbers[0], 0.5, "x"]))
                ),
                lambda: tensor.CopyFrom(
                    numpy_helper.from_array(
                        np.array(numbers, choose.choice(["i8", "f4"])), tensor.name
                    )
                ),
                lambda: tensor.dims.append(numbers[0]),
                lambda: setattr(
                    choose.choice(proto.graph.input[0].type.tensor_type.shape.dim),
                    "dim_value",
                    numbers[0],
                ),
            ]
        )()
        content = proto.SerializeToString()
        path.write_bytes(
            scrambled(content, choose, len(content)) if choose.random() < 0.2 else content
        )
        return path

    def load_and_use(path):
        model = nn.onnx.load(path)
        with contextlib.suppress(ValueError):  # only a batch can tell whether free sizes fit
            model.summary(show=False)

    assert outcomes(count, damage, load_and_use) == {"loaded", "refused"}


def onnx_file(nodes, initializers=(), repeats=0):
    def write(folder):
        ports = [[helper.make_tensor_value_info(name, 1, [1, 4])] for name in "xy"]
        proto = helper.make_model(helper.make_graph(nodes, "g", *ports, initializers))
        # Protobuf joins messages that follow one another.
        more = onnx.ModelProto(graph=onnx.GraphProto(node=nodes * repeats)).SerializeToString()
        (folder / "file").write_bytes(proto.SerializeToString() + more * 1000)

    return write


HUGE_SHAPE = numpy_helper.from_array(np.array([2**20, 2**20]), "shape")
OVERSIZED = {
    "a million nodes": (
        "onnx.load",
        onnx_file([helper.make_node("Relu", ["x"], ["y"])], repeats=1000),
    ),
    "a million operands": ("onnx.load", onnx_file([helper.make_node("Sum", ["x"] * 10**6, ["y"])])),
    "tensor of terabytes": (
        "onnx.load",
        onnx_file([], [onnx.TensorProto(name="w", data_type=1, dims=[2**20, 2**20])]),
    ),
    "constant of terabytes": (
        "onnx.load",
        onnx_file([helper.make_node("ConstantOfShape", ["shape"], ["y"])], [HUGE_SHAPE]),
    ),
}


def test_sizes_that_are_squared_again_and_again_are_refused(tmp_path):
    squares = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(50))
    text = f"(float[N,4] x) => (float[] y) {{ s0 = Shape(x) {squares} y = Reshape(x, s50) }}"
    with pytest.raises(ValueError, match="a size is too large"):
        nn.onnx.load(written(tmp_path / "file.onnx", text))


@pytest.mark.slow
@needs_plain_build
@pytest.mark.parametrize("case", OVERSIZED)
@needs_linux
def test_oversized_claims_are_refused_within_a_gigabyte(case, tmp_path):
    check_refused_within_a_gigabyte(*OVERSIZED[case], tmp_path)
