"""Run under mpiexec by test_distributed.py: scenario, folder."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import nnacl_py as nn
from nnacl_py.distributed import DataParallel

from .support import assert_close, assert_same_arrays, small_data, small_model

WORLD, FOLDER = MPI.COMM_WORLD, Path(sys.argv[2])
X, Y = small_data(43)


def without_batch_norm(seed, reduction="mean", **aids):
    layers = [nn.Conv2D(4, 3), nn.GroupNorm(2), nn.Flatten(), nn.Dropout(0.3), nn.Dense(3)]
    model = nn.Sequential(layers, (6, 6, 2), seed=seed)
    return nn.Trainer(
        model, nn.SoftmaxCrossEntropy(reduction=reduction), nn.SGD(0.005, momentum=0.9), **aids
    )


def check_ranks_agree(model, alone=None):
    for state in WORLD.allgather(model.state_dict()):
        assert_same_arrays(state, model.state_dict())
    for key, expected in (alone.state_dict() if alone else {}).items():
        assert_close(model.params[key], expected, name=key)


def steps():
    for reduction in ("mean", "sum"):
        alone, parallel = (
            without_batch_norm(0, reduction),
            DataParallel(without_batch_norm(WORLD.rank, reduction)),
        )
        for cuts in ([5, 9], [0, 20], [20, 20], [1, 2]):
            rows = np.split(np.arange(20), cuts[: WORLD.size - 1])[WORLD.rank]
            assert_close(parallel.step(X[rows], Y[rows]), alone.step(X[:20], Y[:20]))
        check_ranks_agree(parallel.trainer.model, alone.model)
    assert nn.get_num_threads() == max(THREADS // WORLD.size, 1)


def fit():
    alone, ours = (without_batch_norm(seed, accumulate=2, clip_norm=1) for seed in (0, WORLD.rank))
    settings = {"batch_size": 10, "validation": (X, Y)}  # the last batch leaves shards empty
    expected = alone.fit(X, Y, 3, progress=False, **settings)
    history = DataParallel(ours).fit(
        X, Y, 9, callback=lambda epoch, _: epoch == 3 and WORLD.rank == 1, **settings
    )
    for key, values in expected.items():
        assert_close(history[key], values)
    check_ranks_agree(ours.model, alone.model)


def batch_norm_and_resume():
    whole, parts = (DataParallel(nn.Trainer(small_model(WORLD.rank))) for _ in range(2))
    whole.fit(X, Y, 2, batch_size=10, checkpoint=FOLDER / f"rank{WORLD.rank}", progress=False)
    assert whole.trainer.model.layers[1].state["running_mean"].any()
    check_ranks_agree(whole.trainer.model)
    parts.fit(X, Y, 1, batch_size=10, progress=False)
    parts.save(FOLDER / "parts")
    resumed = DataParallel(nn.Trainer.load(FOLDER / "parts"))
    resumed.fit(X, Y, 1, batch_size=10, progress=False)
    assert_same_arrays(resumed.trainer.model.state_dict(), whole.trainer.model.state_dict())


def fail(how):
    parallel = DataParallel(
        nn.Trainer(nn.models.mlp((6, 6, 2), 4 if how == "model" and WORLD.rank else 3))
    )
    parallel.step(X, Y)
    if WORLD.rank == 1 and how == "raise":
        raise KeyError("between steps")
    if WORLD.rank == 1 and how == "exit":
        sys.exit(0)
    try:
        parallel.step(X, Y + 3 * WORLD.rank)
    except ValueError:
        WORLD.Barrier()


THREADS = nn.get_num_threads()
name, *arguments = sys.argv[1].split()
globals()[name](*arguments)
