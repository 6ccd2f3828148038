"""Run under mpiexec by test_recipe.py, with a folder as its argument."""

import sys
from pathlib import Path

from mpi4py import MPI

import nnacl_py as nn
from nnacl_py.distributed import DataParallel

from .support import assert_close, assert_same_arrays, small_data


def trainer(seed):
    model = nn.Sequential([nn.Conv2D(4, 3), nn.Flatten(), nn.Dense(3)], (6, 6, 2), seed=seed)
    return nn.Trainer(model, optimizer=nn.SGD(0.03, groups={"conv2d.*": {"lr_factor": 0.5}}))


(x, y), (x_test, y_test) = small_data(24), small_data(24, seed=1)
y_test[::3] = 0
data, path = (nn.data.Augmented(x), y), Path(sys.argv[1]) / "run"
settings = {"batch_size": 8, "validation": (x_test, y_test), "patience": 2, "keep_best": True}

alone, whole, parts = trainer(0), *(DataParallel(trainer(MPI.COMM_WORLD.rank)) for _ in range(2))
expected = alone.fit(*data, 99, **settings)
assert_close(whole.fit(*data, 99, **settings)["val_loss"], expected["val_loss"])
assert whole.trainer.best_epoch == alone.best_epoch == alone.epoch - 2
for key, array in alone.model.params.items():
    assert_close(whole.trainer.model.params[key], array, name=key)

parts.fit(*data, alone.epoch - 1, **settings)
parts.save(path)
resumed = DataParallel(nn.Trainer.load(path))
resumed.fit(*data, 99, **settings)
assert resumed.trainer.history == whole.trainer.history
for state in MPI.COMM_WORLD.allgather(resumed.trainer.model.state_dict()):
    assert_same_arrays(state, whole.trainer.model.state_dict())


def tagger():
    model = nn.Sequential([nn.Dense(3)], (6, 6, 2))
    return nn.Trainer(model, nn.SoftmaxCrossEntropy(ignore_index=-100), nn.SGD(0.1))


labels = (x[:8, ..., 0] > 1).astype(int)
labels[:4, 1:] = labels[6] = -100  # the first rank has few tokens that count
alone, parallel = tagger(), DataParallel(tagger())
for rows in (
    slice(4 * parallel.rank, 4 * parallel.rank + 4),
    slice(*[(0, 7), (7, 8)][parallel.rank]),
):
    assert_close(parallel.step(x[rows], labels[rows]), alone.step(x[:8], labels))
assert_close(parallel.fit(x[:8], labels, 1, 4)["loss"], alone.fit(x[:8], labels, 1, 4)["loss"])
for key, array in alone.model.params.items():
    assert_close(parallel.trainer.model.params[key], array, name=key)
