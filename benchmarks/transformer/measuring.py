"""Times and peak memory beside the peer's, and the table of them."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ..footprint import status_megabytes
from ..report import digits, table
from ..timing import Duel, fresh_process, median_seconds
from . import ours
from .cases import MINILM, WORKLOADS, Workload

STEPS_FOR_MEMORY = 3
ROUND_SECONDS = 1.0
NARROW = ("auto", "int8")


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


def _timed(duel: Duel, peak: Callable[[], float], case: Workload) -> dict[str, Any]:
    """Each round also times the FMA peak, and our step in the narrower precisions."""

    @functools.cache  # not before the peer has made its model, which may write the checkpoint
    def step(precision: str) -> Callable[[], Any]:
        (work := ours.step(case.with_settings(precision=precision), None)[0])()
        return work

    def seconds(precision: str) -> float:
        return median_seconds(step(precision), ROUND_SECONDS)

    narrow = {name: functools.partial(seconds, name) for name in NARROW}
    times = duel("transformer.step", case, ROUND_SECONDS, peak=peak, **narrow)
    return times | {"share": case.flops / times["ours"] / 1e9 / times["peak"]}


def _autocast_pays() -> bool:
    return bool(importlib.import_module("benchmarks.transformer.peer").autocast_pays())


def _over_autocast(duel: Duel, case: Workload) -> float:
    """Our step with "auto" over the peer's under autocast."""
    return duel("transformer.step", case.with_settings(precision="auto"), ROUND_SECONDS)["ratio"]


def measure(duel: Duel, peak: Callable[[], float]) -> dict[str, Any]:
    autocast_pays = duel.peer.submit(_autocast_pays).result()
    steps = {
        str(case): _timed(duel, peak, case)
        | {"autocast": _over_autocast(duel, case) if autocast_pays else None}
        | {"memory": [peak_megabytes(side, duel.threads, case) for side in ("ours", "peer")]}
        for case in WORKLOADS
    }
    return {"steps": steps, "growth": _growth_with_length(duel.threads)}


def report(results: dict[str, Any]) -> str:
    def speeds(r: dict[str, float], name: str) -> str:
        return f"{r['peer'] / r[name]:.2f}× ({r['ours'] / r[name]:.2f}×)"

    header = ("Model, tokens", "PyTorch, ms", "Ours, ms", "Ratio", "Of FMA peak")
    rows = (
        (
            name,
            digits(r["peer"] * 1e3),
            digits(r["ours"] * 1e3),
            f"{r['ratio']:.2f}×",
            f"{r['share']:.0%}",
            *(speeds(r, name) for name in NARROW),
            f"{r['autocast']:.2f}×" if r["autocast"] else "no gain for PyTorch",
            " / ".join(map(digits, r["memory"])),
        )
        for name, r in results["steps"].items()
    )
    narrow = (f"`{name}` (over our float32)" for name in NARROW)
    return (
        table((*header, *narrow, "`auto` over autocast", "MB, ours / PyTorch's"), rows)
        + f"\n\nAt ten times the length, MiniLM's step adds {results['growth']:.1f}× the memory."
    )
