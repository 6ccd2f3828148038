"""With a real mpiexec, on this machine."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from .support import python

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def mpi(ranks, *arguments, check=True):
    launcher = [MPIEXEC, "-n", str(ranks)]
    return python(
        None, *arguments, launcher=launcher, check=check, environment={"NNACL_NUM_THREADS": ""}
    )


def scenario(name, ranks, folder, check=True):
    return mpi(ranks, "-m", "tests.mpi_scenarios", name, folder, check=check)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_steps_on_uneven_and_empty_shards_match_one_process(ranks, tmp_path):
    assert scenario("steps", ranks, tmp_path).returncode == 0


@pytest.mark.parametrize("ranks", [2, 3])
def test_fit_matches_one_process_and_only_rank_0_prints(ranks, tmp_path):
    assert scenario("fit", ranks, tmp_path).stderr.count("epoch 1/9:   0%") == 1


@pytest.mark.parametrize("ranks", [2, 3])
def test_statistics_agree_and_only_rank_0_saves(ranks, tmp_path):
    scenario("batch_norm_and_resume", ranks, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["parts", "rank0"]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "between steps"),
        ("exit", "rank 1 has ended"),
        ("label", "must be a label"),
        ("model", "model must be the same"),
    ],
)
def test_an_error_on_one_rank_ends_the_job(how, message, tmp_path):
    result = scenario(f"fail {how}", 2, tmp_path, check=False)
    assert result.returncode != 0 and message in result.stderr


def test_the_example():
    assert float(mpi(2, "examples/data_parallel.py").stdout.split()[-1]) > 0.95
