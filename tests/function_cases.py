"""Uses of the functions that scatter, rank, scan or take weights, for us and for PyTorch alike.

Each takes floats x of (batch, length, 4), and integers i and booleans m of (batch, length). The
length is 3 or more, and the integers lie from -3 to 2. Weights follow from x, and so does their
gradient.
"""

import numpy as np

import nnacl_py as nn
from nnacl_py import functional

TABLE = np.sin(np.arange(24, dtype=np.float32)).reshape(6, 4)


def computed(F, x, *shape):
    """A weight whose every value depends on x in a way of its own."""
    mixing = np.random.default_rng(shape).standard_normal((4, np.prod(shape)), np.float32)
    return F.reshape(F.sin(F.mean(x, (0, 1)) @ F.operand(mixing)), shape)


def waves(F, x, i, m):
    return [F.sin(9 * x), F.cos(9 * x), F.cos(i * 1.0), F.round(3 * x) * x, F.round(i)]


def ranking(F, x, i, m):
    return [
        *[best(v, axis) for best in (F.argmax, F.argmin) for v in (x, i) for axis in (None, 0, 1)],
        *[F.argmax(x, -1, keepdims=True), F.argmin(x, keepdims=True)],
        *[*F.top_k(x, 2), *F.top_k(x, 3, 1, largest=False), *F.top_k(i, F.size(i, 1))],
    ]


def running_sums(F, x, i, m):
    sums = [F.cumulative_sum(v, axis) for v in (x, i, m) for axis in (0, -1)]
    return [*sums, F.cumulative_sum(x, 1, reverse=True), F.cumulative_sum(x[0, 0])]


def gathering(F, x, i, m):
    each = F.astype(x > 0, "int32") + abs(i[..., None]) - 3
    return [
        *[F.take_along_axis(x, each, axis) for axis in (1, 2)],
        *[F.take_along_axis(x, i[..., None], 1), F.take_along_axis(x[:1], each, 1)],
        *[F.take_along_axis(x, each[:1], 1), F.take_along_axis(m, i), F.take_along_axis(i, i[0])],
    ]


def scattering(F, x, i, m):
    each, order = F.astype(x > 0, "int32") - 2, F.top_k(x, 3, 1)[1]
    spread = F.broadcast_to(i[:1, :, None], (F.size(x, 0), None, 4))
    return [
        *[F.scatter_add(x, index, x * x, 1) for index in (each, i[..., None], i[0], spread)],
        *[F.scatter_add(x, each, 2, 2), F.scatter_add(i, i, m, 1)],
        F.scatter_add(F.operand(TABLE), F.reshape(i, (-1,)), F.reshape(x, (-1, 4))),
        *[F.scatter(x, order, F.sin(x[:, :3]), 1), F.scatter(x, F.operand([3, 0]), x[..., 1:3], 2)],
        *[F.scatter(m, i, True, 1), F.scatter(x, order[..., :1], x[:, :1], 1)],
    ]


def assigning(F, x, i, m):
    return [
        *[F.assign(x, np.s_[:, 1], x[:, 0] * 2), F.assign(x, np.s_[..., ::2], F.cos(x[..., 1::2]))],
        *[F.assign(x, np.s_[-1, 1:, None, ::-3], x[0, 0, :2]), F.assign(x, ..., x[:1])],
        *[F.assign(x, np.s_[:, 2:2], 5), F.assign(i, np.s_[:, :-1], 7), F.assign(m, 0, False)],
    ]


def bags(F, x, i, m):
    table, ids = computed(F, x, 4, 3), abs(i)
    flat, offsets = F.reshape(ids, (-1,)), F.operand([0, 0, 2, 3])
    return [
        *[F.embedding(table, ids, padding_idx=1), F.embedding_bag(table, ids)],
        *[F.embedding_bag(table, ids[:, :2], mode=k, padding_idx=1) for k in ("mean", "max")],
        F.embedding_bag(table, ids, mode="sum", weights=x[..., 0]),
        *[F.embedding_bag(table, flat, offsets, mode=k, padding_idx=-2) for k in ("mean", "max")],
        F.embedding_bag(table, flat, offsets, mode="sum", weights=F.reshape(x[..., 1], (-1,))),
    ]


def convolutions(F, x, i, m):
    images, bias = F.stack([x, x * x, F.sin(x)], 2), computed(F, x, 6)
    kernel, turned = computed(F, x, 3, 2, 4, 6), computed(F, x, 2, 3, 3, 4)
    results = [
        F.relu(F.conv2d(images, kernel, bias, padding=1)),
        F.conv2d(images, computed(F, x, 3, 3, 1, 4), stride=2, padding=2, dilation=2, groups=4),
        F.conv2d_transpose(images, turned, bias[:3], stride=2, padding=1, output_padding=1),
        F.conv2d_transpose(images, turned, bias, stride=(1, 3), dilation=(2, 1), groups=2),
    ]
    signal = F.conv1d(x, computed(F, x, 2, 2, 6), bias, stride=2, padding=1, groups=2)
    return [signal, *[F.sum(y, 2) for y in results]]


def norms(F, x, i, m):
    weight, bias = computed(F, x, 2, 4)[0], computed(F, x, 4)
    return [
        *[F.layer_norm(x, weight, bias), F.layer_norm(x, None, bias, eps=0.1), F.rms_norm(x)],
        *[F.rms_norm(x, weight, eps=0.1), F.group_norm(x, 2, weight, bias), F.group_norm(x, 4)],
    ]


def recurrences(F, x, i, m):
    def weights(gates):
        shapes = [(4, 3 * gates), (3, 3 * gates), (3 * gates,), (1, 3 * gates)]
        *others, last = (computed(F, x, *shape) for shape in shapes)
        return [*others, last[0]]

    state = (x[:, 0, :3], computed(F, x, 3))
    results = []
    for settings in ({}, {"mask": m & (i[:, :1] < 1), "reverse": True}):
        steps, (hidden, memory) = F.lstm(x, *weights(4), state=state, **settings)
        results += [steps, hidden, memory, *F.gru(x, *weights(3), state=state[0], **settings)]
    return [*results, F.lstm(x, *weights(4)[:2])[1][1], F.gru(x, *weights(3)[:3], mask=m)[0]]


def modes(F, x, i, m):
    return [F.in_training(x * 2, F.tanh(x)), F.in_training(x[:, :1], i[..., None])]


CASES = {
    case.__name__: case
    for case in (
        *(waves, ranking, running_sums, gathering, scattering, assigning, bags),
        *(convolutions, norms, recurrences, modes),
    )
}
RANDOM = {"random_bernoulli_like", "random_normal_like", "random_uniform_like", "stochastic_depth"}


class Ours:
    """``functional``, which notes the names that are used."""

    def __init__(self):
        self.used = set()

    def __getattr__(self, name):
        self.used.add(name)
        return getattr(functional, name)

    def call(self, layer, *inputs):
        return layer(*inputs)

    def weight(self, layer, key):
        return layer.weight(key)

    def operand(self, array):
        return array

    def index(self, x, key):
        return x[key]


def sequence_model(connect):
    inputs = [nn.Input((None, 4)), nn.Input((None,), "int32"), nn.Input((None,), "bool")]
    return nn.Model(inputs, connect(*inputs))


def model_of(name, F=None):
    return sequence_model(lambda *inputs: CASES[name](F or Ours(), *inputs))


def names_in_cases():
    F = Ours()
    for name in CASES:
        model_of(name, F)
    return F.used


def batch_of(rows, length, seed=0):
    rng, shape = np.random.default_rng(seed), (rows, length)
    floats = rng.standard_normal((*shape, 4), np.float32)
    return [floats, rng.integers(-3, 3, shape, np.int32), rng.random(shape) < 0.6]
