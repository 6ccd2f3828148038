"""A small GPT learns a text from scratch, one character at a time, and then goes on with it.

python examples/character_gpt.py [FILE] [--steps N]. Without a file it reads Python's own help.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F

CONTEXT, BATCH, HEADS = 64, 16, 4


class Block(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = [nn.RMSNorm(), nn.RMSNorm()]
        self.attention = nn.MultiHeadAttention(HEADS, causal=True, rope_theta=10_000)
        self.gate, self.up, self.down = nn.Dense(3 * width), nn.Dense(3 * width), nn.Dense(width)

    def call(self, x: nn.Tensor) -> nn.Tensor:
        x = x + self.attention(self.norms[0](x))
        normed = self.norms[1](x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def windows(ids: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of characters, and the character after each."""
    places = starts[:, None] + np.arange(CONTEXT)
    return ids[places], ids[places + 1]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--precision", default="float32")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

text = options.file.read_text("utf-8-sig") if options.file else "".join(topics.values())
if len(text) < 20 * CONTEXT:
    parser.error(f"the text needs {20 * CONTEXT} characters or more")
characters, ids = np.unique(list(text), return_inverse=True)
train, test = np.split(ids, [len(ids) * 9 // 10])

blocks = [Block(options.width) for _ in range(options.layers)]
model = nn.Sequential(
    [
        nn.Embedding(len(characters), options.width),
        *blocks,
        nn.RMSNorm(),
        nn.Dense(len(characters)),
    ],
    input_shape=(None,),
    dtype="int32",
    seed=options.seed,
)
schedule = nn.CosineDecay(options.steps, warmup=options.steps // 20)
trainer = nn.Trainer(model, optimizer=nn.AdamW(3e-3), schedule=schedule, clip_norm=1)
trainer.precision = options.precision
starts = np.random.default_rng(0).integers(len(train) - CONTEXT, size=options.steps * BATCH)
trainer.fit(*windows(train, starts), batch_size=BATCH)

sample = nn.generate(model, test[:16], 300, temperature=0.7, context=CONTEXT)
print("".join(characters[sample]))
loss = trainer.evaluate(*windows(test, np.arange(0, len(test) - CONTEXT, CONTEXT)))["loss"]
print(f"test loss {loss:.4f}")
