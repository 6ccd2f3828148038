"""A small GPT's step when it is built here, and when its attention arrives as products.

Run it as ``python -m benchmarks.imported_attention``.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np

import nnacl_py as nn
from nnacl_py._model.model import runner_of

from .timing import median_seconds, medians_in_turns

ROWS, LENGTH, WIDTH, HEADS, BLOCKS, VOCABULARY, ROUNDS = 2, 1024, 128, 4, 2, 256, 3


def gpt() -> nn.Model:
    ids = nn.Input((None,), "int32")
    x = nn.Embedding(VOCABULARY, WIDTH)(ids)
    for _ in range(BLOCKS):
        x = x + nn.MultiHeadAttention(HEADS, causal=True)(nn.LayerNorm()(x))
        x = x + nn.Dense(WIDTH)(nn.Dense(4 * WIDTH, activation="gelu")(nn.LayerNorm()(x)))
    return nn.Model(ids, nn.Dense(VOCABULARY)(nn.LayerNorm()(x)))


def compare(models: dict[str, nn.Model]) -> None:
    x, y = np.random.default_rng(0).integers(VOCABULARY, size=(2, ROWS, LENGTH))
    trainers = {name: nn.Trainer(model) for name, model in models.items()}
    losses = [trainer.step(x, y) for trainer in trainers.values()]
    steps = [functools.partial(trainer.step, x, y) for trainer in trainers.values()]
    times = medians_in_turns([functools.partial(median_seconds, s, 0.6) for s in steps], ROUNDS)
    for (name, model), loss, seconds in zip(models.items(), losses, times):
        megabytes, milliseconds = runner_of(model).arena.memory.nbytes / 1e6, 1e3 * seconds
        print(f"{name:10} {milliseconds:5.0f} ms {megabytes:5.0f} MB   first loss {loss:.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        nn.onnx.export(built := gpt(), path := Path(folder) / "gpt.onnx")
        compare({"built": built, "from ONNX": nn.onnx.load(path)})
