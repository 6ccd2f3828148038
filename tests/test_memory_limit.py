"""Recomputing under a limit keeps the bits, and the limit."""

import copy
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnacl_py as nn
from nnacl_py._compiler import recomputing
from nnacl_py._model.model import runner_of

from .conftest import EFFORT
from .support import Scale, assert_same_arrays
from .test_padding import ENDINGS, model_of
from .test_random_graphs import problems
from .test_random_programs import case_of, loss_of


def least_limit(trainer, x, y):
    trainer.memory_limit, before = 1, trainer.model.state_dict()
    with pytest.raises(ValueError, match="memory_limit is too small") as caught:
        trainer.step(x, y)
    assert_same_arrays(trainer.model.state_dict(), before)
    assert trainer.steps == 0
    return int(re.search(r"at least (\d+) bytes", str(caught.value))[1])


def planned_bytes(trainer):
    arena = runner_of(trainer.model).arena
    plans = [plan for plans in arena._plans.values() for plan in plans if plan.settled_for]
    return arena.memory.nbytes + plans[-1].programs["step"].bind()


def results(trainer, batches):
    losses = np.array([trainer.step(x, y) for x, y in batches])
    grads = {f"d {key}": grad for key, grad in trainer.model.grads.items()}
    return {"losses": losses} | trainer.model.state_dict() | grads


def check_limits(make, batches, shares=(0, 0.3, 0.7)):
    """Returns the least limit over the memory without one."""
    expected = results(free := make(), batches)
    least = max(least_limit(make(), *batch) for batch in batches)
    most = max(planned_bytes(free), least)
    for share in shares:
        limited = make()
        limited.memory_limit = limit = int(least + share * (most - least))
        assert_same_arrays(results(limited, batches), expected)
        assert planned_bytes(limited) <= limit
    tight = make()
    tight.memory_limit = least - 1
    with pytest.raises(ValueError, match=f"at least {least} bytes"):
        results(tight, batches)
    return least / most


def test_running_statistics_count_a_batch_once_and_dropout_keeps_its_mask():
    def make():
        blocks = [(nn.Dense(1), nn.Dropout(0.2), nn.Activation("tanh")) for _ in range(12)]
        layers = [nn.BatchNorm(momentum=0.1), *(layer for block in blocks for layer in block)]
        return nn.Trainer(nn.Sequential(layers, (500, 1)), nn.MeanSquaredError())

    x = np.broadcast_to([[[0]], [[2]]], (2, 500, 1))
    assert check_limits(make, [(x, x)]) < 0.7
    trainer = make()
    trainer.memory_limit = least_limit(trainer, x, x)
    trainer.step(x, x)
    assert trainer.model.layers[0].state["running_mean"] == np.float32(0.1)


def test_a_residual_network_with_fused_norms(fused_at_any_size, rng):
    x, y = rng.random((8, 16, 16, 3), np.float32), rng.integers(10, size=8)
    check_limits(lambda: nn.Trainer(nn.models.resnet20(x.shape[1:], 10)), [(x, y)] * 2, [0])


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_the_first_norms_are_repeated_without_a_limit(activation, monkeypatch, rng):
    def trained():
        y = x = nn.Input((12, 12, 96))
        for _ in range(6):
            y = y + nn.BatchNorm(activation=activation)(nn.Conv2D(96, 3, padding="same")(y))
            y = nn.BatchNorm(activation=activation)(nn.Conv2D(96, 3, padding="same")(y))
        trainer = nn.Trainer(nn.Model(x, nn.GlobalAvgPool2D()(y)))
        return results(trainer, batches), runner_of(trainer.model).arena.memory.nbytes

    batches = [(rng.random((rows, 12, 12, 96), np.float32), np.arange(rows)) for rows in (4, 3)]
    found, memory = trained()
    monkeypatch.setattr(recomputing, "MOST_FREE_COST", 0)
    expected, plain_memory = trained()
    assert_same_arrays(found, expected)
    assert memory < 0.9 * plain_memory


def test_a_padded_transformer_on_changing_lengths(rng):
    masks = [rng.random((4, length)) < 0.7 for length in (9, 60, 30, 70)]
    batches = [([mask * 3, mask], [0, 1, 2, 3]) for mask in masks]
    check_limits(lambda: nn.Trainer(model_of(ENDINGS["pooled"])), batches, [0.2])


def test_layers_in_numpy_run_once(rng):
    class Counting(Scale):
        calls = 0

        def forward(self, training):
            Counting.calls += 1
            super().forward(training)

    layers = [nn.Dense(30, activation="tanh") for _ in range(12)]
    trainer = nn.Trainer(nn.Sequential([*layers[:3], Counting(), *layers[3:]], (30,)))
    x, y = rng.random((200, 30)), rng.integers(30, size=200)
    trainer.memory_limit = least_limit(trainer, x, y)
    trainer.step(x, y)
    assert Counting.calls == 1


def test_the_memory_that_is_really_taken(rng):
    model = nn.Sequential([nn.Dense(64, activation="gelu") for _ in range(30)], (64,))
    x, y = rng.random((4000, 64), np.float32), rng.integers(64, size=4000)
    trainer = nn.Trainer(model, optimizer=nn.SGD(0.1))
    trainer.step(x, y)
    assert runner_of(model).arena.memory.nbytes > 60e6
    trainer.memory_limit = 20_000_000
    tracemalloc.start()
    trainer.step(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert runner_of(model).arena.memory.nbytes < peak < 22e6


@settings(max_examples=12 * EFFORT)
@given(problems(st.integers(4, 12), dropout=0.3), st.floats(0, 1))
def test_random_graphs(problem, share):
    model, x = problem[:2]
    loss = nn.GraphLoss(lambda y, _: nn.functional.mean(y * y))
    check_limits(lambda: nn.Trainer(copy.deepcopy(model), loss), [(x, None)] * 2, [0, share])


@pytest.mark.filterwarnings("ignore:.*(channels|NCHW)")
@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_random_programs(seed):
    program = case_of(seed).program
    loss = nn.GraphLoss(lambda ys, _: loss_of(nn.functional, ys))
    batches = [(batch, None) for batch in program.batches]
    check_limits(lambda: nn.Trainer(copy.deepcopy(program.model), loss, nn.SGD(0)), batches, [0])


@pytest.mark.parametrize(("limit", "error"), [(0, ValueError), ("200MB", TypeError)])
def test_the_limit_is_checked(limit, error):
    with pytest.raises(error, match="memory_limit must be"):
        nn.Trainer(nn.models.mlp((4,), 3), memory_limit=limit)


def test_the_summary_tells_the_memory_and_the_extra_work():
    model = nn.Sequential([nn.Dense(64, activation="gelu") for _ in range(30)], (64,))
    text = nn.Trainer(model, memory_limit=20_000_000).summary(4000, show=False)
    pattern = r"limit: ([\d.]+) MB .* repeats ([\d,]+) FLOPs \((\d+)% more\)"
    megabytes, flops, share = re.search(pattern, text).groups()
    assert 10 < float(megabytes) <= 20 and 15 < int(share) <= 34
    assert int(flops.replace(",", "")) % (2 * 4000 * 64 * 64) == 0
    assert "repeats 0 FLOPs" in model.summary(4000, show=False, memory_limit=1e9)
    assert "limit" not in nn.Trainer(model).summary(4000, show=False)


def test_evaluating_stays_within_the_limit(rng):
    model = nn.Sequential([nn.Dense(1000, activation="gelu"), nn.Dense(3)], (8,))
    x, y = rng.random((2000, 8)), rng.integers(3, size=2000)
    scores = nn.Trainer(model, memory_limit=1_000_000).evaluate(x, y, batch_size=2000)
    assert runner_of(model).arena.memory.nbytes <= 1_000_000
    assert scores == pytest.approx(nn.Trainer(model).evaluate(x, y, batch_size=2000))


@pytest.mark.slow
def test_a_step_that_no_machine_could_hold_is_planned_all_the_same():
    model = nn.Sequential([nn.Dense(64, activation="tanh") for _ in range(200)], (64,))
    assert "repeats" in model.summary(4_000_000, show=False, memory_limit=1e11)
