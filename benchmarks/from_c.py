"""Steps from C beside Python's, and what the C library takes in memory, time to open and size."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import nnacl_py as nn

from . import cases, ours
from .report import digits, table

ROOT = Path(__file__).parent.parent
STEPS = [*cases.STEPS, cases.Step("resnet20", 16, (32, 32, 3))]
SECONDS = 0.25  # of each side's steps, in each round


def write_batches(path: Path, batches: Iterable[Sequence[Any]]) -> None:
    """Writes each batch's inputs and targets, as replay.c reads them."""
    with path.open("wb") as file:
        for array in (array for batch in batches for array in batch):
            file.write(np.array([array.ndim, *array.shape], np.uint64).tobytes())
            file.write(array.astype("f4" if array.dtype.kind == "f" else "i4").tobytes())


def _timed(trainer: nn.Trainer, batch: Sequence[Any]) -> float:
    start = time.perf_counter()
    trainer.step(*batch)
    return 1e3 * (time.perf_counter() - start)


def _steps(case: cases.Step, folder: Path, threads: int, rounds: int) -> dict[str, float]:
    trainer, batch = nn.Trainer(ours.network(case.network, case.shape)), case.inputs()
    trainer.export(folder / "net.nnacl", *batch)
    count = 3 + int(1e3 * SECONDS / min(_timed(trainer, batch) for _ in range(3)))
    write_batches(folder / "batches", [batch] * count)
    command = [folder / "replay", folder / "net.nnacl", folder / "batches"]
    environment = os.environ | {"NNACL_NUM_THREADS": str(threads)}
    runs, python_times = [], []
    for _ in range(rounds):
        runs.append(json.loads(subprocess.check_output(command, env=environment)))
        python_times += [_timed(trainer, batch) for _ in range(count)][1:]
    return {
        "C": statistics.median(step["ms"] for run in runs for step in run["steps"][1:]),
        "Python": statistics.median(python_times),
        "open": statistics.median(run["open ms"] for run in runs),
        "peak": max(run["peak bytes"] for run in runs),
    }


def measure(threads: int, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder, library = Path(name), Path(name, "lib")
        subprocess.run(["make", "-s", "install", f"PREFIX={folder}"], cwd=ROOT, check=True)
        subprocess.run(["strip", library / "libnnacl.so", "-o", folder / "stripped"], check=True)
        sources = [ROOT / "benchmarks/replay.c", library / "libnnacl.a"]
        flags = [f"-I{folder}/include", "-O2", "-lm", "-pthread", "-o", f"{folder}/replay"]
        subprocess.run([os.environ.get("CC", "cc"), *sources, *flags], check=True)
        steps = {str(case): _steps(case, folder, threads, rounds) for case in STEPS}
        return {"steps": steps, "library bytes": (folder / "stripped").stat().st_size}


def report(results: dict[str, Any]) -> str:
    header = ("Network, input", "From C, ms", "From Python, ms", "Opening, ms", "Whole process, MB")
    rows = [
        [name, *map(digits, (found["C"], found["Python"], found["open"], found["peak"] / 1e6))]
        for name, found in results["steps"].items()
    ]
    megabytes = results["library bytes"] / 1e6
    return f"{table(header, rows)}\n\nThe stripped library has {megabytes:.2f} MB."
