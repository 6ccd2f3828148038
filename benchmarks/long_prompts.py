"""A language model's step with and without the pass that leaves out rows that do not count.

Run it as ``python -m benchmarks.long_prompts [MODEL ...]``.
"""

import functools
import statistics
import sys
import timeit
from unittest import mock

import numpy as np

import nnacl_py as nn
from nnacl_py._compiler import passes

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
LENGTH, SECONDS = 256, 6
ANSWERS = {"a long prompt": 24, "every row counts": LENGTH}  # the tokens that count


def compare(name: str) -> None:
    model = nn.lora.add(nn.from_pretrained(name, "generate"))
    ids = np.random.default_rng(0).integers(model.output_shape[-1], size=(1, LENGTH))
    x = {"input_ids": ids, "attention_mask": np.ones(ids.shape, bool)}
    loss = nn.SoftmaxCrossEntropy(ignore_index=-100)
    narrow, whole = (nn.Trainer(model, loss, nn.Adam(1e-5)) for _ in range(2))
    narrow.step(x, ids)
    with mock.patch.object(passes, "labels_served", lambda graph: {}):
        whole.step(x, ids)
    for case, answer in ANSWERS.items():
        y, pairs = np.where(np.arange(LENGTH) < LENGTH - answer, -100, ids), list[list[float]]()
        steps = [functools.partial(trainer.step, x, y) for trainer in (whole, narrow)]
        while sum(map(sum, pairs)) < SECONDS:
            pairs.append([timeit.timeit(step, number=1) for step in steps])
        before, after = (1e3 * statistics.median(times) for times in zip(*pairs))
        gain = statistics.median(a / b for a, b in pairs)
        print(f"{name}, {case}: {before:.0f} ms, and {after:.0f} ms with the pass; {gain:.3f}×")


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        compare(name)
