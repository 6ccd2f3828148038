"""What the user has chosen for a command, by the names of its flags."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Flags that a model's metadata keeps, so that --resume needs none of them again.
REMEMBERED = ("batch_size", "patience", "augment", "text_column", "label_column", "max_length")
PIXEL_FLAGS = ("augment", "size", "normalize", "white")
TEXT_FLAGS = ("text", "text_pair", "text_column", "pair_column", "max_length")
TABLE_FLAGS = ("categories", "ignore_columns")


class Default(int):
    """A number that the user did not give."""


class DefaultName(str):
    """A name that the user did not give."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def refuse(given: Any, names: Iterable[str], reason: str) -> None:
    """Raises for flags that would otherwise do nothing."""
    for name in names:
        if vars(given).get(name):
            raise ValueError(f"{flag(name)} {reason}")


@dataclasses.dataclass(frozen=True)
class Options:
    """None is a flag that was left out, or that the command does not have."""

    model: str  # which also names it in messages
    task: str | None = None
    precision: str | None = None

    # The data.
    data: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    label_column: str | None = None
    text_column: str | None = None
    pair_column: str | None = None
    max_length: int | None = None
    categories: str | None = None
    ignore_columns: str | None = None
    size: Any = None
    normalize: Any = None
    white: float | None = None
    ignore_value: str | None = None

    # Training.
    weights: str | None = None
    checkpoint: str | None = None
    epochs: int = Default(10)
    batch_size: int | None = None
    accumulate: int | None = None
    lr: float | None = None
    seed: int = 0
    freeze: bool = False
    lora: int | None = None
    lora_alpha: float | None = None
    lora_targets: str | None = None
    frozen_weights: str | None = None
    memory_limit: int | None = None
    beta: float | None = None
    balance: bool = False
    augment: bool = False
    patience: int | None = None
    test_fraction: float | None = None

    # Evaluating and predicting.
    trained_rows: bool = False
    plot: str | None = None
    inputs: Sequence[str] = ()
    text: Sequence[str] | None = None
    text_pair: Sequence[str] | None = None
    prompt_name: str | None = None
    answers_path: str | None = None  # --output

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Options":
        return cls(**{f.name: flags[f.name] for f in dataclasses.fields(cls) if f.name in flags})

    def settings(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the remembered flags: those that were given, over those that were saved."""
        return {key: value for key in REMEMBERED if (value := getattr(self, key) or saved.get(key))}
