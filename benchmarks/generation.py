"""How fast SmolLM2-135M reads a prompt and writes tokens, beside transformers in float32.

python -m benchmarks.generation [float32] [bfloat16] [int8] [transformers] [--tokens N]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import nnacl_py as nn
from nnacl_py._generation.reading import reader_for

MODEL = "HuggingFaceTB/SmolLM2-135M"
RUNNERS = ("float32", "bfloat16", "int8", "transformers")
SHORT, PROMPT, LONG = 10, 512, 1000  # tokens

Read = Callable[[list[int]], int]  # the likeliest token after a row, keeping what it can


def ours(weights: str) -> Read:
    read = reader_for(nn.from_pretrained(MODEL, "generate", weights=weights), None)
    return lambda row: int(read({0: row})[0].argmax())


def peer() -> Read:
    import torch
    import transformers

    torch.set_num_threads(nn.get_num_threads())
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    kept, cache = list[int](), None

    def read(row: list[int]) -> int:
        nonlocal kept, cache
        if row[: len(kept)] != kept:
            kept, cache = [], None
        with torch.inference_mode():
            ids = torch.tensor([row[len(kept) :]])
            result = model(ids, past_key_values=cache, logits_to_keep=1)
        kept, cache = list(row), result.past_key_values
        return int(result.logits.argmax())

    return read


def seconds_to_extend(read: Read, row: list[int]) -> float:
    start = time.perf_counter()
    row.append(read(row))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runners", nargs="*", default=RUNNERS)
    parser.add_argument("--tokens", type=int, default=100, help="whose median time counts")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    print(f"| | ms a token, after {SHORT} | after {LONG:,} | Prompt of {PROMPT}, tokens/s |")
    print("|---|---|---|---|")
    for name in options.runners:
        read, cells = peer() if name == "transformers" else ours(name), []
        for length in (SHORT, LONG):
            row = rng.integers(49152, size=length).tolist()
            _, *times = (seconds_to_extend(read, row) for _ in range(1 + options.tokens))
            cells.append(f"{1000 * np.median(times):.1f}")
        prompts = rng.integers(49152, size=(2, PROMPT)).tolist()
        cells.append(f"{PROMPT / min(seconds_to_extend(read, row) for row in prompts):.0f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
