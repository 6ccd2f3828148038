"""A dense layer's three passes, as a share of the FMA peak that is measured between them."""

import statistics
from collections.abc import Callable

import numpy as np

import nnacl_py as nn

from .cases import PASSES
from .timing import median_seconds

# Rows, inputs and outputs.
SHAPES = [(2048, 384, 1536), (512, 768, 50257), (1024, 576, 8), (32, 784, 256), (1, 768, 3072)]


def _pass(name: str, rows: int, inputs: int, outputs: int) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    x, dx = (rng.random((rows, inputs), np.float32) for _ in range(2))
    y, dy = (rng.random((rows, outputs), np.float32) for _ in range(2))
    layer = nn.Dense(outputs, use_bias=False)
    layer.configure(x, y)
    layer.trainable = name != "dx"
    layer.configureBackward(x, dx if name == "dx" else None, dy)
    layer.forward(True)
    return (lambda: layer.forward(True)) if name == "forward" else layer.backward


def measure(peak: Callable[[], float], rounds: int) -> dict[str, list[dict[str, float]]]:
    def rates(name: str, shape: tuple[int, int, int]) -> dict[str, float]:
        work, flops = _pass(name, *shape), 2 * int(np.prod(shape))
        pairs = [(flops / median_seconds(work, 0.1) / 1e9, peak()) for _ in range(rounds)]
        return {
            "gflops": statistics.median(rate for rate, _ in pairs),
            "share": statistics.median(rate / most for rate, most in pairs),
        }

    return {"×".join(map(str, shape)): [rates(name, shape) for name in PASSES] for shape in SHAPES}
