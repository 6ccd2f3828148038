"""A trainer that uses every part of the file format."""

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = nn.Dense(4, activation="gelu_tanh"), nn.BatchNorm()

    def build(self, input_shape, rng):
        return {"gain": rng.uniform(0.5, 1.5, input_shape[-1])}

    def call(self, x):
        return self.norm(self.dense(x)) * self.weight("gain")


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.parts = [Gate(), nn.Dropout(0.25)]

    def call(self, x):
        y = self.parts[1](self.parts[0](x))
        return x + y, y[:, ::-1][..., None, 1:3]


def graph_model():
    values, ids = nn.Input((None, 4)), nn.Input((None,), "int32")
    mask, block, tied = nn.Input((None,), "bool"), Block(), nn.Dense(4)
    tied(values)  # no part of the model, where the weight then comes before the call
    length = F.size(ids, 1)
    x = F.take(tied.weight("weight"), ids, 0) + F.clip(values, -np.inf, 2)
    x = x + F.asarray(np.linspace(-1, 1, 32).reshape(8, 4))[:length] * np.array([1, 2, 0, -1])
    x, _ = block(F.where(mask[..., None] | np.array([True, False, False, False]), x, 0.5))
    x, part = block(x + 0.1 * F.random_normal_like(x))
    pooled = F.sum(tied(x)[:, -((length + 1) // 2) :], 1) / length**0.5
    logits = nn.Dense(3, name="head")(nn.Concatenate()([pooled, F.max(x, axis=(1,))]))
    outputs = [logits, F.reshape(part, (None, F.size(part, 1), -1)), F.astype(pooled > 0, "int32")]
    return nn.Model({"values": values, "ids": ids, "mask": mask}, outputs, seed=3)


def graph_trainer():
    model, features = graph_model(), nn.Dense(3)
    features.trainable = False

    def loss(outputs, targets):
        penalty = F.sum(model.get_layer("dense").weight("weight") ** 2 * np.arange(4.0))
        gain = F.mean(model.get_layer("block.parts.0").weight("gain"))
        return F.mean(F.square(features(outputs) - features(targets))) + 0.01 * (penalty + gain)

    losses = [nn.SoftmaxCrossEntropy(), nn.GraphLoss(loss), None]
    return nn.Trainer(model, losses, nn.AdamW(0.01), loss_weights=[1, 0.5, 0], accumulate=2)


def graph_data(rows=6, length=5):
    """Made by formula, since NumPy may change what its generators give."""
    numbers = np.arange(rows * length * 4).reshape(rows, length, 4)
    x = {
        "values": np.sin(numbers),
        "ids": numbers[..., 0] // 12 % 4,
        "mask": numbers[..., 0] % 3 > 0,
    }
    return x, [np.arange(rows) % 3, np.cos(numbers[..., :2]), None]
