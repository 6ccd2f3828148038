"""What a model keeps between calls: its plans, and the latest forward pass."""

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._compiler import norm_fusion

from .support import compiled_calls


def test_each_size_compiles_once(monkeypatch):
    """As in MobileNetV2, each depthwise layer has its own size from which it takes in a norm."""
    monkeypatch.setattr(norm_fusion, "LARGE_INPUT_FLOATS", 4000)
    layers = []
    for width in range(8, 56, 4):
        layers += nn.Conv2D(width, 1), nn.BatchNorm(), nn.DepthwiseConv2D(3, padding=1)
    model = nn.Sequential([*layers, nn.GlobalAvgPool2D()], (None, None, 3))
    trainer = nn.Trainer(model)

    def sizes_that_compile():
        count = 0
        for length in range(8, 88, 4):
            x = np.zeros((3, length, 2, 3))
            with compiled_calls() as calls:
                trainer.step(x, [0, 1, 2])
                model.predict(x)
            count += bool(calls)
        return count

    assert sizes_that_compile() > 8
    assert sizes_that_compile() == 0


@pytest.fixture
def scaling():
    return nn.Sequential([nn.Dense(1, use_bias=False)], (1,))


def gradient(model, dy=1):
    model.backward([[dy]])
    return model.grads["dense.weight"].item()


def test_two_forward_passes_allow_one_backward_pass(scaling):
    scaling.forward([[3]], training=True)
    scaling.forward([[5]], training=True)
    assert gradient(scaling) == 5
    with pytest.raises(RuntimeError, match="pass before that was overwritten"):
        gradient(scaling)


def test_one_forward_pass_allows_many_backward_passes(scaling):
    test_two_forward_passes_allow_one_backward_pass(scaling)
    scaling.forward([[3]], training=True)
    assert [gradient(scaling, dy) for dy in (1, 2, 3)] == [3, 6, 9]
