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
    assert scenario("fit", ranks, tmp_path).stderr.count("epoch 1/9: loss") == 1


def test_dicts_free_axes_noise_and_a_graph_loss_match_one_process(tmp_path):
    assert scenario("graphs", 3, tmp_path).returncode == 0


def test_text_that_is_padded_batch_by_batch_gets_one_process_s_dropout(tmp_path):
    assert scenario("padded_text", 2, tmp_path).returncode == 0


@pytest.mark.parametrize("storage", ["bfloat16", "int8"])
def test_adapters_on_compact_weights_match_one_process_and_widen_none(storage, tmp_path):
    assert scenario(f"compact_weights {storage}", 2, tmp_path).returncode == 0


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


@pytest.mark.parametrize("first", ["", "from mpi4py import MPI"])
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


def test_all_ranks_skip_a_step_together(tmp_path):
    assert scenario("skip", 3, tmp_path).returncode == 0


def test_all_ranks_raise_rather_than_save_a_diverged_run(tmp_path):
    scenario("outlier", 2, tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("ranks", [2, 3])
def test_rank_0_may_save_alone(ranks, tmp_path):
    scenario("save_alone", ranks, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["1", "2", "all", "last"]


def test_settings_that_differ_at_the_start_are_an_error(tmp_path):
    assert scenario("unlike_at_the_start", 2, tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("lr", "optimizer must be the same on all ranks, not SGD(lr=0.005"),
        ("clip_norm", "clip_norm must be the same on all ranks, not None on rank 0 and 1.0 on"),
        ("schedule", "schedule's factor must be the same"),
        ("weights", "weights' checksum must be the same"),
        ("save", "save() must be called on rank 0"),
        ("exit", "rank 1 has ended"),
    ],
)
def test_ranks_that_part_ways_later_end_the_job(what, message, tmp_path):
    result = scenario(f"unlike_later {what}", 2, tmp_path, check=False)
    assert result.returncode != 0 and message in result.stderr


def test_ranks_on_different_instruction_sets_keep_equal_weights(tmp_path):
    arguments = ["-m", "tests.mpi_scenarios", "mixed_isas", tmp_path]
    portable = [":", "-n", 1, "env", "NNACL_ISA=portable", sys.executable, *arguments]
    assert mpi(1, *arguments, *portable).returncode == 0


def test_communicators_do_not_run_out(tmp_path):
    assert scenario("many", 1, tmp_path).returncode == 0
    assert scenario("many 70", 2, tmp_path).returncode == 0


def test_the_example():
    assert float(mpi(2, "examples/data_parallel.py").stdout.split()[-1]) > 0.95
