"""How fast SmolLM2-135M reads a prompt and writes tokens, beside transformers and llama.cpp.

Alone: python -m benchmarks.generation [float32] [bfloat16] [int8] [transformers] [llama.cpp] ...
llama.cpp is the one that pip compiles for this CPU, as a part of llama-cpp-python.
"""

import contextlib
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import nnacl_py as nn
from nnacl_py._generation.reading import reader_for

from .report import table
from .timing import KEEP_MEMORY, SETTLE_SECONDS, fresh_process

MODEL, VOCABULARY = "HuggingFaceTB/SmolLM2-135M", 49152
SHORT, LONG, PROMPT = 10, 1000, 512  # tokens
ROUNDS, TOKENS_IN_A_ROUND = 5, 10
EARLY, LATE, FRESH = SLOTS = range(3)

Read = Callable[[int, list[int]], int]  # the likeliest token after a slot's row, with its cache


def _ours(weights: str) -> Read:
    read = reader_for(nn.from_pretrained(MODEL, "generate", weights=weights), None, len(SLOTS))
    return lambda slot, row: int(read({slot: row})[slot].argmax())


def _transformers() -> Read:
    import torch
    import transformers

    torch.set_num_threads(nn.get_num_threads())
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    caches: dict[int, Any] = {}

    def read(slot: int, row: list[int]) -> int:
        if slot == FRESH or slot not in caches:
            caches[slot] = transformers.DynamicCache(config=model.config)
        new = torch.tensor([row[caches[slot].get_seq_length() :]])
        with torch.inference_mode():  # the cache's keyword differs between versions
            return int(model(new, None, None, caches[slot], logits_to_keep=1).logits.argmax())

    return read


def _llama_cpp(flash: bool) -> Read:
    import llama_cpp

    threads = dict.fromkeys(("n_threads", "n_threads_batch"), nn.get_num_threads())
    settings = {"n_ctx": 2 * LONG, "flash_attn": flash, "verbose": False, **threads}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        nn.gguf.export(nn.from_pretrained(MODEL, "generate"), path, "q8_0")
        slots = [llama_cpp.Llama(str(path), **settings) for _ in SLOTS]

    def read(slot: int, row: list[int]) -> int:
        model = slots[slot]
        if slot == FRESH:
            model.reset()
        model.eval(row[model.n_tokens :])
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (VOCABULARY,)).argmax())

    return read


RUNNERS: dict[str, Callable[[], Read]] = {
    **{weights: functools.partial(_ours, weights) for weights in ("float32", "bfloat16", "int8")},
    "transformers": _transformers,
    "llama.cpp": functools.partial(_llama_cpp, flash=False),
    "llama.cpp-flash": functools.partial(_llama_cpp, flash=True),
}
TITLES = {
    "transformers": "transformers, float32",
    "llama.cpp": "llama.cpp, Q8_0",
    "llama.cpp-flash": "llama.cpp, Q8_0, flash attention",
}


class _Runner:
    def __init__(self, name: str, threads: int) -> None:
        nn.set_num_threads(threads)
        self._read, self._rng = RUNNERS[name](), np.random.default_rng(0)
        self._rows = {EARLY: self._text(SHORT), LATE: self._text(LONG)}
        for slot in (LATE, EARLY, EARLY):  # reads the rows, and compiles for one token
            self._seconds(slot)

    def _text(self, length: int) -> list[int]:
        return self._rng.integers(VOCABULARY, size=length).tolist()

    def _seconds(self, slot: int) -> float:
        start = time.perf_counter()
        self._rows[slot].append(self._read(slot, self._rows[slot]))
        return time.perf_counter() - start

    def round(self) -> list[float]:
        time.sleep(SETTLE_SECONDS)
        self._rows[FRESH] = self._text(PROMPT)
        prompt = self._seconds(FRESH)
        tokens = [[self._seconds(EARLY), self._seconds(LATE)] for _ in range(TOKENS_IN_A_ROUND)]
        return [*np.median(tokens, axis=0), prompt]


_runner = functools.cache(_Runner)  # each process keeps its own


def _round(name: str, threads: int) -> list[float]:
    return _runner(name, threads).round()


def measure(names: Sequence[str] = tuple(RUNNERS)) -> dict[str, list[float]]:
    """Gives each runner's median seconds, by slot. They take turns, each in its own process."""
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(fresh_process(KEEP_MEMORY if name in TITLES else None))
            for name in names
        }
        rounds = [
            [processes[name].submit(_round, name, nn.get_num_threads()).result() for name in names]
            for _ in range(ROUNDS)
        ]
    return dict(zip(names, np.median(rounds, axis=0).tolist()))


def report(results: dict[str, list[float]]) -> str:
    return table(
        (
            "Weights",
            f"ms a token, after {SHORT}",
            f"After {LONG:,}",
            f"Prompt of {PROMPT}, tokens/s",
        ),
        (
            (
                TITLES.get(name, name),
                f"{1e3 * early:.1f}",
                f"{1e3 * late:.1f}",
                f"{PROMPT / all:.0f}",
            )
            for name, (early, late, all) in results.items()
        ),
    )


if __name__ == "__main__":
    print(report(measure(sys.argv[1:] or list(RUNNERS))))
