"""With a real mpiexec, on this machine."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from .support import import_peer, python, slow

MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)


def mpi(ranks, *arguments, check=True):
    import_peer("mpi4py")
    launcher = [MPIEXEC, "-n", str(ranks)]
    return python(
        None, *arguments, launcher=launcher, check=check, environment={"NNACL_NUM_THREADS": ""}
    )


def scenario(name, ranks, folder, check=True):
    return mpi(ranks, "-m", "tests.mpi_scenarios", folder, name, check=check)


# Starting a job costs more than most scenarios, so those that end well share one.
SHARED = ["steps", "fit", "batch_norm_and_resume", "save_alone"]
SCENARIOS = {
    1: ["steps", "many"],
    2: [
        *SHARED,
        *("padded_text", "compact_weights bfloat16", "compact_weights int8"),
        *("outlier", "unlike_at_the_start", "many 70"),
    ],
    3: [*SHARED, "graphs", "skip"],
}


@pytest.mark.parametrize("ranks", SCENARIOS)
def test_ranks_train_as_one_process_does_and_only_rank_0_prints_and_saves(ranks, tmp_path):
    result = mpi(ranks, "-m", "tests.mpi_scenarios", tmp_path, *SCENARIOS[ranks])
    files = {folder.name: sorted(os.listdir(folder)) for folder in tmp_path.iterdir()}
    assert sorted(files) == sorted(SCENARIOS[ranks])
    if ranks > 1:
        assert result.stderr.count("epoch 1/9: loss") == 1
        assert files["batch_norm_and_resume"] == ["parts", "rank0"]
        assert files["save_alone"] == ["1", "2", "all", "last"]
    if "outlier" in files:
        assert files["outlier"] == []  # a run that has diverged is not saved


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "between steps"),
        ("exit", "rank 1 has ended"),
        slow("label", "must be a label"),
        slow("model", "model must be the same"),
    ],
)
def test_an_error_on_one_rank_ends_the_job(how, message, tmp_path):
    result = scenario(f"fail {how}", 2, tmp_path, check=False)
    assert result.returncode != 0 and message in result.stderr


@pytest.mark.parametrize("first", ["", slow("from mpi4py import MPI")])
def test_an_error_before_data_parallel_ends_the_job(first):
    script = f"""
import os, nnacl_py as nn
from nnacl_py.distributed import DataParallel
{first}
if "1" in (os.environ.get("PMI_RANK"), os.environ.get("PMIX_RANK")):
    open("no/such/data")
DataParallel(nn.Trainer(nn.models.mlp((4,), 3)))
"""
    result = mpi(2, "-c", script, check=False)
    assert result.returncode != 0 and "no/such/data" in result.stderr


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("lr", "optimizer must be the same on all ranks, not SGD(lr=0.005"),
        slow("clip_norm", "clip_norm must be the same on all ranks, not None on rank 0 and 1.0 on"),
        slow("schedule", "schedule's factor must be the same"),
        slow("weights", "weights' checksum must be the same"),
        slow("save", "save() must be called on rank 0"),
        slow("exit", "rank 1 has ended"),
    ],
)
def test_ranks_that_part_ways_later_end_the_job(what, message, tmp_path):
    result = scenario(f"unlike_later {what}", 2, tmp_path, check=False)
    assert result.returncode != 0 and message in result.stderr


def test_ranks_on_different_instruction_sets_keep_equal_weights(tmp_path):
    arguments = ["-m", "tests.mpi_scenarios", tmp_path, "mixed_isas"]
    portable = [":", "-n", 1, "env", "NNACL_ISA=portable", sys.executable, *arguments]
    assert mpi(1, *arguments, *portable).returncode == 0


@pytest.mark.slow
def test_the_example():
    assert float(mpi(2, "examples/data_parallel.py").stdout.split()[-1]) > 0.95
