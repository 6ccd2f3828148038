"""What an exported network lacks, or knew of PyTorch's order, stays so through every format."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnacl_py as nn

from .support import assert_close
from .test_onnx_weights import EXPORTERS, exported, module, path, torch, trained_values  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore")


def recurrent(torch):
    T, settings = torch.nn, {"bias": False, "batch_first": True}
    parts = {"lstm": T.LSTM(3, 2, bidirectional=True, **settings), "gru": T.GRU(4, 3, **settings)}
    return module(torch, lambda m, x: m.gru(m.lstm(x)[0])[0], **parts), torch.randn(2, 4, 3)


def norms(torch):
    def forward(m, x):
        y = m.batch(m.group(m.instance(m.conv(x)).tanh()).tanh())
        return m.head(m.layer(m.flat(y.flatten(1)).tanh()))

    T = torch.nn
    parts = {
        "conv": T.Conv2d(3, 4, 1, bias=False),
        "instance": T.InstanceNorm2d(4),
        "group": T.GroupNorm(2, 4, affine=False),
        "batch": T.BatchNorm2d(4, affine=False),
        "flat": T.BatchNorm1d(24, affine=False),
        "layer": T.LayerNorm(24, elementwise_affine=False),
        "head": T.Linear(24, 2),
    }
    network, x = module(torch, forward, **parts), torch.randn(4, 3, 2, 3)
    network.train()(x)
    return network.eval(), x


@pytest.mark.parametrize("make", [recurrent, norms])
@pytest.mark.parametrize(
    "exporter", [pytest.param(e, marks=[pytest.mark.slow] * ("default" in e)) for e in EXPORTERS]
)
def test_no_weight_is_made_up(make, exporter, torch, path):
    network, x = make(torch)
    model = nn.onnx.load(exported(torch, network, x, path, exporter))
    ours, expected = (x.movedim(1, -1) if x.ndim == 4 else x).numpy(), network(x).detach()
    model.save(path.with_suffix(".safetensors"))
    nn.onnx.export(model, path)
    copies = [model, nn.load_model(path.with_suffix(".safetensors")), nn.onnx.load(path)]

    dy = torch.randn_like(expected)
    (network.train()(x) * dy).sum().backward()
    torch.optim.SGD(network.parameters(), 0.02).step()
    for copy in copies:
        assert trained_values(copy) == sum(map(torch.numel, network.parameters()))
        assert_close(copy.predict(ours), expected, 1e-3)
        copy.forward(ours, training=True)
        copy.backward(dy.numpy())
        nn.SGD(0.02, momentum=0).step(copy)
        assert_close(copy.predict(ours), network.eval()(x).detach(), 1e-3)


def test_a_batch_norm_without_weights_freezes_with_its_model(rng):
    model = nn.Sequential([nn.BatchNorm(affine=False, name="norm"), nn.Dense(2)], (3,))
    x, norm = rng.normal(5, 1, (8, 3)), model.get_layer("norm")
    model.forward(x, training=True)
    model.trainable = False
    model.forward(x, training=True)
    assert_close(norm.state["running_mean"], 0.1 * x.mean(0))
    assert not norm.params and "norm.running_mean" in model.torch_weights()


@pytest.mark.parametrize("first", ["NCHW", "NHWC"])
@pytest.mark.parametrize("second", [None, "NHWC"])
def test_torch_weights_outlast_a_further_export(first, second, torch, path):
    parts = {"conv": torch.nn.Conv2d(3, 3, 1), "fc": torch.nn.Linear(60, 2)}
    network = module(torch, lambda m, x: m.fc(m.conv(x).relu().view(-1, 60)), **parts)
    exported(torch, network, torch.randn(2, 3, 4, 5), path, "traced")
    nn.onnx.export(nn.onnx.load(path, layout=first), path)
    found = nn.onnx.load(path, layout=second).torch_weights()
    assert found.keys() == network.state_dict().keys()
    for name, array in network.state_dict().items():
        assert_array_equal(found[name], np.asarray(array), name)
