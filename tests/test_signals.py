"""Convolutions and pools of signals, and the global pools."""

import numpy as np
import pytest

import nnacl_py as nn

from .support import assert_close, compiled_calls, import_peer

torch = import_peer("torch")
F = torch.nn.functional

# Each layer, and what PyTorch does to x, with its channels first, and to the weights.
CASES = {
    "conv": (lambda: nn.Conv1D(9, 3), F.conv1d),
    "conv same": (
        lambda: nn.Conv1D(20, 4, padding="same", activation="relu"),
        lambda x, w, b: F.conv1d(F.pad(x, (1, 2)), w, b).relu(),
    ),
    "conv causal": (
        lambda: nn.Conv1D(5, 3, padding="causal", dilation=2, stride=2, use_bias=False),
        lambda x, w: F.conv1d(F.pad(x, (4, 0)), w, None, 2, 0, 2),
    ),
    "conv in groups": (
        lambda: nn.Conv1D(4, 5, stride=3, padding=(2, 1), groups=2, activation="tanh"),
        lambda x, w, b: F.conv1d(F.pad(x, (2, 1)), w, b, 3, groups=2).tanh(),
    ),
    "depthwise": (
        lambda: nn.Conv1D(6, 3, padding=1, groups=6),
        lambda x, w, b: F.conv1d(x, w, b, padding=1, groups=6),
    ),
    "max pool": (lambda: nn.MaxPool1D(2), lambda x: F.max_pool1d(x, 2)),
    "max pool ceil": (
        lambda: nn.MaxPool1D(3, stride=2, padding=1, ceil_mode=True),
        lambda x: F.max_pool1d(x, 3, 2, 1, ceil_mode=True),
    ),
    "average pool": (
        lambda: nn.AvgPool1D(3, stride=1, padding="same"),
        lambda x: F.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
    ),
    "average pool with padding": (
        lambda: nn.AvgPool1D(4, stride=3, padding=2, ceil_mode=True, count_include_pad=True),
        lambda x: F.avg_pool1d(x, 4, 3, 2, ceil_mode=True),
    ),
    "global average": (nn.GlobalAvgPool1D, lambda x: x.mean(2)),
    "global max": (nn.GlobalMaxPool1D, lambda x: F.adaptive_max_pool1d(x, 1)[..., 0]),
    "global max kept": (
        lambda: nn.GlobalMaxPool1D(keepdims=True),
        lambda x: F.adaptive_max_pool1d(x, 1),
    ),
}


def check_against_torch(model, peer, x, rng):
    arrays = [np.moveaxis(x, -1, 1), *(array.T for array in model.params.values())]
    tensors = [torch.tensor(a.copy(), dtype=torch.float64, requires_grad=True) for a in arrays]
    y = peer(*tensors).movedim(1, -1)
    assert_close(model.forward(x, training=True), y.detach())
    dy = rng.standard_normal(y.shape)
    dx, *grads = torch.autograd.grad(y, tensors, torch.tensor(dy))
    assert_close(model.backward(dy, input_grad=True), dx.movedim(1, -1))
    for found, expected in zip(model.grads.values(), grads, strict=True):
        assert_close(found, expected.numpy().T)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("isa")
def test_agrees_with_torch_at_any_length(case, rng):
    """Whole numbers make ties, of which the first wins."""
    layer, peer = CASES[case]
    model = nn.Sequential([layer()], (None, 6))
    for length in (4, 31, 12):
        check_against_torch(model, peer, rng.integers(-3, 4, (3, length, 6)), rng)


@pytest.mark.parametrize("keepdims", [False, True])
def test_the_global_maximum_of_images_of_any_size(keepdims, rng):
    model = nn.Sequential([nn.GlobalMaxPool2D(keepdims=keepdims)], (None, None, 19))

    def peer(x):
        return F.adaptive_max_pool2d(x, 1) if keepdims else F.adaptive_max_pool2d(x, 1)[..., 0, 0]

    for size in ((1, 1), (5, 7), (9, 2)):
        check_against_torch(model, peer, rng.integers(-3, 4, (2, *size, 19)), rng)


def test_a_convolution_of_signals_copies_nothing(rng):
    layers = [nn.Conv1D(4, 3, activation="relu"), nn.GlobalMaxPool1D()]
    model = nn.Sequential(layers, (9, 2))
    with compiled_calls() as calls:
        model.predict(rng.standard_normal((2, 9, 2)))
    assert [call.action for call in calls] == ["conv_forward", "max_pool"]


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: nn.Conv1D(2, 5), (3, 2), "a window of 5 does not fit the padded length of 3"),
        (lambda: nn.MaxPool1D(5), (3, 2), "a window of 5 does not fit the padded length of 3"),
        (lambda: nn.Conv1D(2, 1), (3, 3, 2), r"3 axes \(batch, length, channels\), not 4"),
        (nn.GlobalMaxPool1D, (3,), r"3 axes \(batch, length, channels\), not 2"),
        (nn.GlobalMaxPool2D, (3, 2), "4 axes"),
        (lambda: nn.Conv1D(4, 1, groups=2), (3, 3), "must divide the input's channels"),
        (lambda: nn.Conv1D(2, 1, padding="full"), (3, 2), "'same', 'causal', 'valid' or numbers"),
        (lambda: nn.AvgPool1D(2, padding="causal"), (3, 2), "'same', 'valid' or numbers"),
        (lambda: nn.AvgPool1D(2, padding=2), (3, 2), "a window holds no input"),
    ],
)
def test_mistakes_are_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make()(nn.Input(shape))
