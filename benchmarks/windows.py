"""What attention and its gradients cost with a sliding window, as the rows grow.

Alone: python -m benchmarks.windows
"""

import functools
from collections.abc import Callable

import numpy as np

import nnacl_py as nn

from .report import digits, table
from .timing import median_seconds, medians_in_turns

HEADS, HEAD_SIZE, ROUNDS = 4, 64, 3
LENGTHS, WINDOWS = (1024, 4096), (128, 512, None)


def _both_passes(length: int, window: int | None) -> Callable[[], None]:
    inputs = [nn.Input((length, HEADS, HEAD_SIZE)) for _ in "qkv"]
    model = nn.Model(inputs, nn.functional.attention(*inputs, causal=True, window=window))
    *xs, dy = np.random.default_rng(0).standard_normal((4, 1, length, HEADS, HEAD_SIZE), np.float32)

    def work() -> None:
        model.forward(xs, training=True)
        model.backward(dy, input_grad=True)

    work()
    return work


def measure() -> dict[int, list[float]]:
    """Gives the seconds for each window, by length."""
    results = {}
    for length in LENGTHS:
        works = [_both_passes(length, window) for window in WINDOWS]
        gauges = [functools.partial(median_seconds, work, 0.1) for work in works]
        results[length] = medians_in_turns(gauges, ROUNDS)
    return results


def report(results: dict[int, list[float]]) -> str:
    return table(
        ("Tokens", *(f"Window of {n}, ms" if n else "No window, ms" for n in WINDOWS)),
        ((f"{length:,}", *(digits(1e3 * s) for s in row)) for length, row in results.items()),
    )


if __name__ == "__main__":
    print(report(measure()))
