"""Tunes an encoder so that a query's embedding lies nearest to that of its own answer.

python examples/sentence_embeddings.py [PAIRS.csv] [--model NAME_OR_FOLDER] [--output FOLDER]

The table has a query and its answer in each row, and no header. Without one, the pairs are
functions of Python's library: the first line of each one's docstring, and its name.
"""

import argparse
import csv
import importlib
import inspect
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import nnacl_py as nn
from nnacl_py import functional as F

MODULES = [
    "os",
    "os.path",
    "math",
    "shutil",
    "statistics",
    "operator",
    "itertools",
    "time",
    "inspect",
    "logging",
]
LONGEST, SHARPNESS = 64, 20


def documented_functions() -> list[list[str]]:
    return [
        [text.splitlines()[0], name.replace("_", " ")]
        for module in MODULES
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine)
        if name[0] != "_" and (text := inspect.getdoc(function)) and name not in text.split("\n")[0]
    ]


def tokenized(texts: np.ndarray) -> dict[str, np.ndarray]:
    rows = tokenizer.encode_batch(texts.tolist())
    ids, mask = np.array([[row.ids, row.attention_mask] for row in rows]).swapaxes(0, 1)
    return {"input_ids": ids, "attention_mask": mask}


def both_sides(pairs: np.ndarray) -> list[np.ndarray]:
    return [array for texts in pairs.T for array in tokenized(texts).values()]


def contrastive(embeddings: list[nn.Tensor], _: None) -> nn.Tensor:
    """The other answers of a batch are a query's wrong ones."""
    scores = SHARPNESS * embeddings[0] @ embeddings[1].T
    rows = F.arange(F.size(scores, 0))
    return -F.mean(F.sum(F.log_softmax(scores) * F.equal(rows[:, None], rows), 1))


def accuracy(pairs: np.ndarray) -> float:
    queries, answers = (encoder.predict(tokenized(texts)) for texts in pairs.T)
    return float(np.mean(pairs[(queries @ answers.T).argmax(1), 1] == pairs[:, 1]))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pairs", nargs="?", type=Path)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=5e-5)
parser.add_argument("--output", type=Path)
options = parser.parse_args()

if options.pairs:
    with options.pairs.open(encoding="utf-8-sig", newline="") as file:
        table = [row for row in csv.reader(file) if any(row)]
else:
    table = documented_functions()
pairs = np.random.default_rng(0).permutation(table)
train, test = np.split(pairs, [len(pairs) * 4 // 5])

body = nn.from_pretrained(options.model, "features")
saved = Path(options.model, "tokenizer.json")
tokenizer = (
    Tokenizer.from_file(str(saved)) if saved.exists() else Tokenizer.from_pretrained(options.model)
)
tokenizer.enable_truncation(LONGEST)
tokenizer.enable_padding()

total = F.sum(body.output, 1)  # the states at padding are zero
encoder = nn.Model(body.input, total / F.sqrt(F.sum(total**2, 1, keepdims=True)))
sides = [
    {"input_ids": nn.Input((None,), "int32"), "attention_mask": nn.Input((None,), "bool")}
    for _ in ("queries", "answers")
]
twins = nn.Model([x for side in sides for x in side.values()], [encoder(side) for side in sides])

print(f"test accuracy before {accuracy(test):.4f}")
trainer = nn.Trainer(twins, nn.GraphLoss(contrastive), nn.AdamW(options.lr), clip_norm=1)
trainer.fit(both_sides(train), None, epochs=options.epochs)
if options.output:
    body.save_pretrained(options.output)
print(f"test accuracy {accuracy(test):.4f}")
