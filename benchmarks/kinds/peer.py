"""The recipes of `train` in transformers, sentence-transformers and PyTorch."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import nnacl_py as nn
from nnacl_py._base.tags import entities_in

from ..signals import torch_unet
from ..transformer.cases import MINILM
from .made_data import GARMENTS, IGNORED


def _fit(
    groups: Any, loss_of: Callable[[Any], Any], rows: int, batch: int, epochs: int, clip: float
) -> None:
    optimizer, steps = torch.optim.Adam(groups, fused=True), epochs * math.ceil(rows / batch)
    decay = nn.StepDecay([math.ceil(s * steps) for s in (0.7, 0.8, 0.9)], 0.5, warmup=steps // 20)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, decay)
    for _ in range(epochs):
        for chosen in torch.randperm(rows).split(batch):
            optimizer.zero_grad()
            loss_of(chosen.tolist()).backward()
            torch.nn.utils.clip_grad_norm_([p for g in groups for p in g["params"]], clip)
            optimizer.step()
            schedule.step()


def _parts(folder: Path) -> list[list[Any]]:
    files = (folder / f"{part}.jsonl" for part in ("train", "test"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def tag(folder: Path, epochs: int) -> float:
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    train, test = _parts(folder)
    names = sorted({tag for row in train for tag in row["tags"]})
    tokenizer = AutoTokenizer.from_pretrained(MINILM.source)
    model = AutoModelForTokenClassification.from_pretrained(MINILM.source, num_labels=len(names))

    def first_logits(rows: list[Any]) -> list[Any]:
        words = [row["tokens"] for row in rows]
        x = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        firsts = [[x.word_ids(n).index(w) for w in range(len(own))] for n, own in enumerate(words)]
        return [logits[places] for logits, places in zip(model(**x).logits, firsts)]

    def loss_of(chosen: list[int]) -> Any:
        rows = [train[n] for n in chosen]
        labels = torch.tensor([names.index(tag) for row in rows for tag in row["tags"]])
        return torch.nn.functional.cross_entropy(torch.cat(first_logits(rows)), labels)

    rates = ((model.train().bert, 1e-4), (model.classifier, 1e-3))
    groups = [{"params": list(part.parameters()), "lr": lr} for part, lr in rates]
    _fit(groups, loss_of, len(train), 16, epochs, 1)
    model.eval().requires_grad_(False)
    test.sort(key=lambda row: len(row["tokens"]))
    right = total = 0
    for rows in (test[start : start + 32] for start in range(0, len(test), 32)):
        for row, logits in zip(rows, first_logits(rows)):
            true, found = (
                entities_in(row["tags"]),
                entities_in([names[n] for n in logits.argmax(1)]),
            )
            right, total = right + len(set(true) & set(found)), total + len(true) + len(found)
    return 2 * right / total


def embed(folder: Path, epochs: int) -> float:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    (train, test), model = _parts(folder), SentenceTransformer(MINILM.source)
    loss, sides = losses.MultipleNegativesRankingLoss(model.train()), ("anchor", "positive")

    def loss_of(chosen: list[int]) -> Any:
        return loss([model.preprocess([train[n][side] for n in chosen]) for side in sides], None)

    _fit([{"params": list(model.parameters()), "lr": 1e-4}], loss_of, len(train), 32, epochs, 1)
    anchors, answers = (model.encode([row[side] for row in test]) for side in sides)
    return float(np.mean((anchors @ answers.T).argmax(1) == np.arange(len(test))))


def segment(folder: Path, epochs: int) -> float:
    def read(name: str) -> Any:
        return torch.tensor(np.array([Image.open(p) for p in sorted((folder / name).iterdir())]))

    (modules, forward), x, y = (
        torch_unet(3, len(GARMENTS)),
        read("train/images"),
        read("train/masks"),
    )

    def loss_of(rows: list[int]) -> Any:
        logits, labels = forward(x[rows] / 255), y[rows].long()
        return torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORED)

    _fit([{"params": list(modules.parameters()), "lr": 3e-3}], loss_of, len(x), 8, epochs, math.inf)
    modules.eval().requires_grad_(False)
    true = read("test/masks")
    found, true = (
        forward(read("test/images") / 255).argmax(1)[true != IGNORED],
        true[true != IGNORED],
    )
    pairs = [(true == n, found == n) for n in range(len(GARMENTS))]
    return float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))
