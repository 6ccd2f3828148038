"""Times and peak memory beside the peer's, and the table of them."""

import importlib
import statistics
from collections.abc import Callable
from typing import Any

from ..footprint import status_megabytes
from ..report import digits, table
from ..timing import Duel, fresh_process
from .cases import MINILM, WORKLOADS, Workload

STEPS_FOR_MEMORY = 3


def _peak_megabytes(side: str, threads: int, case: Workload) -> float:
    module = importlib.import_module(f"benchmarks.transformer.{side}")
    module.set_num_threads(threads)
    run, _ = module.step(case, None)
    for _ in range(STEPS_FOR_MEMORY):
        run()
    return status_megabytes("VmHWM")


def peak_megabytes(side: str, threads: int, case: Workload) -> float:
    """Of a whole fresh process with the default allocator, loading included."""
    with fresh_process() as process:
        return process.submit(_peak_megabytes, side, threads, case).result()


def _growth_with_length(threads: int) -> float:
    """Of the memory that a step adds to that of the shortest one."""
    cases = [MINILM._replace(length=length) for length in (1, 51, 501)]
    least, short, long = (peak_megabytes("ours", threads, case) for case in cases)
    return (long - least) / (short - least)


def measure(duel: Duel, peak: Callable[[], float]) -> dict[str, Any]:
    steps = {}
    for case in WORKLOADS:
        peaks: list[float] = []
        times = duel("transformer.step", case, 1.0, lambda: peaks.append(peak()))  # noqa: B023
        steps[str(case)] = times | {
            "flops": case.flops,
            "share": case.flops / times["ours"] / 1e9 / statistics.median(peaks),
            "memory": [peak_megabytes(side, duel.threads, case) for side in ("ours", "peer")],
        }
    return {"steps": steps, "growth": _growth_with_length(duel.threads)}


def report(results: dict[str, Any]) -> str:
    header = ("Model, tokens", "GFLOP", "Ours, ms", "PyTorch, ms", "Ratio", "Of FMA peak")
    rows = (
        (
            name,
            *map(digits, (r["flops"] / 1e9, r["ours"] * 1e3, r["peer"] * 1e3)),
            f"{r['ratio']:.2f}×",
            f"{r['share']:.0%}",
            " / ".join(map(digits, r["memory"])),
        )
        for name, r in results["steps"].items()
    )
    return (
        table((*header, "MB, ours / PyTorch's"), rows)
        + f"\n\nAt ten times the length, MiniLM's step adds {results['growth']:.1f}× the memory."
    )
