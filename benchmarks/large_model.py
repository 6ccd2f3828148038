"""The whole process's memory while ``nnacl train`` tunes a checkpoint of Qwen3-0.6B's shape.

Its weights are random, and its tokenizer is made up, with as many tokens as Qwen's.
Alone: python -m benchmarks.large_model
"""

import contextlib
import functools
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import nnacl_py as nn
from nnacl_py._cli.command import main
from nnacl_py._files.tensors import Deferred, encode
from nnacl_py._graph.compact_parameter import bfloat16_bits

from .footprint import status_megabytes
from .timing import fresh_process

LAYERS, WIDTH, INNER, HEADS, KEY_HEADS, HEAD_SIZE = 28, 1024, 3072, 16, 8, 128
EMBEDDINGS, TOKENS, LENGTH = 151936, 151643, 512
CONFIG = {
    **{"model_type": "qwen3", "dtype": "bfloat16", "tie_word_embeddings": True},
    **{"vocab_size": EMBEDDINGS, "hidden_size": WIDTH, "intermediate_size": INNER},
    **{"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "head_dim": HEAD_SIZE},
    **{"num_key_value_heads": KEY_HEADS, "max_position_embeddings": 40960, "rope_theta": 1e6},
}
BLOCK = {
    **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (WIDTH,)),
    **dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (HEAD_SIZE,)),
    **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (KEY_HEADS * HEAD_SIZE, WIDTH)),
    **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, WIDTH)),
    "self_attn.q_proj": (HEADS * HEAD_SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * HEAD_SIZE),
    "mlp.down_proj": (WIDTH, INNER),
}
FLAGS = (
    f"--lora 8 --frozen-weights int8 --memory-limit 210MB --batch-size 1 --max-length {LENGTH} "
    "--epochs 1 --test-fraction 0"
)


def _write_weights(path: Path) -> None:
    shapes = {"embed_tokens": (EMBEDDINGS, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in BLOCK.items()}
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003)  # a prime, so that no rows repeat
    by_axes = {1: bfloat16_bits(values + 1), 2: bfloat16_bits(values)}
    tensors = {
        f"model.{name}.weight": Deferred(
            shape, functools.partial(np.resize, by_axes[len(shape)], shape), np.dtype(np.uint16)
        )
        for name, shape in shapes.items()
    }
    with open(path, "wb") as file:
        file.writelines(encode(tensors, {}))


def _write_tokenizer(path: Path) -> None:
    """Each token after the bytes is a random earlier one, and one more byte."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    letters, choice = sorted(pre_tokenizers.ByteLevel.alphabet()), random.Random(0).choice
    tokens = list(letters)
    for _ in range(2 * TOKENS):  # some repeat
        tokens.append(choice(tokens) + choice(letters))
    tokens = list(dict.fromkeys(tokens))[:TOKENS]
    merges = [(token[:-1], token[-1]) for token in tokens if token[1:]]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.save(str(path))


def write_inputs(folder: Path) -> None:
    (folder / "base").mkdir()
    (folder / "base/config.json").write_text(json.dumps(CONFIG))
    _write_weights(folder / "base/model.safetensors")
    _write_tokenizer(folder / "base/tokenizer.json")
    rows = [json.dumps({"text": f"{digit} " * LENGTH}) for digit in "12"]
    (folder / "texts.jsonl").write_text("\n".join(rows))


def _peak_megabytes(folder: str, threads: int) -> float:
    nn.set_num_threads(threads)
    os.chdir(folder)
    with contextlib.redirect_stdout(sys.stderr):
        assert not main(f"train --model base --data texts.jsonl {FLAGS}".split())
    return status_megabytes("VmHWM")


def measure() -> float:
    """Gives the peak of a fresh process, over loading, two steps and saving."""
    with tempfile.TemporaryDirectory() as folder, fresh_process() as process:
        write_inputs(Path(folder))
        return process.submit(_peak_megabytes, folder, nn.get_num_threads()).result()


def report(megabytes: float) -> str:
    return f"On Qwen3-0.6B's shape, `train {FLAGS}` takes {megabytes:,.0f} MB."


if __name__ == "__main__":
    print(report(measure()))
