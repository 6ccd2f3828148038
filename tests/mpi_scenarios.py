"""Run under mpiexec by test_distributed.py: a folder, and scenarios, which get one each in it."""

import sys
from pathlib import Path
from unittest.mock import PropertyMock, patch

import numpy as np
import pytest
from mpi4py import MPI

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._graph.compact_parameter import CompactParameter
from nnacl_py.distributed import DataParallel

from .pretrained_folders import VOCABULARY, write_folder
from .support import assert_close, assert_same_arrays, small_data, small_model

WORLD = MPI.COMM_WORLD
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
        X, Y, 9, callback=lambda epoch, _: (epoch == 3 and WORLD.rank == 1) or 0.5, **settings
    )
    for key, values in expected.items():
        assert_close(history[key], values)
    check_ranks_agree(ours.model, alone.model)


def graphs():
    def trainer(seed):
        inputs = {"image": nn.Input((None, 6, 2)), "label": nn.Input((), "int32")}
        features = nn.Dropout(0.3)(nn.Dense(3)(F.mean(inputs["image"], 1)))
        noisy = F.sum(features + F.random_normal_like(features), (1, 2)) * inputs["label"]
        model = nn.Model(inputs, [features, noisy], seed=seed)
        loss = nn.GraphLoss(lambda ys, y: F.mean(ys[0] ** 2) + F.mean((ys[1] - y["sum"]) ** 2))
        return nn.Trainer(model, loss, nn.SGD(0.001, momentum=0.9))

    def batch(rows, height=6):
        return {"image": X[rows, :height], "label": Y[rows]}, {"sum": X[rows].sum((1, 2, 3)) / 9}

    alone, parallel = trainer(0), DataParallel(trainer(WORLD.rank))
    for height, cuts in enumerate(([5, 9], [0, 20], [1, 2]), 1):
        rows = np.split(np.arange(20), cuts[: WORLD.size - 1])[WORLD.rank]
        assert_close(parallel.step(*batch(rows, height)), alone.step(*batch(range(20), height)))
    everything = batch(range(len(X)))
    settings = {"batch_size": 10, "validation": everything, "progress": False}
    history = parallel.fit(*everything, 2, **settings)
    for key, values in alone.fit(*everything, 2, **settings).items():
        assert_close(history[key], values)
    check_ranks_agree(parallel.trainer.model, alone.model)


class Padded:
    """Rows that are padded, on the left or on the right, to their batch's longest."""

    def __init__(self, rows, side):
        self.rows, self.side = rows, side

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, indices):
        rows = [self.rows[i] for i in indices]
        longest = max(map(len, rows))
        return np.stack([np.pad(row, (0, longest - len(row))[:: self.side]) for row in rows])


def padded_text():
    def trainer(seed):
        ids = nn.Input((None,), "int32")
        h = nn.Dropout(0.3)(nn.Dense(4)(nn.Embedding(9, 4)(ids)))
        h = nn.MultiHeadAttention(2, dropout=0.3)(h, mask=(real := ids != 0))
        model = nn.Model(ids, nn.Dense(9)(F.where(real[:, :, None], h, 0)), seed=seed)
        return nn.Trainer(model, nn.SoftmaxCrossEntropy(ignore_index=0), nn.SGD(0.1))

    rng = np.random.default_rng(0)
    rows = [rng.integers(1, 9, length) for length in rng.integers(1, 30, 23)]
    for text in (Padded(rows, 1), Padded(rows, -1)):
        alone, ours = trainer(0), trainer(WORLD.rank)
        settings = {"epochs": 2, "batch_size": 10, "progress": False}
        history = DataParallel(ours).fit(text, text, **settings)
        assert_close(history["loss"], alone.fit(text, text, **settings)["loss"])
        check_ranks_agree(ours.model, alone.model)


def compact_weights(storage):
    folder = write_folder(FOLDER / f"rank{WORLD.rank}", "llama", num_hidden_layers=1)
    alone, ours = (
        nn.Trainer(
            nn.lora.add(nn.from_pretrained(folder, "generate", weights=storage), 2),
            optimizer=nn.SGD(0.1),
        )
        for _ in range(2)
    )
    ids = np.random.default_rng(0).integers(2, VOCABULARY, (10, 9))
    settings = {"epochs": 2, "batch_size": 6, "progress": False}
    widened = PropertyMock(side_effect=AssertionError("a whole matrix was made float32"))
    with patch.object(CompactParameter, "value", widened):
        history = DataParallel(ours).fit(ids, ids, checkpoint=FOLDER / "run", **settings)
    assert_close(history["loss"], alone.fit(ids, ids, **settings)["loss"])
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


def skip():
    clean, hit = (DataParallel(nn.Trainer(small_model(), accumulate=2)) for _ in range(2))
    rows = np.arange(20 * (WORLD.rank < 2))
    poisoned = np.full_like(X, np.nan) if WORLD.rank == 1 else X
    for _ in range(4):
        assert np.isnan(hit.step(poisoned[rows], Y[rows]))
        assert hit.step(X[rows], Y[rows]) == clean.step(X[rows], Y[rows])
    with pytest.raises(nn.DivergenceError, match="at step 5"):
        hit.fit(poisoned, Y, progress=False)
    assert_same_arrays(hit.trainer.model.state_dict(), clean.trainer.model.state_dict())
    check_ranks_agree(hit.trainer.model)


def outlier():
    x = np.ones((8, 1))
    x[-1] = 1e13
    for optimizer in (nn.Adam(), nn.SGD(0.1)):
        trainer = nn.Trainer(nn.Sequential([nn.Dense(1)], (1,)), nn.MeanSquaredError(), optimizer)
        with pytest.raises(nn.DivergenceError):
            DataParallel(trainer).fit(x, np.ones(8), checkpoint=FOLDER / "run", progress=False)


def save_alone():
    parallel = DataParallel(nn.Trainer(small_model()))

    def save(name, metrics=None):
        if WORLD.rank == 0:
            parallel.save(FOLDER / str(name))

    parallel.fit(X, Y, 2, progress=False, callback=save)
    save("last")
    WORLD.Barrier()
    parallel.step(X, Y)
    parallel.save(FOLDER / "all")
    assert nn.Trainer.load(FOLDER / "all").steps == 5
    check_ranks_agree(parallel.trainer.model)
    save("last")
    save("last")


def unlike_at_the_start():
    for name, settings in (
        ("optimizer", {"optimizer": nn.Adam(0.1)}),
        ("clip_norm", {"clip_norm": 1}),
        ("accumulate", {"accumulate": 2}),
        ("reduction", {"loss": nn.SoftmaxCrossEntropy(reduction="sum")}),
    ):
        with pytest.raises(ValueError, match=f"{name} must be the same on all ranks"):
            DataParallel(nn.Trainer(small_model(), **(settings if WORLD.rank else {})))
    trainer = nn.Trainer(small_model())
    trainer.step(X * WORLD.rank, Y)  # so that the optimizer's state differs
    DataParallel(trainer).step(X, Y)
    check_ranks_agree(trainer.model)


def unlike_later(what):
    parallel = DataParallel(trainer := without_batch_norm(0))
    parallel.step(X, Y)
    changes = {
        "lr": lambda: setattr(trainer.optimizer, "lr", 0.1),
        "clip_norm": lambda: setattr(trainer, "clip_norm", 1),
        "schedule": lambda: setattr(trainer, "schedule", lambda update: 0.5),
        "weights": lambda: trainer.model.params["dense.bias"].fill(1),
        "save": lambda: parallel.save(FOLDER / "run"),
        "exit": sys.exit,
    }
    if WORLD.rank == 1:
        changes[what]()
    if what == "exit":
        DataParallel(trainer)
    parallel.fit(X, Y, progress=False)


def mixed_isas():
    trainer = nn.Trainer(small_model(), accumulate=2, clip_norm=0.5)
    (parallel := DataParallel(trainer)).fit(X, Y, 2, batch_size=10, progress=False)
    for _ in range(4):
        parallel.step(X, Y)
    check_ranks_agree(trainer.model)


def many(count=2100):
    trainer = nn.Trainer(nn.Sequential([nn.Dense(3)], (1,)))
    parallels = [DataParallel(trainer) for _ in range(int(count))]
    for parallel in (parallels[0], parallels[-1]):
        parallel.step([[WORLD.rank]], [0])
    check_ranks_agree(trainer.model)


THREADS = nn.get_num_threads()
for scenario in sys.argv[2:]:
    (FOLDER := Path(sys.argv[1], scenario)).mkdir(exist_ok=True)
    name, *arguments = scenario.split()
    globals()[name](*arguments)
