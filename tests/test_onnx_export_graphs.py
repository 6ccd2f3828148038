"""Functions, several ports, free axes and shared weights, against onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._model.model import network_of
from nnacl_py.functional._recording import FUNCTIONS, FunctionCall

from . import function_cases
from .function_cases import RANDOM, batch_of, sequence_model
from .layer_cases import CASES, randomized
from .numpy_reference import ACTIVATIONS
from .support import assert_close
from .test_onnx_export import check_batches, onnxruntime_session

TABLE = np.arange(48, dtype=np.float32).reshape(12, 4) / 7
OF_ONE = [*ACTIVATIONS, "gelu_tanh", "abs", "ceil", "floor", "erf", "exp", "negative", "square"]
OF_TWO = ["add", "subtract", "multiply", "maximum", "minimum", "equal", "not_equal"]
OF_TWO += ["less", "less_equal", "greater", "greater_equal"]
INDICES = [
    *[np.s_[:, 0], np.s_[:, -1], np.s_[0], np.s_[..., None], np.s_[:, None, 1:], np.s_[-1, -1]],
    *[np.s_[:, :-1], np.s_[:, ::2], np.s_[:, ::-1], np.s_[::-1, -2::-2], np.s_[:, 1:4:-1]],
    *[np.s_[:, -4:40], np.s_[:, 5:], np.s_[:, 4:0:-3], np.s_[:, -9::-1], np.array([0, -1])],
]


def length(x):
    return F.size(x, 1)


# Of floats x of shape (batch, length, 4), and of integers i and booleans m of (batch, length).
GROUPS = {
    "one operand": lambda x, i, m: [getattr(F, name)(v) for name in OF_ONE for v in (x, i)],
    "two operands": lambda x, i, m: [
        getattr(F, name)(*pair)
        for name in OF_TWO
        for pair in ((x, x[:, :1]), (x, TABLE[1]), (2, i), (i, m), (m, i > 0), (x[..., 0], m))
    ],
    "operators": lambda x, i, m: [
        *[
            x / (i[..., None] + 0.5),
            1 / (abs(x) + 1),
            i / 2,
            -x,
            1 - x,
            ~m,
            m & (i < 0),
            m | (i > 1),
        ],
        *[
            x**2,
            x**5,
            2**x,
            abs(x) ** 0.5,
            (abs(x) + 1) ** -1.5,
            i**5,
            2**i,
            x.mT,
            x.T,
            x @ TABLE.T,
        ],
    ],
    "settings": lambda x, i, m: [
        *[F.log(abs(x) + 1), F.sqrt(abs(i)), F.leaky_relu(x, 0.3), F.elu(x, 2)],
        *[F.clip(x, -1, 0.5), F.clip(x, 0), F.clip(i, max=1), F.clip(x, -abs(x[:, :1]), 1)],
        *[F.trunc_divide(7, i), F.trunc_divide(i, 2), F.stop_gradient(x), F.stop_gradient(m)],
        *[F.where(m[..., None], x, -1), F.where(i, i, 9), F.where(x, 1, 2), F.where(m, i < 0, m)],
        *[F.astype(v, dtype) for v in (x, i, m) for dtype in ("float32", "int32", "bool")],
        *[F.asarray(TABLE), F.asarray([True, False]), F.asarray(3, "float32")],
    ],
    "reductions": lambda x, i, m: [
        reduce(v, axis, keepdims=axis == 1)
        for reduce in (F.sum, F.mean, F.max, F.min)
        for v in (x, i, m)
        for axis in (None, 1, (0, -1))
    ],
    "rows": lambda x, i, m: [
        *[along(x, axis) for along in (F.softmax, F.log_softmax) for axis in (0, 1, 2)],
        *[x @ x.mT, x @ TABLE[0], TABLE[0] @ x.mT, x[0, 0] @ TABLE[0], x[:, 0] @ TABLE.T, i.T @ m],
    ],
    "shapes": lambda x, i, m: [
        moved
        for v in (x, i, m)
        for moved in (
            *[F.reshape(v, -1), F.reshape(v, (None, -1)), F.reshape(v, (length(v), -1))],
            *[F.expand_dims(v, (1, -1)), F.squeeze(v[:, :1], 1), F.reshape(v[:, :0], (0, 3))],
            *[F.concat([v, v[:, 1:]], 1), F.concat([v, v], None), F.stack([v, v], -1)],
            F.broadcast_to(v[:, :1], (2, None, length(v), *v.shape[2:])),
            F.pad(v, [(0, 1), (2, length(v)), (0, 0)][: v.ndim]),
        )
    ],
    "images": lambda x, i, m: [
        F.resize(v[..., None], (length(x) + 2, 8), interpolation=way)[..., 0]
        for v in (x, i[..., None])
        for way in ("nearest", "bilinear")
    ],
    "heads": lambda x, i, m: [
        F.rope(heads := F.reshape(x, (None, None, 2, 2))),
        F.attention(heads, heads, heads, mask=m, causal=True),
    ],
    "indices": lambda x, i, m: [
        *[v[index] for v in (x, m) for index in INDICES],
        *[F.take(TABLE, i, 0), F.take(x, i[0], 2), F.take(m, [0, -1], 1), F.take(i, 1, 1)],
        F.asarray(TABLE)[F.astype(m, "int32")],
    ],
    "sizes": lambda x, i, m: [
        *[x + F.asarray(TABLE)[: length(x)], x[:, : length(x) // 2], x[:, length(x) - 2]],
        *[F.asarray(TABLE)[-length(x) :], x[:, : length(x) - 5], x[:, 3 - length(x)]],
        *[x[:, length(x) - 1 - length(x)], x[:, -(length(x) // 2) :: 2], x[:, : -length(x) : -1]],
        *[F.arange(5), F.arange(length(x)), F.arange(length(x), -3, -2), F.arange(4, length(x))],
        *[F.sum(x, 1) / length(x), i * F.size(i, 0), x * length(x) ** -0.5, i + 12 / length(i)],
        *[i + -length(i) // 2, i + -length(i) % 4, i + length(i) // 2.5, i + length(i) % 2.5],
    ],
}


def sequences(rng):
    for shape in ((3, 6), (1, 3)):
        floats = 2 * rng.standard_normal((*shape, 4), np.float32)
        yield [floats, rng.integers(-3, 4, shape, np.int32), rng.random(shape) < 0.5]


def images(rng, channels, *sizes):
    return [rng.standard_normal((2, h, w, channels), np.float32) for h, w in sizes]


def ports(side):
    return {
        port.name: [size.dim_param or size.dim_value for size in port.type.tensor_type.shape.dim]
        for port in side
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("group", GROUPS)
def test_functions(group, rng, path):
    check_batches(sequence_model(GROUPS[group]), sequences(rng), path)


def check_both_ways(model, batches, path, training=True):
    check_batches(model, batches, path)
    again = nn.onnx.load(path)
    for batch in batches:
        found = again.forward(dict(zip(again.input, batch)), training)
        expected = model.forward(batch, training)
        for (name, y), wanted in zip(found.items(), expected, strict=True):
            assert_close(1.0 * y, 1.0 * wanted, 1e-4, floor=1e-2, name=name)
        if not training:
            continue
        dys = [np.cos(y) if y.dtype.kind == "f" else None for y in expected]
        dx = again.backward(dict(zip(found, dys)), input_grad=True)["input_0"]
        assert_close(dx, model.backward(dys, input_grad=True)[0], 1e-4)


@pytest.mark.parametrize("name", function_cases.CASES)
def test_function_cases_go_out_and_come_back(name, path):
    # A file has a model as it predicts, and no padding_idx.
    training = name not in ("bags", "modes")
    check_both_ways(function_cases.model_of(name), [batch_of(6, 5), batch_of(1, 3)], path, training)


def test_a_layer_s_state(path):
    def connect(x, i, m):
        steps, state = nn.LSTM(2, bidirectional=True, return_sequences=True).with_state(
            x, (1, 2), m
        )
        return [steps, *state, nn.GRU(4).with_state(steps, state[1])[0]]

    check_both_ways(sequence_model(connect), [batch_of(9, 3), batch_of(1, 4)], path)


def test_uniform_and_bernoulli_noise(path):
    x = nn.Input((None,))
    drawn = [F.random_uniform_like(x), F.random_bernoulli_like(x, 0.2), F.stochastic_depth(x, 0.5)]
    nn.onnx.export(nn.Model(x, drawn), path)
    found = onnxruntime_session(path).run(None, {"input": np.ones((200, 300), np.float32)})
    found += nn.onnx.load(path).forward(np.ones((200, 300))).values()
    moments = [(noise.mean(), noise.std()) for noise in found]
    np.testing.assert_allclose(moments, [(0.5, 12**-0.5), (0.2, 0.4), (1, 0)] * 2, atol=0.01)


def test_noise_is_standard_normal_and_of_the_batch_s_shape(path):
    x = nn.Input((None,))
    nn.onnx.export(nn.Model(x, F.random_normal_like(x)), path)
    onnx.checker.check_model(path, full_check=True)
    (noise,) = onnxruntime_session(path).run(None, {"input": np.ones((200, 300), np.float32)})
    assert noise.shape == (200, 300)
    np.testing.assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.05)


def test_no_function_is_missing():
    models = [
        *map(sequence_model, GROUPS.values()),
        *map(function_cases.model_of, function_cases.CASES),
    ]
    nodes = [node for model in models for node in network_of(model).graph.nodes]
    called = {node.op.name for node in nodes if isinstance(node.op, FunctionCall)}
    assert called | RANDOM == set(FUNCTIONS)


def test_functions_between_layers_that_want_channels_first(rng, path):
    x = nn.Input((None, None, 3))
    y = nn.Conv2D(4, 1)(x)
    outputs = [
        *[y + TABLE[0], F.relu(2 * y) * y[:, :1], y[:, 1:, ::-1, 1:3], y > 0, F.where(y > 0, y, 1)],
        *[F.permute_dims(y, (0, 2, 3, 1)), F.concat([y, y], 1), F.softmax(y, 2), F.sum(y, (1, 2))],
        *[F.pad(y, [(0, 0), (1, 0), (0, 2), (1, 1)]), F.astype(9 * x, "int32"), y @ y.mT, x, y, y],
        nn.BatchNorm()(y[:, 0]) * F.size(y, 2),
    ]
    check_batches(nn.Model(x, outputs), images(rng, 3, (4, 5), (2, 3)), path)


def test_layers_on_images_of_free_size(rng, path):
    x = nn.Input((None, None, 10))
    cases = [
        connect
        for name, (connect, shape) in CASES.items()
        if shape[-1] == 10 and name not in ("flatten", "reshape")
    ]
    outputs = [connect(x) for connect in cases] + [nn.Flatten()(x), nn.Reshape((-1, 5))(x)]
    model = randomized(nn.Model(x, outputs), rng)
    check_batches(model, images(rng, 10, (7, 6), (8, 9)), path)


@pytest.mark.parametrize("shape", [(None, None, 2), (7, None, 2)])
def test_windows_on_images_of_free_size(shape, rng, path):
    x, outputs = nn.Input(shape), []
    for size, stride, padding in itertools.product((2, 3), (1, 2, 3), ("same", 0, ((1, 0), 1))):
        window = {"stride": stride, "padding": padding}
        outputs += [nn.Conv2D(1, size, dilation=2, **window)(x)]
        outputs += [nn.Conv2DTranspose(1, size, **window)(x)]
        for ceil in (False, True):
            outputs += [nn.MaxPool2D(size, ceil_mode=ceil, **window)(x)]
            outputs += [
                nn.AvgPool2D(size, ceil_mode=ceil, count_include_pad=counts, **window)(x)
                for counts in (False, True)
            ]
    sizes = [(shape[0] or h, w) for h, w in ((5, 6), (6, 7), (7, 5))]
    check_batches(nn.Model(x, outputs), images(rng, 2, *sizes), path)


def test_ports_have_the_keys_names_and_free_axes(rng, path):
    image, ids = nn.Input((None, 5, 3)), nn.Input((None, 2, 2), "int32")
    outputs = {"same": image + 1, "part": ids[:, 1:], "total": F.sum(image)}
    model = nn.Model({"image": image, "ids": ids}, outputs)
    batch = {
        "image": images(rng, 3, (4, 5))[0],
        "ids": rng.integers(9, size=(2, 3, 2, 2), dtype="i"),
    }
    check_batches(model, [batch], path)
    graph = onnx.load(path).graph
    nchw = ["batch", 3, "image_axis_2", 5]
    assert ports(graph.input) == {"image": nchw, "ids": ["batch", "ids_axis_1", 2, 2]}
    assert ports(graph.output) == {
        "same": nchw,
        "part": ["batch", "part_axis_1", 2, 2],
        "total": [],
    }


def test_ports_of_lists_are_numbered(path):
    nn.onnx.export(sequence_model(lambda x, i, m: [x, ~m]), path)
    graph = onnx.load(path).graph
    assert list(ports(graph.input)) == ["input_0", "input_1", "input_2"]
    assert list(ports(graph.output)) == ["output_0", "output_1"]


@pytest.mark.parametrize("key", ["x", "dense.bias", ""])
def test_a_key_that_cannot_name_a_port_is_refused(key, path):
    x = nn.Input((3,))
    with pytest.raises(ValueError, match=f"repeat: .?{key}" if key else "key is empty"):
        nn.onnx.export(nn.Model({"x": x}, {key: nn.Dense(2)(x)}), path)
    assert not path.exists()


class Block(nn.Layer):
    def __init__(self, inner=None):
        super().__init__()
        self.conv, self.slopes, self.inner = nn.Conv2D(3, (1, 2), padding="same"), nn.PReLU(), inner

    def build(self, input_shape, rng):
        return {"gain": rng.uniform(0.5, 1.5, input_shape[-1])}

    def call(self, x):
        y = self.slopes(self.conv(x)) * self.weight("gain")
        return x + (self.inner(y) if self.inner else y)


def test_shared_and_tied_weights_have_one_initializer(rng, path):
    x, block, head = nn.Input((None, 4, 3)), Block(Block()), nn.Dense(5, activation="gelu_tanh")
    block(x)
    early = x * block.slopes.weight("weight") @ block.conv.weight("weight")[0, 1]
    y = block.inner.slopes(F.mean(block(block(early)), (1, 2)))
    model = randomized(nn.Model(x, head(y) @ head.weight("weight").T), rng)
    check_batches(model, images(rng, 3, (4, 4), (2, 4)), path)
    names = [array.name for array in onnx.load(path).graph.initializer]
    assert sorted(n for n in names if not n.startswith("constant_")) == sorted(model.state_dict())
    model.save(path.with_suffix(".safetensors"))
    check_batches(nn.load_model(path.with_suffix(".safetensors")), images(rng, 3, (3, 4)), path)
