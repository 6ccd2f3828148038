"""Files as PyTorch's two exporters really write them."""

import numpy as np
import pytest

import nnacl_py as nn

from .onnx_files import moves_values
from .support import assert_close, import_peer, python
from .test_onnx_export import check_export

torch = import_peer("torch")
networks = import_peer("benchmarks.torch_networks")
T, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")


class Function(T.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def excited_block(channels, kernel, activation):
    return Function(
        lambda m, x: x + m.project((y := m.expand(x)) * m.excite(y)),
        expand=T.Sequential(
            networks.conv(channels, 24, 1),
            T.BatchNorm2d(24),
            activation(),
            networks.conv(24, 24, kernel, groups=24),
            T.BatchNorm2d(24),
            activation(),
        ),
        excite=T.Sequential(
            T.AdaptiveAvgPool2d(1),
            T.Conv2d(24, 6, 1),
            T.ReLU(),
            T.Conv2d(6, 24, 1),
            T.Hardsigmoid(),
        ),
        project=T.Sequential(networks.conv(24, channels, 1), T.BatchNorm2d(channels)),
    )


def mobile_net():
    return T.Sequential(
        networks.conv(3, 8, 3, 2),
        T.BatchNorm2d(8),
        T.ReLU6(),
        excited_block(8, 5, T.Hardswish),
        excited_block(8, 3, T.SiLU),
        T.AdaptiveAvgPool2d(1),
        T.Flatten(),
        T.Dropout(0.2),
        T.Linear(8, 5),
    )


def linear_excitation(m, x):
    y = m.conv(x)
    batch, channels, _, _ = y.size()
    gate = m.gate(F.adaptive_avg_pool2d(y, 1).view(batch, channels)).sigmoid()
    return m.fc((y * gate.view(batch, channels, 1, 1)).mean((2, 3)))


def normalized(m, x):
    x = (x / 255 - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / torch.tensor([2.0, 3, 4]).view(
        3, 1, 1
    )
    y = F.avg_pool2d(m.conv(F.pad(x, (0, 1, 2, 0))), 3, 2, 1)
    return m.fc(torch.cat([y, F.leaky_relu(y, 0.2)], 1).view(x.size(0), -1))


IMAGE = (3, 12, 10)
NETWORKS = {
    "resnet": (lambda: networks.resnet(3, 5, (1, 1, 1, 1)), (3, 40, 36)),
    "mobile net": (mobile_net, IMAGE),
    "mlp": (
        lambda: T.Sequential(
            T.Flatten(), T.Linear(360, 9), T.GELU(), T.BatchNorm1d(9), T.Linear(9, 5), T.Softmax(1)
        ),
        IMAGE,
    ),
    "tabular": (
        lambda: T.Sequential(
            T.Linear(7, 9),
            T.Tanh(),
            T.Linear(9, 9, bias=False),
            T.ELU(),
            T.Linear(9, 5),
            T.LogSoftmax(1),
        ),
        (7,),
    ),
    "flattened": (
        lambda: T.Sequential(
            T.Conv2d(3, 6, 3),
            T.PReLU(6),
            T.MaxPool2d(3, 2, ceil_mode=True),
            T.Flatten(),
            T.BatchNorm1d(120),
            T.Linear(120, 5),
        ),
        IMAGE,
    ),
    "group norm": (
        lambda: T.Sequential(
            T.Conv2d(3, 6, 2, padding="same"),
            T.GroupNorm(2, 6),
            T.Softplus(),
            T.ConvTranspose2d(6, 2, 3, 2),
            T.Flatten(),
            T.Linear(1050, 5),
        ),
        IMAGE,
    ),
    "linear excitation": (
        lambda: Function(
            linear_excitation, conv=T.Conv2d(3, 6, 3), gate=T.Linear(6, 6), fc=T.Linear(6, 5)
        ),
        IMAGE,
    ),
    "normalized input": (
        lambda: Function(normalized, conv=T.Conv2d(3, 4, 3), fc=T.Linear(240, 5)),
        IMAGE,
    ),
    "signal": (
        lambda: T.Sequential(
            T.Conv1d(2, 4, 5, padding=2), T.ReLU(), T.MaxPool1d(2), T.Flatten(), T.Linear(40, 5)
        ),
        (2, 20),
    ),
}
EXPORTERS = {
    "opset 13, fixed batch": {"dynamo": False, "opset_version": 13},
    "opset 17, dynamic batch": {
        "dynamo": False,
        "opset_version": 17,
        "dynamic_axes": {"x": {0: "batch"}},
    },
    "batch norm kept": {
        "dynamo": False,
        "do_constant_folding": False,
        "dynamic_axes": {"x": {0: "batch"}},
    },
    "training mode": {
        "dynamo": False,
        "do_constant_folding": False,
        "training": torch.onnx.TrainingMode.TRAINING,
    },
    "dynamo, external data": {
        "dynamo": True,
        "dynamic_shapes": ({0: "batch"},),
        "external_data": True,
    },
}


def exported(name, exporter, path):
    make, shape = NETWORKS[name]
    torch.manual_seed(0)
    network = make()
    with torch.no_grad():
        for key, values in network.state_dict().items():
            if values.ndim == 1:
                values.uniform_(0.5, 1.5).sub_(0 if key.endswith(("var", "weight")) else 1)
    torch.onnx.export(
        network.eval(),
        (torch.randn(2, *shape),),
        path,
        input_names=["x"],
        verbose=False,
        **EXPORTERS[exporter],
    )
    return network, torch.randn(6, *shape)


def channels_last(x):
    return (
        x.movedim(1, -1).reshape(len(x), -1, x.shape[-1], x.shape[1]).numpy()
        if x.ndim > 2
        else x.numpy()
    )


def marked(name, exporter):
    """The newer exporter takes seconds for any network, and each takes as long for the ResNet."""
    is_slow = name == "resnet" or EXPORTERS[exporter]["dynamo"]
    return pytest.param(name, exporter, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("name", "exporter"), [marked(n, e) for n in NETWORKS for e in EXPORTERS])
def test_load_match_train_and_export_again(name, exporter, tmp_path):
    network, x = exported(name, exporter, tmp_path / "torch.onnx")
    model = nn.onnx.load(tmp_path / "torch.onnx")
    if exporter == "training mode":  # tracing it has moved PyTorch's statistics, not the file's
        network.load_state_dict(
            {key: torch.tensor(a) for key, a in onnx_statistics(tmp_path / "torch.onnx").items()},
            strict=False,
        )
    assert_close(model.predict(channels_last(x)), network.eval()(x).detach(), 1e-4)
    assert not moves_values(model)
    rate, steps = (1e-5, 1) if name == "resnet" else (1e-3, 10)
    trainer = nn.Trainer(model, optimizer=nn.Adam(rate))
    losses = [trainer.step(channels_last(x), np.arange(6) % 5) for _ in range(3 * steps)]
    assert np.mean(losses[-steps:]) < np.mean(losses[:steps])
    check_export(model, channels_last(x), tmp_path / "ours.onnx")


def onnx_statistics(path):
    import onnx

    return {
        t.name: onnx.numpy_helper.to_array(t)
        for t in onnx.load(path).graph.initializer
        if "running" in t.name
    }


@pytest.mark.parametrize(
    "exporter",
    [
        "opset 17, dynamic batch",
        "batch norm kept",
        pytest.param("dynamo, external data", marks=pytest.mark.slow),
    ],
)
def test_names_survive_and_no_reshaping_is_left(exporter, tmp_path):
    network, _ = exported("resnet", exporter, tmp_path / "model.onnx")
    model = nn.onnx.load(tmp_path / "model.onnx")
    assert {"conv1.weight", "layer2.0.downsample.0.weight", "fc.bias"} <= set(model.params)
    assert not any(isinstance(layer, nn.Reshape) for layer in model.layers)
    if exporter == "batch norm kept":
        assert set(model.params) == set(dict(network.named_parameters()))


def test_a_group_norm_whose_constants_were_not_folded_is_one_trained_layer(tmp_path):
    exported("group norm", "batch norm kept", tmp_path / "model.onnx")
    layers = [layer for layer in nn.onnx.load(tmp_path / "model.onnx").layers if layer.params]
    assert [(layer.name, layer.trainable) for layer in layers] == [(n, True) for n in "0135"]


def test_gates_become_single_activations(tmp_path):
    exported("mobile net", "opset 13, fixed batch", tmp_path / "model.onnx")
    names = [
        getattr(layer, "activation", None) for layer in nn.onnx.load(tmp_path / "model.onnx").layers
    ]
    assert (names.count("hswish"), names.count("silu"), names.count("hsigmoid")) == (2, 2, 2)


def test_one_error_lists_every_unsupported_operator(tmp_path):
    network = Function(
        lambda m, x: F.max_pool2d(m.conv(x), 2, dilation=2)[:, :2].tan().view(x.size(0), -1),
        conv=T.Conv2d(3, 4, 1),
    )
    torch.onnx.export(
        network,
        (torch.randn(2, *IMAGE),),
        tmp_path / "model.onnx",
        input_names=["x"],
        **EXPORTERS["opset 17, dynamic batch"],
    )
    with pytest.raises(ValueError, match=r"operators: MaxPool \(with dilations\), Tan$"):
        nn.onnx.load(tmp_path / "model.onnx")


@pytest.mark.slow
def test_missing_external_data_is_a_clear_error(tmp_path):
    exported("mlp", "dynamo, external data", tmp_path / "model.onnx")
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx\.data"):
        nn.onnx.load(tmp_path / "model.onnx")


def test_the_command_line_takes_an_onnx_file(tmp_path):
    exported("mlp", "opset 13, fixed batch", tmp_path / "model.onnx")
    paths = "--model", tmp_path / "model.onnx", "--output", tmp_path / "trained.safetensors"
    result = python(None, "-m", "nnacl_py", "train", *paths, "--lr", 0.01, "--normalize", "unit")
    assert float(result.stdout.split()[-1]) > 0.85
