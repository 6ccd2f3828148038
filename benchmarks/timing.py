"""Times two sides, each in a process of its own, in alternating rounds."""

import importlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

# Keeps PyTorch from returning its arrays to the system and page-faulting on each step.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
SETTLE_SECONDS = 0.02  # for the other side's threads to stop spinning

_work: list[Callable[[], Any]] = []


def median_seconds(work: Callable[[], Any], budget: float) -> float:
    """After a warm-up. Very short calls are timed in groups, so that the clock costs nothing."""
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < budget / 4:
        work()
        calls += 1
    group = range(int(2e-4 * calls / (time.perf_counter() - start)) + 1)
    samples: list[float] = []
    fewest = 3 if time.perf_counter() - start < budget else 1  # a long call averages by itself
    while len(samples) < fewest or time.perf_counter() - start < budget:
        before = time.perf_counter()
        for _ in group:
            work()
        samples.append((time.perf_counter() - before) / len(group))
    return statistics.median(samples)


def medians_in_turns(gauges: Collection[Callable[[], float]], rounds: int) -> list[float]:
    """Each round reads every gauge, as the machine's neighbours can halve its speed for seconds."""
    readings = [[gauge() for gauge in gauges] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*readings)]


def _prepare(side: str, threads: int, kind: str, case: Any, weights: Any) -> dict[str, Any]:
    *package, kind = kind.split(".")
    module = importlib.import_module(".".join(["benchmarks", *package, side]))
    module.set_num_threads(threads)
    _work.clear()
    work, results = getattr(module, kind)(case, weights)
    _work.append(work)
    return results


def _time(budget: float) -> float:
    time.sleep(SETTLE_SECONDS)
    return median_seconds(_work[0], budget)


def fresh_process(environment: dict[str, str] | None = None) -> ProcessPoolExecutor:
    before = dict(os.environ)
    os.environ.update(environment or {})
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(int).result()  # starts it, in this environment
    os.environ.clear()
    os.environ.update(before)
    return process


class Duel:
    def __init__(self, threads: int, rounds: int) -> None:
        self.threads, self.rounds = threads, rounds
        self.ours, self.peer = fresh_process(), fresh_process(KEEP_MEMORY)

    def close(self) -> None:
        self.ours.shutdown()
        self.peer.shutdown()

    def __call__(
        self, kind: str, case: Any, budget: float, **others: Callable[[], float]
    ) -> dict[str, float]:
        """``kind`` names both sides' function, after their package if they have one.

        The other figures are taken in the same rounds.
        """
        expected = self.peer.submit(_prepare, "peer", self.threads, kind, case, None).result()
        weights = expected.pop("weights", None)
        found = self.ours.submit(_prepare, "ours", self.threads, kind, case, weights).result()
        for name, values in expected.items():
            tolerance = (1e-2 if name == "losses" else 1e-4) * np.abs(values).max()
            np.testing.assert_allclose(
                found[name], values, rtol=0, atol=tolerance, err_msg=f"{case}"
            )
        gauges = others | {
            "ours": lambda: self.ours.submit(_time, budget).result(),
            "peer": lambda: self.peer.submit(_time, budget).result(),
        }
        medians = dict(zip(gauges, medians_in_turns(gauges.values(), self.rounds)))
        return medians | {"ratio": medians["peer"] / medians["ours"]}
