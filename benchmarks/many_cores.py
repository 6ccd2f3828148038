"""An estimate for more cores than the machine has: a step's tasks are timed on one, and replayed.

It ignores memory bandwidth, and the traffic between the cores' caches.
"""

import collections
import heapq
import itertools
import math
import statistics
import timeit
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import nnacl_py as nn
from nnacl_py import _core

from . import ours
from .cases import OTHER_STEPS, STEPS
from .report import digits, table
from .scaling import Work
from .transformer import ours as transformer
from .transformer.cases import MINILM

CORES = (16, 64)
FORK_AND_JOIN_SECONDS = 0.5e-6  # for each doubling of a job's threads
MOST_STRETCHES = 2_000_000
FINISHED_SHARES = 8  # as in csrc/base/pool.c

Stretch = tuple[str | None, int | None, float]


def job_seconds(shares: Sequence[Iterable[float]]) -> float:
    """Each thread does its share, and then takes from the next ones, as the pool's do."""
    left, threads = [collections.deque(share) for share in shares], len(shares)
    free, end = [(0.0, thread, 0) for thread in range(threads)], 0.0
    while free:
        end, thread, distance = heapq.heappop(free)
        reach = threads if thread == 0 else min(threads, distance + 1 + FINISHED_SHARES)
        for distance in range(distance, reach):  # noqa: B020
            if share := left[(thread + distance) % threads]:
                heapq.heappush(free, (end + share.popleft(), thread, distance))
                break
    return end + FORK_AND_JOIN_SECONDS * math.log2(threads)


def replayed(stretches: Sequence[Stretch]) -> dict[str, float]:
    """The seconds of each operation's jobs, and of all that is serial."""
    seconds: dict[str, float] = collections.defaultdict(float)
    for is_serial, group in itertools.groupby(stretches, lambda s: s[1] is None):
        run = list(group)
        if is_serial:
            seconds["serial"] += sum(s[2] for s in run)
        else:
            shares = [[s[2] for s in own] for _, own in itertools.groupby(run, lambda s: s[1])]
            seconds[run[0][0] or "inputs"] += job_seconds(shares)
    return seconds


def timed(step: Work, cores: int, room: int = MOST_STRETCHES) -> list[Stretch]:
    nn.set_num_threads(cores)
    return _core.timed_tasks(step, room)


def typical(logs: Sequence[Sequence[Stretch]]) -> list[Stretch]:
    """A task that was interrupted once would otherwise hold up all the cores."""
    medians = np.median([[s[2] for s in log] for log in logs], axis=0)
    return [(name, thread, seconds) for (name, thread, _), seconds in zip(logs[0], medians)]


def estimate(step: Work, rounds: int) -> dict[str, Any]:
    threads = nn.get_num_threads()
    step()
    room = {cores: len(timed(step, cores)) for cores in CORES}  # more would flush the caches
    alone, logs = [], collections.defaultdict(list)
    for _ in range(rounds):
        nn.set_num_threads(1)
        alone.append(timeit.timeit(step, number=1))
        for cores in CORES:
            logs[cores].append(timed(step, cores, room[cores]))
    nn.set_num_threads(threads)
    return {"alone": statistics.median(alone)} | {
        str(cores): replayed(typical(logs[cores])) for cores in CORES
    }


def measure(rounds: int) -> dict[str, Any]:
    networks = (STEPS[2], OTHER_STEPS[-1], STEPS[3])
    texts = (MINILM, MINILM._replace(batch=1))
    return {
        str(case): estimate(side.step(case, None)[0], rounds)
        for side, cases in ((ours, networks), (transformer, texts))
        for case in cases
    }


def report(results: dict[str, Any]) -> str:
    def row(name: str, r: dict[str, Any]) -> list[str]:
        most = r[str(CORES[-1])]
        largest = sorted(most, key=most.get, reverse=True)[:3]
        return [
            name,
            digits(r["alone"] * 1e3),
            *(f"{r['alone'] / sum(r[str(cores)].values()):.1f}×" for cores in CORES),
            f"{most['serial'] / sum(most.values()):.0%}",
            ", ".join(f"{part} {most[part] / sum(most.values()):.0%}" for part in largest),
        ]

    header = ("Step", "One core, ms", *(f"{cores} cores" for cores in CORES))
    rows = itertools.starmap(row, results.items())
    return (
        table((*header, f"Serial at {CORES[-1]}", "Largest parts there"), rows)
        + "\n\nThe speed-ups are estimates."
    )
