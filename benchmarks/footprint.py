"""Peak memory and import time, each in a fresh process with the default allocator."""

import compileall
import importlib
import re
import statistics
import subprocess
import sys
from pathlib import Path

from .cases import STEPS
from .timing import fresh_process

EARLY_STEPS = 20


def status_megabytes(field: str) -> float:
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )


def _memory_added(side: str, threads: int, steps: int) -> list[float]:
    module = importlib.import_module(f"benchmarks.{side}")
    module.set_num_threads(threads)
    # A tiny step first loads whatever the library loads lazily, which is not training's memory.
    module.step(STEPS[2]._replace(batch=2, shape=(4, 4, 3)), None)
    before = status_megabytes("VmRSS")
    run, _ = module.step(STEPS[2], None)
    peaks = []
    for _ in range(steps):
        run()
        peaks.append(status_megabytes("VmHWM") - before)
    return [peaks[EARLY_STEPS - 1], peaks[-1]]


def memory_added(side: str, threads: int, steps: int) -> list[float]:
    """The megabytes that training resnet20 has added at its peak: early, and after all steps."""
    with fresh_process() as process:
        return process.submit(_memory_added, side, threads, steps).result()


def import_seconds(statement: str) -> float:
    """On top of NumPy's import, from bytecode, which pip writes but a checkout may lack."""
    compileall.compile_dir(Path(__file__).parent.parent / "nnacl_py", quiet=1)
    script = f"import numpy, timeit; print(timeit.timeit({statement!r}, number=1))"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5)
    )
