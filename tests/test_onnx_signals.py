"""Recurrent layers, signals and resizing, into ONNX and out of it."""

import itertools

import numpy as np
import onnx
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._model.model import network_of

from .onnx_files import loaded_as_written, moves_values, run_file, written
from .support import assert_close, assert_same_arrays, import_peer, slow
from .test_onnx_export import check_batches
from .test_onnx_export_graphs import images


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def check_comes_back(model, batches, path):
    again = nn.onnx.load(path)
    for x in batches:
        found = again.predict(dict(zip(again.input, x)) if isinstance(x, list) else x)
        for y, expected in zip(found.values(), model.predict(x), strict=True):
            assert_close(y, expected)
    return again


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("masked", [False, True])
def test_recurrent_layers_go_out_and_come_back(kind, masked, rng, path):
    x, mask = nn.Input((None, 3)), nn.Input((None,), dtype="bool")
    outputs = [
        kind(5, return_sequences=steps, bidirectional=both, name=f"rnn{steps:d}{both:d}")(
            x, mask=mask if masked else None
        )
        for steps, both in itertools.product((False, True), repeat=2)
    ]
    model = nn.Model([x, mask] if masked else x, outputs)
    rows = ["1111000", "1111111", "0000011", "0101100", "0000000"]
    real = np.array([[step == "1" for step in row] for row in rows])
    signals = rng.standard_normal((5, 7, 3), np.float32)
    batches = [[signals, real], [signals[:2, :1], real[1:3, :1]]]
    batches = batches if masked else [batch[0] for batch in batches]
    check_batches(model, batches, path)
    assert operators(path).count(kind.__name__) == 4
    assert_same_arrays(check_comes_back(model, batches, path).state_dict(), model.state_dict())


def test_a_recurrent_layer_that_is_called_twice_comes_back_as_one(rng, path):
    layer, x = nn.GRU(4), nn.Input((6, 3))
    nn.onnx.export(model := nn.Model(x, [layer(x), layer(2 * x)]), path)
    again = check_comes_back(model, [rng.standard_normal((2, 6, 3))], path)
    assert list(again.params) == list(model.params)


@pytest.mark.parametrize("length", [None, slow(9)])
def test_windows_along_signals(length, rng, path):
    x, outputs = nn.Input((length, 2)), []
    for size, stride, padding in itertools.product((2, 3), (1, 2), ("same", 0, (1, 0))):
        window = {"stride": stride, "padding": padding}
        outputs += [nn.Conv1D(4, size, dilation=2, groups=2, **window)(x)]
        for ceil in (False, True):
            outputs += [nn.MaxPool1D(size, ceil_mode=ceil, **window)(x)]
            outputs += [
                nn.AvgPool1D(size, ceil_mode=ceil, count_include_pad=counts, **window)(x)
                for counts in (False, True)
            ]
    outputs += [nn.Conv1D(3, 3, padding="causal")(x), nn.GlobalMaxPool1D()(x)]
    batches = [rng.standard_normal((2, length or n, 2), np.float32) for n in (5, 6)]
    check_batches(model := nn.Model(x, outputs), batches, path)
    check_comes_back(model, batches, path)


@pytest.mark.parametrize("shape", [(None, None, 2), (14, 26, 2)])
def test_resizing_goes_out_and_comes_back(shape, rng, path):
    """From 14 to 46 and from 26 to 22, ONNX's nearest pixels are not PyTorch's."""
    x = nn.Input(shape)
    sizes = [(46, 22), (1, 5), (F.size(x, 1) * 3, F.size(x, 2)), (F.size(x, 1) + 1, 82)]
    outputs = [
        F.resize(x, size, interpolation=interpolation, align_corners=corners)
        for size in sizes
        for interpolation, corners in (("nearest", False), ("bilinear", False), ("bilinear", True))
    ]
    batches = images(rng, 2, (14, 26), (shape[0] or 3, shape[1] or 2))
    check_batches(model := nn.Model(x, outputs), batches, path)
    check_comes_back(model, batches, path)


def test_a_unet_comes_back_with_its_kernels_and_names(rng, path):
    model = nn.models.unet((None, None, 3), 4, widths=(4, 6, 8))
    check_batches(model, batches := images(rng, 3, (9, 14), (16, 8)), path)
    again = nn.onnx.load(path)
    for x in batches:
        assert_close(again.predict(x), model.predict(x))
    assert network_of(again).node_names.count("resize()") == operators(path).count("Resize") == 2
    assert not moves_values(again)
    assert_same_arrays(again.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("settings", "scales", "by_kernel"),
    [
        ('coordinate_transformation_mode="asymmetric", nearest_mode="floor"', (1, 1, 2, 3), True),
        ('mode="nearest"', (1, 2, 2, 1), True),
        ('mode="linear", coordinate_transformation_mode="pytorch_half_pixel"', (1, 1, 2, 2), True),
        ('mode="linear", coordinate_transformation_mode="align_corners"', (1, 1, 1.5, 0.7), True),
        ('mode="linear"', (1, 1, 1.5, 0.7), False),
        ('mode="linear", coordinate_transformation_mode="asymmetric"', (1, 1, 2, 2), False),
        ('nearest_mode="ceil"', (1, 1, 2, 2), False),
    ],
)
@pytest.mark.parametrize("shape", ["N, 3, 5, 7", "N, 3, H, W"])
def test_a_resize_takes_the_kernel_only_where_that_is_the_same(
    settings, scales, by_kernel, shape, rng, path
):
    text = f"(float[{shape}] x) => (float[N, ?, ?, ?] y) {{ y = Resize<{settings}>(x, , s) }}"
    written(path, text, {"s": np.float32(scales)})
    model = loaded_as_written(path, rng.standard_normal((2, 3, 5, 7), np.float32))
    assert ("resize()" in network_of(model).node_names) == by_kernel


@pytest.mark.parametrize("scale", [0.7, 0.9, 1.3, 1 / 3, 2.1, 0.5, 0.123])
def test_a_free_axis_is_scaled_to_the_runtime_s_length(scale, rng, path):
    text = '(float[N, 1, H, W] x) => (float[] y) { y = Resize<mode="linear">(x, , s) }'
    written(path, text, {"s": np.float32([1, 1, scale, scale])})
    sizes = [(20, 10), (30, 90), (9, 170), (1000, 11)]
    model = loaded_as_written(path, *(rng.random((1, 1, *size), np.float32) for size in sizes))
    model.save(path.with_suffix(".safetensors"))
    shape = nn.load_model(path.with_suffix(".safetensors")).predict(np.ones((1, 1, 20, 10))).shape
    assert scale != 0.7 or shape == (1, 1, 14, 7)


def recurrent_file(path, operator, settings, rest="", directions=1, **weights):
    width = {"LSTM": 16, "GRU": 12}[operator]
    text = f"""(float[N, T, 3] x, int32[N] n) => (float[N, ?, ?, 4] steps, float[N, ?, 4] last) {{
        t = Transpose<perm=[1, 0, 2]>(x)
        y, h = {operator}<hidden_size=4, {settings}>(t, w, r{rest})
        steps = Transpose<perm=[2, 0, 1, 3]>(y)
        last = Transpose<perm=[1, 0, 2]>(h)
    }}"""
    shapes = {"w": (width, 3), "r": (width, 4), "b": (2 * width,)}
    return written(path, text, {key: (directions, *s) for key, s in shapes.items()} | weights)


@pytest.mark.parametrize("operator", ["LSTM", "GRU"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("rest", ["", ", b, n"])
def test_directions_lengths_and_both_results(operator, direction, rest, rng, path):
    settings = f'direction="{direction}"' + ", linear_before_reset=1" * (operator == "GRU")
    recurrent_file(path, operator, settings, rest, 1 + (direction == "bidirectional"))
    x = {"x": rng.standard_normal((4, 5, 3), np.float32), "n": np.int32([5, 1, 0, 3])}
    loaded_as_written(path, x)


@pytest.mark.parametrize(
    ("operator", "settings", "rest", "message"),
    [
        ("GRU", "linear_before_reset=0", "", "linear_before_reset=0"),
        ("LSTM", 'activations=["Relu", "Tanh", "Tanh"]', "", "other activations"),
        ("LSTM", "clip=1.0", "", "clip"),
        ("LSTM", "layout=0", ", b, , , , p", "peepholes"),
        ("LSTM", 'direction="bidirectional"', "", "do not suit"),
        ("LSTM", "layout=0", ", p", "do not match"),
    ],
)
def test_other_recurrences_are_refused(operator, settings, rest, message, path):
    recurrent_file(path, operator, settings, rest, p=(1, 12))
    with pytest.raises(ValueError, match=message):
        nn.onnx.load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "attention", "convolution"])
def test_a_sequence_along_the_first_axis_is_refused(kind, path):
    """predict() and fit() would cut it into batches, and start it afresh in each."""
    torch = import_peer("torch")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.LSTM, self.GRU = torch.nn.LSTM(4, 4), torch.nn.GRU(4, 4)
            self.conv = torch.nn.Conv1d(4, 4, 3)

        def forward(self, x):
            if kind == "convolution":
                return self.conv(x.permute(1, 2, 0)).permute(2, 0, 1)
            if kind == "attention":
                heads = x.reshape(x.shape[0], -1, 2).transpose(0, 1)
                return ((heads @ heads.transpose(1, 2)).softmax(-1) @ heads).transpose(0, 1)
            return getattr(self, kind)(x)[0]

    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "steps"}}}
    torch.onnx.export(Network().eval(), (torch.randn(7, 2, 4),), path, dynamo=False, **axes)
    with pytest.raises(ValueError, match="batch_first=True"):
        nn.onnx.load(path)


def test_a_fixed_sequence_along_the_first_axis_is_never_cut(rng, path):
    text = "(float[300, 2, 3] x) => (float[] y) { y = LSTM<hidden_size=4>(x, w, r) }"
    written(path, text, {"w": (1, 16, 3), "r": (1, 16, 4)})
    model = loaded_as_written(path, x := rng.standard_normal((300, 2, 3), np.float32))
    with pytest.raises(ValueError, match="x needs batches of 300 rows"):
        model.predict(x)
    assert_close(model.predict(x, batch_size=300), run_file(path, x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_recurrent_networks_from_torch(kind, free, dynamo, path):
    torch = import_peer("torch")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = torch.nn.Conv1d(3, 6, 3), torch.nn.Linear(8, 2)
            self.rnn = getattr(torch.nn, kind)(6, 4, 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            steps, final = self.rnn(self.conv(x.transpose(1, 2)).relu().transpose(1, 2))
            last = final[0] if kind == "LSTM" else final
            return self.head(steps.mean(1) + torch.cat([last[-2], last[-1]], 1))

    network = Network().eval()
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}} if free else None}
    torch.onnx.export(network, (torch.randn(2, 7, 3),), path, dynamo=dynamo, **axes)
    model, x = nn.onnx.load(path), torch.randn(5, 7, 3)
    assert_close(model.predict(x.numpy()), network(x).detach())
    assert sum(a.size for a in model.params.values()) == sum(map(torch.numel, network.parameters()))
