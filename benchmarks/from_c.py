"""Steps from C beside Python's and ONNX Runtime Training's; the library's memory and size."""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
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
# Its last release needs NumPy 1, and so an environment of its own.
PEER = ROOT / "build/onnxruntime-training"
PEER_PACKAGES = ("onnxruntime-training-cpu==1.19.2", "onnx==1.16.*", "numpy<2", "setuptools")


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


def _install_peer() -> None:
    """It imports PyTorch, which it finds in this environment, after its own packages."""
    if any(PEER.glob("lib/*/site-packages/outer.pth")):
        return
    subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
    subprocess.run([PEER / "bin/pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    (packages,) = PEER.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))


def _prepare_peer(case: cases.Step, folder: Path) -> None:
    import torch  # which the tests that write batches do without

    from .torch_networks import network

    x, y = case.inputs()
    np.save(folder / "x.npy", x := np.ascontiguousarray(x.transpose(0, 3, 1, 2)))
    np.save(folder / "y.npy", y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network(case.network, case.shape, cases.CLASSES),
            (torch.from_numpy(x),),
            folder / "net.onnx",
            opset_version=17,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
        )
    (folder / "checkpoint").unlink(missing_ok=True)


def _peer_times(folder: Path, threads: int, count: int) -> list[float]:
    script = ROOT / "benchmarks/onnxruntime_training.py"
    command = [f"{PEER}/bin/python", "-I", str(script), str(folder), str(threads), str(count)]
    return list(json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)))


def _steps(
    model: nn.Model, batch: Sequence[Any], folder: Path, threads: int, rounds: int, has_peer: bool
) -> dict[str, float]:
    trainer = nn.Trainer(model)
    trainer.export(folder / "net.nnacl", *batch)
    count = 3 + int(1e3 * SECONDS / min(_timed(trainer, batch) for _ in range(3)))
    write_batches(folder / "batches", [batch] * count)
    command = [folder / "replay", folder / "net.nnacl", folder / "batches"]
    environment = os.environ | {"NNACL_NUM_THREADS": str(threads)}
    runs, python_times, peer_times = [], [], []
    for _ in range(rounds):
        runs.append(json.loads(subprocess.check_output(command, env=environment)))
        python_times += [_timed(trainer, batch) for _ in range(count)][1:]
        if has_peer:
            peer_times += _peer_times(folder, threads, max(count // 2, 3))[1:]
    return {
        "C": statistics.median(step["ms"] for run in runs for step in run["steps"][1:]),
        "Python": statistics.median(python_times),
        "open": statistics.median(run["open ms"] for run in runs),
        "peak": max(run["peak bytes"] for run in runs),
    } | ({"peer": statistics.median(peer_times)} if has_peer else {})


def measure(threads: int, rounds: int) -> dict[str, Any]:
    _install_peer()
    with tempfile.TemporaryDirectory() as name:
        folder, library = Path(name), Path(name, "lib")
        subprocess.run(["make", "-s", "install", f"PREFIX={folder}"], cwd=ROOT, check=True)
        subprocess.run(["strip", library / "libnnacl.so", "-o", folder / "stripped"], check=True)
        sources = [ROOT / "benchmarks/replay.c", library / "libnnacl.a"]
        flags = [f"-I{folder}/include", "-O2", "-lm", "-pthread", "-o", f"{folder}/replay"]
        subprocess.run([os.environ.get("CC", "cc"), *sources, *flags], check=True)
        steps = {}
        for case in STEPS:
            _prepare_peer(case, folder)
            model = ours.network(case.network, case.shape)
            steps[str(case)] = _steps(model, case.inputs(), folder, threads, rounds, has_peer=True)
        # So small a step shows Python's own time.
        model = nn.Sequential([nn.Dense(32, activation="relu"), nn.Dense(2)], (16,))
        batch = np.ones((8, 16), np.float32), np.arange(8) % 2
        tiny = _steps(model, batch, folder, threads, rounds, has_peer=False)
        return {"steps": steps, "tiny": tiny, "library bytes": (folder / "stripped").stat().st_size}


def report(results: dict[str, Any]) -> str:
    header = ["Network, input", "From C, ms", "From Python, ms", "ONNX Runtime Training, ms"]
    header += ["Its ratio to C", "Opening, ms", "Whole C process, MB"]
    rows = []
    for name, found in results["steps"].items():
        times = [found[side] for side in ("C", "Python", "peer")]
        others = found["peer"] / found["C"], found["open"], found["peak"] / 1e6
        rows.append([name, *map(digits, (*times, *others))])
    megabytes = results["library bytes"] / 1e6
    from_c, from_python = (digits(1e3 * results["tiny"][side]) for side in ("C", "Python"))
    return (
        f"{table(header, rows)}\n\nA step of a 16-32-2 MLP on 8 rows takes {from_c} µs from C, and "
        f"{from_python} µs from Python. The stripped library has {megabytes:.2f} MB."
    )
