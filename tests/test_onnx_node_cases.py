"""The onnx package's own cases for each operator, with all inputs but the first as constants.

They are also changed in each attribute and element type that onnx's schemas allow.
"""

import contextlib
import functools
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node
from onnx.reference import ReferenceEvaluator

import nnacl_py as nn
from nnacl_py.onnx._reading.model import NEWEST_OPSET, OLDEST_OPSET
from nnacl_py.onnx._reading.operators import OPERATORS

from .onnx_files import run_file

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

FEWEST_RIGHT = 1150
RANDOM = ("Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike")


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node.collect_testcases()
    return [
        case
        for case in cases
        # A model drops values only while it trains, and with random numbers of its own.
        if not re.search("training_dropout|bernoulli", case.name) and case.data_sets[0][0]
        if all(isinstance(a, np.ndarray | np.generic) for side in case.data_sets[0] for a in side)
        if case.data_sets[0][0][0].dtype.kind in "biuf"
    ]


def with_constants(case):
    (x, *constants), _ = case.data_sets[0]
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for port, array in zip(proto.graph.input[1:], constants):
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
    del proto.graph.input[1:]
    proto.opset_import[0].version = max(proto.opset_import[0].version, OLDEST_OPSET)
    return proto, x


def our_results(proto, x, path):
    """A list of arrays, or the text of an error."""
    onnx.save(proto, path)
    # A model's own mode takes the place of the file's.
    training = any(a.name == "training_mode" and a.i for a in proto.graph.node[0].attribute)
    try:
        found = nn.onnx.load(path, layout="NHWC").forward(x, training)
    except ValueError as error:
        return str(error).removeprefix(f"cannot load {path}")
    return list(found.values()) if isinstance(found, dict) else [found]


def agree(found, expected):
    return all(
        y.shape == wanted.shape
        and (y.dtype.kind == "f") == (wanted.dtype.kind in "fV")
        and np.allclose(y, wanted, *[(1e-3, 1e-5), (2e-2, 2e-2)][wanted.itemsize == 2], True)
        for y, wanted in zip(found, expected)
    )


def test_none_is_wrong_and_most_are_right(tmp_path):
    results = {c.name: our_results(*with_constants(c), tmp_path / "m.onnx") for c in all_cases()}
    loaded = [case for case in all_cases() if not isinstance(results[case.name], str)]
    assert [c.name for c in loaded if not agree(results[c.name], c.data_sets[0][1])] == []
    assert len(loaded) >= FEWEST_RIGHT


def schemas(operator):
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    opsets = [n for n in range(OLDEST_OPSET, newest + 1) if onnx.defs.has(operator, n)]
    return {(s := onnx.defs.get_schema(operator, n)).since_version: s for n in opsets}


@functools.cache
def lone_nodes(path):
    """For each operator, a few small cases that are one node of it and that load."""
    found = defaultdict(list)
    for case in all_cases():
        (proto, x), (first, *others) = with_constants(case), case.model.graph.node
        is_wanted = not others and len(found[first.op_type]) < 2 and x.size <= 10_000
        if is_wanted and x.itemsize != 2 and not isinstance(our_results(proto, x, path), str):
            for port in proto.graph.output:
                port.type.Clear()
            found[first.op_type].append((proto, x))
    ones = np.linspace(-2, 2, 12, dtype=np.float32).reshape(2, 2, 3)
    for text in (
        "y = RandomNormalLike(x)",
        "y = RandomUniformLike(x)",
        "y = Bernoulli(x)",
        "y = Cast<to=7>(x)",
        "y = CastLike(x, n)",
        "y = GRU<hidden_size=1, linear_before_reset=1>(x, w, r)",
        "c = Constant<value_float=1.0>() y = Add(x, c)",
        "c = ConstantOfShape(n) y = Add(x, c)",
        "c = Range(a, b, a) y = Add(x, c)",
        "c = Size(x) y = Add(x, c)",
        "c = Shape(x) y = Reshape(x, c)",
    ):
        constants = "<int64[1] n = {3}, float a = {1}, float b = {4}, "
        constants += "float[1,3,3] w = {1, 0, -1, 0, 2, 1, -1, 1, 0}, float[1,3,1] r = {1, -1, 2}>"
        header = '<ir_version: 9, opset_import: ["": 20]> graph (float[2,2,3] x) => (float[] y)'
        proto = onnx.parser.parse_model(f"{header} {constants} {{ {text} }}")
        found[proto.graph.node[0].op_type] = [(proto, ones)]
    return found


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("cases") / "m.onnx"


def with_attribute(proto, name, value):
    changed = onnx.ModelProto()
    changed.CopyFrom(proto)
    attributes = changed.graph.node[0].attribute
    kept = [attribute for attribute in attributes if attribute.name != name]
    del attributes[:]
    attributes.extend([*kept, helper.make_attribute(name, value)])
    return changed


def test_an_unknown_attribute_of_any_operator_is_an_error(path):
    for operator in filter(schemas, OPERATORS):
        proto, x = lone_nodes(path)[operator][0]
        message = our_results(with_attribute(proto, "novelty", 1), x, path)
        assert f"{operator} (with the attribute novelty)" in message


def judgements(proto, x, path):
    """Yields onnx's own results and onnxruntime's, where they have any. Each has its faults."""
    with contextlib.suppress(Exception):
        yield list(
            map(np.asarray, ReferenceEvaluator(proto).run(None, {proto.graph.input[0].name: x}))
        )
    with contextlib.suppress(Exception):
        found = run_file(path, x)
        yield list(found.values()) if isinstance(found, dict) else [found]


def is_wrong(found, proto, x, path):
    if proto.graph.node[0].op_type in RANDOM or isinstance(found, str):
        return False
    verdicts = (agree(found, expected) for expected in judgements(proto, x, path))
    return next(verdicts, True) is False and not any(verdicts)


def values_for(attribute, x):
    words = sorted(set(re.findall(r"[A-Z_]{3,}|(?<=[\"'`])\w+(?=[\"'`])", attribute.description)))
    spatial = max(x.ndim - 2, 1)
    return {
        "INT": [0, 1, 2, -1],
        "FLOAT": [0.0, 0.3],
        "STRING": words,
        "INTS": [[1] * spatial, [2] * spatial, [1] * spatial + [0] * spatial, [-1]],
        "FLOATS": [[0.3] * 3],
    }.get(attribute.type.name, [])


def test_each_attribute_of_the_schemas_is_obeyed_or_refused(path):
    wrong, obeyed = [], 0
    for operator in filter(schemas, OPERATORS):
        opset, schema = max(schemas(operator).items())
        for proto, x in lone_nodes(path)[operator]:
            for name, attribute in schema.attributes.items():
                for value in values_for(attribute, x):
                    changed = with_attribute(proto, name, value)
                    changed.opset_import[0].version = max(opset, OLDEST_OPSET)
                    found = our_results(changed, x, path)
                    obeyed += not isinstance(found, str)
                    # No attribute of the schema is merely unheard of, but a Constant's own.
                    is_unknown = isinstance(found, str) and "with the attribute" in found
                    if (is_unknown and operator != "Constant") or is_wrong(found, changed, x, path):
                        wrong.append((operator, name, value))
    assert wrong == []
    assert obeyed > 400


def retyped(proto, x, dtype):
    """With the first input and the constants of its type as another type."""
    changed = onnx.ModelProto()
    changed.CopyFrom(proto)
    graph = changed.graph
    inputs = onnx.defs.get_schema(graph.node[0].op_type, proto.opset_import[0].version).inputs
    kinds = [inputs[min(i, len(inputs) - 1)].type_str for i in range(len(graph.node[0].input))]
    alike = {name for name, kind in zip(graph.node[0].input, kinds) if kind == kinds[0]}

    def converted(array):
        whole = np.clip(np.nan_to_num(array * 3.0), -99, 99).astype(np.int64)
        return (whole + (whole == 0)).astype(dtype)

    for tensor in (tensor for tensor in graph.initializer if tensor.name in alike):
        tensor.CopyFrom(
            numpy_helper.from_array(converted(numpy_helper.to_array(tensor)), tensor.name)
        )
    graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return changed, converted(x)


def test_each_type_of_the_schemas_is_obeyed_or_refused(path):
    wrong, obeyed = [], 0
    for operator in filter(schemas, OPERATORS):
        for proto, x in lone_nodes(path)[operator][:1]:
            schema = onnx.defs.get_schema(operator, proto.opset_import[0].version)
            is_fed = proto.graph.node[0].output[0] == proto.graph.output[0].name
            for kind in ("int8", "uint8", "int32", "int64", "bool", "double"):
                if is_fed and f"tensor({kind})" in schema.inputs[0].types:
                    found = our_results(*(case := retyped(proto, x, kind)), path)
                    obeyed += not isinstance(found, str)
                    if (isinstance(found, str) and "malformed" in found) or is_wrong(
                        found, *case, path
                    ):
                        wrong.append((operator, kind))
    assert wrong == []
    assert obeyed > 250
