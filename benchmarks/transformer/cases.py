"""The workloads. Both sides make the same inputs from these descriptions."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..cases import CLASSES

RATE = 1e-5
TINY_GPT = str(Path(__file__).parents[2] / "build/bench/tiny-gpt")  # the peer writes it
PICTURE_SIZE, PATCH_SIZE = 224, 14


class Sizes(NamedTuple):
    layers: int
    width: int
    dense_weights: int  # in each layer
    vocabulary: int  # or 0, for pictures


class Workload(NamedTuple):
    name: str
    source: str
    task: str
    sizes: Sizes
    batch: int
    length: int
    shortest: int | None = None
    lora: int = 0
    settings: tuple[tuple[str, Any], ...] = ()  # for our trainer; a precision means autocast

    def __str__(self) -> str:
        lengths = f"{self.shortest} to {self.length}" if self.shortest else self.length
        return f"{self.name}, {self.batch}×{lengths}"

    def with_settings(self, **settings: Any) -> "Workload":
        return self._replace(settings=tuple(settings.items()))

    @property
    def lengths(self) -> Any:
        return np.linspace(self.shortest or self.length, self.length, self.batch).astype(int)

    @property
    def flops(self) -> int:
        """Counts the products that real tokens need. Causal attention needs half of its own, and
        the last layer of a classifier of text only the keys and values of all but one token."""
        layers, width, dense_weights, vocabulary = self.sizes
        generates, reads_one = self.task == "generate", self.task == "classify" and vocabulary > 0
        weights = layers * dense_weights + generates * vocabulary * width
        unread = reads_one * (dense_weights - 2 * width**2) * (self.lengths - 1).sum()
        attention = 12 * (layers - reads_one) * width * (self.lengths**2).sum() // (1 + generates)
        return int((4 if self.lora else 6) * (weights * self.lengths.sum() - unread) + attention)

    def inputs(self) -> tuple[Any, Any]:
        rng = np.random.default_rng(0)
        labels = rng.integers(CLASSES, size=self.batch)
        if not self.sizes.vocabulary:
            return rng.random((self.batch, PICTURE_SIZE, PICTURE_SIZE, 3), np.float32), labels
        ids = rng.integers(5, self.sizes.vocabulary, (self.batch, self.length + 1))
        mask = np.arange(self.length) < self.lengths[:, None]
        x = {"input_ids": ids[:, :-1] * mask, "attention_mask": mask.astype(np.int64)}
        return x, np.where(mask, ids[:, 1:], -100) if self.task == "generate" else labels


MINILM = Workload(
    "MiniLM-L6",
    "sentence-transformers/all-MiniLM-L6-v2",
    "classify",
    Sizes(6, 384, 12 * 384**2, 30522),
    16,
    128,
)
DISTILGPT2 = Workload(
    "distilgpt2", "distilbert/distilgpt2", "generate", Sizes(6, 768, 12 * 768**2, 50257), 4, 128
)
SMOLLM2 = Workload(
    "SmolLM2-135M with LoRA",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "generate",
    Sizes(30, 576, 576 * (2 * 576 + 2 * 192 + 3 * 1536), 49152),
    2,
    512,
    lora=8,
)
DINOV2 = Workload(
    "DINOv2-small",
    "facebook/dinov2-small",
    "classify",
    Sizes(12, 384, 12 * 384**2, 0),
    4,
    (PICTURE_SIZE // PATCH_SIZE) ** 2 + 1,
)
TINY = Workload("Tiny GPT-2", TINY_GPT, "generate", Sizes(4, 128, 12 * 128**2, 65), 12, 64)
WORKLOADS = [MINILM, MINILM._replace(shortest=8), DISTILGPT2, SMOLLM2, DINOV2, TINY]
