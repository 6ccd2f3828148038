"""How fast SmolLM2-135M reads a prompt and writes tokens, beside transformers in float32.

Alone: python -m benchmarks.generation [float32] [bfloat16] [int8] [transformers]
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import nnacl_py as nn
from nnacl_py._generation.reading import reader_for

MODEL, VOCABULARY = "HuggingFaceTB/SmolLM2-135M", 49152
RUNNERS = ("float32", "bfloat16", "int8", "transformers")
SHORT, LONG, PROMPT, TIMED = 10, 1000, 512, 50  # tokens

Read = Callable[[int, list[int]], int]  # the likeliest token after a slot's row, with its cache


def _ours(weights: str) -> Read:
    read = reader_for(nn.from_pretrained(MODEL, "generate", weights=weights), None, slots=2)
    return lambda slot, row: int(read({slot: row})[slot].argmax())


def _peer() -> Read:
    import torch
    import transformers

    torch.set_num_threads(nn.get_num_threads())
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    slots: dict[int, tuple[list[int], Any]] = {}

    def read(slot: int, row: list[int]) -> int:
        kept, cache = slots.get(slot, ([], None))
        if row[: len(kept)] != kept:
            kept, cache = [], None
        with torch.inference_mode():
            result = model(
                torch.tensor([row[len(kept) :]]), past_key_values=cache, logits_to_keep=1
            )
        slots[slot] = list(row), result.past_key_values
        return int(result.logits.argmax())

    return read


def _figures(read: Read) -> dict[str, float]:
    def seconds(slot: int, row: list[int]) -> float:
        start = time.perf_counter()
        row.append(read(slot, row))
        return time.perf_counter() - start

    rng = np.random.default_rng(0)
    rows = [rng.integers(VOCABULARY, size=length).tolist() for length in (LONG, SHORT)]
    # The two rows take turns, so that both meet the same machine. The first round reads them.
    _, *rounds = ([seconds(*each) for each in enumerate(rows)] for _ in range(1 + TIMED))
    late, early = np.median(rounds, axis=0)
    prompts = rng.integers(VOCABULARY, size=(3, PROMPT)).tolist()
    return {"early": early, "late": late, "prompt": np.median([seconds(0, p) for p in prompts])}


def measure(runners: Sequence[str] = RUNNERS) -> dict[str, dict[str, float]]:
    return {name: _figures(_peer() if name == "transformers" else _ours(name)) for name in runners}


def report(results: dict[str, dict[str, float]]) -> str:
    lines = [
        f"| Weights | ms a token, after {SHORT} | After {LONG:,} | Prompt of {PROMPT}, tokens/s |",
        "| --- | --- | --- | --- |",
    ]
    lines += [
        f"| {name} | {1e3 * s['early']:.1f} | {1e3 * s['late']:.1f} | {PROMPT / s['prompt']:.0f} |"
        for name, s in results.items()
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(report(measure(sys.argv[1:] or RUNNERS)))
