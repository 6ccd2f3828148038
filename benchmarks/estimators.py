"""Our MLPClassifier beside scikit-learn's on Fashion-MNIST, from Debian's dataset-fashion-mnist."""

import contextlib
import functools
import importlib
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import nnacl_py as nn

from .report import digits, table
from .timing import KEEP_MEMORY, fresh_process

FOLDER = Path("/usr/share/datasets/fashion-mnist")
SIDES = {"ours": "nnacl_py.sklearn", "peer": "sklearn.neural_network"}
# The hidden layers, of which the first is the default, and the epochs.
CASES = [((100,), 10), ((256, 128), 4)]


@functools.cache
def _parts() -> list[tuple[Any, Any]]:
    parts = nn.data.load_idx_dataset(FOLDER)
    return [(x.reshape(len(x), -1).astype("f4") / 255, y) for x, y in parts]


def _fit(side: str, layers: tuple[int, ...], epochs: int, seed: int) -> tuple[float, float]:
    """Returns the seconds of a whole call of fit, and the test accuracy."""
    kind = importlib.import_module(SIDES[side]).MLPClassifier
    train, test = _parts()
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    start = time.perf_counter()
    fitted = kind(layers, max_iter=epochs, random_state=seed).fit(*train)
    return time.perf_counter() - start, fitted.score(*test)


def measure(threads: int, rounds: int, cases: Any = CASES) -> dict[str, Any]:
    if not FOLDER.exists():
        return {}
    limits = dict.fromkeys(("NNACL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    results = {}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(fresh_process(KEEP_MEMORY | limits)) for _ in SIDES]
        for layers, epochs in cases:
            runs = [
                [p.submit(_fit, s, layers, epochs, seed).result() for s, p in zip(SIDES, processes)]
                for seed in range(min(rounds, 3))
            ]
            results[f"{layers}, {epochs} epochs"] = {
                side: {
                    "seconds": statistics.median(seconds for seconds, _ in own),
                    "accuracy": statistics.mean(accuracy for _, accuracy in own),
                }
                for side, own in zip(SIDES, zip(*runs))
            }
    return results


def report(results: dict[str, Any]) -> str:
    if not results:
        return f"Needs {FOLDER}: apt install dataset-fashion-mnist"
    header = ("Hidden layers", "Ours, s", "scikit-learn, s", "Ratio", "Accuracy", "scikit-learn's")
    rows = []
    for name, sides in results.items():
        ours, peer = (sides[side]["seconds"] for side in SIDES)
        accuracies = (f"{sides[side]['accuracy']:.4f}" for side in SIDES)
        rows.append([name, digits(ours), digits(peer), f"{peer / ours:.2f}×", *accuracies])
    return table(header, rows)
