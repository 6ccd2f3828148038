"""Every layer, in its notable settings, with the shape of a row that suits it."""

import numpy as np
import pytest

import nnacl_py as nn

from .numpy_reference import ACTIVATIONS


def binary(kind, other):
    """``other`` makes the second operand from the input; it is kept away from zero."""
    return lambda x: kind()([x, nn.Activation("softplus")(other(x))])


def squeezed(x):
    return nn.GlobalAvgPool2D(keepdims=True)(x)


IMAGE, SIGNAL = (7, 6, 10), (7, 6)
CASES = {
    **{name: (lambda x, name=name: nn.Activation(name)(x), (19,)) for name in ACTIVATIONS},
    **{
        f"dense {name}": (lambda x, name=name: nn.Dense(5, activation=name)(x), (9,))
        for name in ACTIVATIONS
    },
    "dense on images": (lambda x: nn.Dense(19, use_bias=False)(x), IMAGE),
    "conv": (lambda x: nn.Conv2D(9, 3, padding=1, activation="relu")(x), IMAGE),
    "conv strided": (lambda x: nn.Conv2D(6, (2, 3), stride=2, padding="same", groups=2)(x), IMAGE),
    "conv dilated": (
        lambda x: nn.Conv2D(3, 2, dilation=(2, 3), padding=((0, 2), (1, 0)))(x),
        IMAGE,
    ),
    "conv 1-d": (lambda x: nn.Conv2D(4, (1, 5), padding="same")(x), (1, 30, 2)),
    "signal": (lambda x: nn.Conv1D(4, 3, stride=2, padding="causal", activation="relu")(x), SIGNAL),
    "signal max pool": (lambda x: nn.MaxPool1D(3, stride=2, padding=1)(x), SIGNAL),
    "signal average pool": (lambda x: nn.AvgPool1D(2, ceil_mode=True)(x), SIGNAL),
    "signal global pool": (lambda x: nn.GlobalAvgPool1D()(x), SIGNAL),
    "signal global max": (lambda x: nn.GlobalMaxPool1D(keepdims=True)(x), SIGNAL),
    "lstm": (lambda x: nn.LSTM(5, return_sequences=True)(x), SIGNAL),
    "gru": (lambda x: nn.GRU(5, bidirectional=True)(x), SIGNAL),
    "global max": (lambda x: nn.GlobalMaxPool2D()(x), IMAGE),
    "upsampling": (lambda x: nn.UpSampling2D((2, 3))(x), IMAGE),
    "bilinear upsampling": (lambda x: nn.UpSampling2D(interpolation="bilinear")(x), IMAGE),
    "depthwise": (lambda x: nn.DepthwiseConv2D(3, padding=1, activation="relu6")(x), IMAGE),
    "depthwise multiplier": (
        lambda x: nn.DepthwiseConv2D(3, depth_multiplier=2, stride=2)(x),
        IMAGE,
    ),
    "transposed": (
        lambda x: nn.Conv2DTranspose(5, 3, stride=2, padding=1, output_padding=1)(x),
        IMAGE,
    ),
    "transposed same": (
        lambda x: nn.Conv2DTranspose(3, (3, 2), stride=(2, 3), padding="same", activation="relu")(
            x
        ),
        IMAGE,
    ),
    "transposed dilated": (
        lambda x: nn.Conv2DTranspose(9, 3, dilation=2, use_bias=False, activation="relu")(x),
        IMAGE,
    ),
    "max pool": (lambda x: nn.MaxPool2D(2)(x), IMAGE),
    "max pool overlapping": (
        lambda x: nn.MaxPool2D(3, stride=2, padding=1, ceil_mode=True)(x),
        IMAGE,
    ),
    "max pool same": (lambda x: nn.MaxPool2D((2, 3), stride=(3, 1), padding="same")(x), IMAGE),
    "max pool ceil": (lambda x: nn.MaxPool2D(2, padding=1, ceil_mode=True)(x), IMAGE),
    "average pool": (lambda x: nn.AvgPool2D(3, stride=2, padding=1, ceil_mode=True)(x), IMAGE),
    "average pool with padding": (
        lambda x: nn.AvgPool2D(3, stride=2, padding=1, ceil_mode=True, count_include_pad=True)(x),
        IMAGE,
    ),
    "average pool same": (lambda x: nn.AvgPool2D(2, padding="same")(x), IMAGE),
    "batch norm": (lambda x: nn.BatchNorm(momentum=0.3, activation="relu")(x), IMAGE),
    "batch norm of rows": (lambda x: nn.BatchNorm(eps=0.1)(x), (21,)),
    "group norm": (lambda x: nn.GroupNorm(2)(x), IMAGE),
    "group norm of rows": (lambda x: nn.GroupNorm(3)(x), (18,)),
    "layer norm": (lambda x: nn.LayerNorm()(x), (3, 21)),
    "rms norm": (lambda x: nn.RMSNorm()(x), (3, 21)),
    "prelu": (lambda x: nn.PReLU()(x), IMAGE),
    "softmax": (lambda x: nn.Softmax()(x), (2, 19)),
    "log softmax": (lambda x: nn.Softmax(log=True)(x), (2, 19)),
    "dropout off": (lambda x: nn.Dropout(0)(x), (5,)),
    "global pool": (lambda x: nn.GlobalAvgPool2D()(x), IMAGE),
    "mean": (lambda x: nn.Mean((1, -1))(x), IMAGE),
    "mean kept": (lambda x: nn.Mean(2, keepdims=True)(x), IMAGE),
    "flatten": (lambda x: nn.Dense(3)(nn.Flatten()(x)), IMAGE),
    "reshape": (lambda x: nn.Conv2D(2, 2)(nn.Reshape((5, -1, 4))(x)), IMAGE),
    "pad": (lambda x: nn.Pad(((1, 0), (2, 3)))(x), IMAGE),
    "concatenate": (lambda x: nn.Concatenate()([x, nn.Dense(3)(x), x]), IMAGE),
    "add to itself": (lambda x: nn.Add()([x, x]), IMAGE),
    "residual": (
        lambda x: nn.Activation("relu")(nn.Add()([x, nn.Conv2D(10, 3, padding=1)(x)])),
        IMAGE,
    ),
    "residual norm": (lambda x: nn.Activation("relu")(nn.Add()([nn.BatchNorm()(x), x])), IMAGE),
    **{
        f"{kind.__name__} {name}": (binary(kind, other), IMAGE)
        for kind in (nn.Add, nn.Subtract, nn.Multiply, nn.Divide)
        for name, other in (
            ("alike", lambda x: x),
            ("by channel", squeezed),
            ("by pixel", lambda x: nn.Dense(1)(x)),
        )
    },
    "outer product": (
        lambda x: nn.Multiply()([nn.Mean(1, keepdims=True)(x), nn.Mean(2, keepdims=True)(x)]),
        IMAGE,
    ),
}

each_case = pytest.mark.parametrize("case", CASES)


def randomized(model, rng):
    """Moves norms and slopes off their initial ones and zeros, which would hide mistakes."""
    for layer in model.layers:
        if isinstance(layer, (nn.BatchNorm, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.PReLU)):
            for key, array in (*layer.params.items(), *layer.state.items()):
                array[...] = rng.uniform(0.5, 1.5, array.shape) - (key in ("bias", "running_mean"))
    return model


def case_model(case, rng, batch=4):
    connect, shape = CASES[case]
    x = nn.Input(shape)
    return randomized(nn.Model(x, connect(x)), rng), 2 * rng.standard_normal(
        (batch, *shape), np.float32
    )
