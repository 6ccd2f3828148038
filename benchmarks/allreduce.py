"""What averaging adds to a step: mpiexec -n 2 python -m benchmarks.allreduce"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import nnacl_py as nn

from . import cases, ours, report
from .timing import medians_in_turns

WORLD = MPI.COMM_WORLD


def seconds(work: Callable[[], Any]) -> float:
    WORLD.Barrier()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(case: cases.Step) -> list[str]:
    parallel = nn.distributed.DataParallel(nn.Trainer(ours.network(case.network, case.shape)))
    values = np.zeros(sum(a.size for a in parallel.trainer.model.state_dict().values()), np.float32)
    works: list[Callable[[], Any]] = [
        functools.partial(nn.Trainer(ours.network(case.network, case.shape)).step, *case.inputs()),
        functools.partial(parallel.step, *case.inputs()),
        functools.partial(WORLD.Allreduce, MPI.IN_PLACE, values),
    ]
    medians = medians_in_turns([functools.partial(seconds, work) for work in works], 15)
    return [
        str(case),
        f"{values.nbytes / 1e6:.1f}",
        *(report.digits(value * 1e3) for value in medians),
    ]


if __name__ == "__main__":
    rows = [row(case) for case in (*cases.STEPS, cases.OTHER_STEPS[-1])]
    if WORLD.rank == 0:
        header = (
            "Network, input per rank",
            "MB",
            "Step alone, ms",
            "Parallel step, ms",
            "All-reduce, ms",
        )
        print(report.table(header, rows))
