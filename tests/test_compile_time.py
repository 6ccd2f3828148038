"""Building and compiling a graph take work in proportion to its size. Work is lines that run."""

import functools
import operator
import sys
from collections import Counter

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F

from .support import assert_close, compiled_calls

WIDTH = 4


def states(x, order):
    p, step = nn.Dense(WIDTH)(x), nn.Dense(WIDTH)
    found = [F.tanh(p[:, order[0]])]
    for i in order[1:]:
        found.append(F.tanh(p[:, i] + step(found[-1])))
    return found


def repeated(block):
    return lambda x, n: functools.reduce(lambda h, _: block(h), range(n), x[:, :2])


def gated_cell(x, n):
    p, step, h = nn.Dense(2 * WIDTH)(x), nn.Dense(2 * WIDTH), x[:, 0]
    for i in range(n):
        both = p[:, i] + step(h)
        h = F.sigmoid(both[:, :WIDTH]) * F.tanh(both[:, WIDTH:])
    return h


def normalized_blocks(x, n):
    h = x[:, None, :2]
    for _ in range(n):
        h = F.relu(h + nn.BatchNorm()(nn.Conv2D(WIDTH, 1)(h)))
    return h


def shared_block(x, n):
    norm, dense = nn.LayerNorm(), nn.Dense(WIDTH)
    return repeated(lambda h: h + dense(norm(h)))(x, n)


def shared_convolution(x, n):
    conv, norm, h = nn.DepthwiseConv2D(3, padding=1), nn.BatchNorm(), x[:, None, :2]
    for _ in range(n):
        h = h + norm(conv(h))
    return h


def masked_blocks(x, n):
    h, mask = x, x[:, :, 0] > 0
    for _ in range(n):
        h = h + nn.Dense(WIDTH)(nn.LayerNorm()(h))
    return h * mask[:, :, None]


GRAPHS = {
    "a cell": lambda x, n: states(x, range(n))[-1],
    "a cell, in any order": lambda x, n: states(x, np.random.default_rng(0).permutation(n))[-1],
    "a cell, there and back": lambda x, n: states(x, [*range(n), *range(n)[::-1]])[-1],
    "a cell's stacked states": lambda x, n: F.stack(states(x, range(n)), 1),
    "a gated cell": gated_cell,
    "a wide sum": lambda x, n: sum([nn.Dense(WIDTH)(x[:, 0]) for _ in range(n)]),
    "a shared block": shared_block,
    "a shared convolution": shared_convolution,
    "residual blocks": repeated(lambda h: h + nn.Dense(WIDTH)(nn.LayerNorm()(h))),
    "normalized blocks": normalized_blocks,
    "masked blocks": masked_blocks,
    "transposes": repeated(operator.attrgetter("mT")),
    "reshapes": repeated(lambda h: F.reshape(h, (None, -1, 6 - h.shape[-1]))),
}


def work_by_file(graph, n, is_free=False, **settings):
    """Of making a model of n steps or blocks, and of its first training step."""
    lines, tracer = Counter(), sys.gettrace()

    def count(frame, event, _):
        lines[frame.f_code.co_filename] += 1
        return count

    sys.settrace(count)
    try:
        x = nn.Input((None if is_free else n, WIDTH))
        y = graph(nn.Dense(WIDTH)(x), n)
        model = nn.Model(x, nn.Dense(2)(F.mean(y, tuple(range(1, y.ndim - 1)))))
        nn.Trainer(model, **settings).step(np.random.default_rng(0).random((2, n, WIDTH)), [0, 1])
    finally:
        sys.settrace(tracer)
    return lines


def check_linear(graph, **settings):
    """Each file's work, so that one slow pass cannot hide among the others."""
    small, large = (work_by_file(graph, n, **settings) for n in (10, 40))
    assert {file: n for file, n in large.items() if n > 5 * small[file] + 2000} == {}


QUICK = ("a cell", "a shared block")


@pytest.mark.usefixtures("fused_at_any_size")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in GRAPHS]
)
def test_four_times_the_graph_takes_four_times_the_work(name):
    check_linear(GRAPHS[name])


@pytest.mark.slow
def test_with_a_free_length_and_bfloat16_too():
    check_linear(masked_blocks, is_free=True, precision="bfloat16")


@pytest.mark.parametrize("seed", range(20))
def test_joined_gradients_are_those_of_numpy(seed):
    """Of slices in any order, with gaps and overlaps, along two axes, and among other terms."""
    rng, x = np.random.default_rng(seed), nn.Input((None if seed % 2 else 7, 5))
    expected, terms = np.zeros((2, 7, 5)), []
    for _ in range(rng.integers(2, 12)):
        part = slice(start := int(rng.integers(4)), start + int(rng.integers(1, 3)))
        key = [np.s_[:, part], np.s_[:, start], np.s_[..., part], np.s_[:, ::2], ...][
            rng.integers(5)
        ]
        weights = rng.standard_normal(expected[key].shape[-1])
        expected[key] += weights
        terms.append(F.sum(F.reshape(x[key] * weights, (None, -1)), 1))
    model = nn.Model(x, sum(terms))
    model.forward(np.ones_like(expected), training=True)
    assert_close(model.backward(np.ones(2), input_grad=True), expected)


def test_slices_in_any_order_are_never_padded_to_the_whole():
    x = nn.Input((6, WIDTH))
    model = nn.Model(x, states(x, [3, 0, 5, 1, 4, 2])[-1])
    with compiled_calls() as calls:
        nn.Trainer(model).step(np.ones((2, 6, WIDTH)), [0, 1])
    assert "fill" not in [call.action for call in calls]
