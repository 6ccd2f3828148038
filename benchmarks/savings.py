"""What a memory limit, small weights and bfloat16 products cost, against our own plain step."""

import functools
import statistics
import sys
import timeit
from typing import Any

import nnacl_py as nn

from . import ours
from .cases import STEPS
from .report import digits, table
from .scaling import Work, ratio
from .transformer import ours as transformer
from .transformer.cases import DINOV2, DISTILGPT2, MINILM, SMOLLM2, Workload
from .transformer.measuring import peak_megabytes

RESNET20_LIMIT = 48_000_000
SMALL_SETTINGS: list[dict[str, Any]] = [
    {"weights": "bfloat16", "memory_limit": 165_000_000},
    {"weights": "int8", "memory_limit": 165_000_000},
]


def _resnet20(limit: int | None) -> Work:
    case = STEPS[2]
    trainer = nn.Trainer(ours.network(case.network, case.shape), memory_limit=limit)
    return functools.partial(trainer.step, *case.inputs())


@functools.lru_cache(1)
def _plain_step(case: Workload) -> Work:
    (work := transformer.step(case, None)[0])()
    return work


def _slowdown(changed: Workload, rounds: int) -> float:
    works = [transformer.step(changed, None)[0], _plain_step(changed.with_settings())]
    works[0]()
    pairs = [[timeit.timeit(work, number=1) for work in works] for _ in range(rounds)]
    return statistics.median(changed / plain for changed, plain in pairs)


def measure(threads: int, rounds: int) -> list[tuple[str, str, float, float | None]]:
    """Rows of the workload, its settings, its time over the plain step's, and its peak memory."""
    rows: list[tuple[str, str, float, float | None]] = []
    limited = ratio(_resnet20(RESNET20_LIMIT), _resnet20(None))
    rows.append((str(STEPS[2]), f"memory_limit={RESNET20_LIMIT}", limited, None))
    small = [SMOLLM2.with_settings(**settings) for settings in SMALL_SETTINGS]
    rounded = [
        case.with_settings(precision="bfloat16") for case in (SMOLLM2, MINILM, DISTILGPT2, DINOV2)
    ]
    for case in small + rounded:
        memory = peak_megabytes("ours", threads, case) if case in small else None
        settings = ", ".join(f"{name}={value}" for name, value in case.settings)
        rows.append((str(case), settings, _slowdown(case, rounds), memory))
        print(*rows[-1], file=sys.stderr)  # each takes a minute
    _plain_step.cache_clear()
    return rows


def report(rows: list[tuple[str, str, float, float | None]]) -> str:
    return table(
        ("Workload", "Settings", "Time over the plain step's", "Whole process, MB"),
        (
            (name, f"`{settings}`", f"{time:.2f}", digits(memory) if memory else "")
            for name, settings, time, memory in rows
        ),
    )
