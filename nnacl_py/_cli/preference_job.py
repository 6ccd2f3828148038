"""Tuning a language model on pairs of a chosen and a rejected answer."""

from collections.abc import Sequence

import numpy as np

from .._model.model import Model
from .._predicting.text_models import check_token, length_of
from .._text.examples import Example, answer_pairs
from .._text.pairs import paired
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from ..data._dataset import Dataset, Rows
from .holding_out import job_on
from .job import Job
from .language_job import pin_date, pinned_date
from .stop_tokens import settle_stop_tokens
from .text_notes import cut_note


def _is_useful(chosen: Example, rejected: Example) -> bool:
    return bool(len(chosen.ids) and len(rejected.ids)) and not np.array_equal(
        chosen.targets, rejected.targets
    )


def pairs_in(
    rows: Rows, model: Model, tokenizer: Tokenizer, name: str
) -> tuple[list[Example], list[str]]:
    """Gives each chosen answer followed by its rejected one, and notes on what they hold."""
    length = length_of(model)
    pairs = list(answer_pairs(rows.x, tokenizer, length, pinned_date(model)))
    useful = [row for pair in pairs if _is_useful(*pair) for row in pair]
    if not useful:
        raise ValueError(f"{name} has no two answers that differ within {length} tokens a row")
    for row in useful:
        check_token(max(row.ids.max(), row.targets.max()), model.output_shape[-1], row.place)
    notes = [f"{name}: {len(useful) // 2} pairs and {sum(len(r.ids) for r in useful):,} tokens"]
    if places := [pair[0].place for pair in pairs if not _is_useful(*pair)]:
        notes.append(
            f"{name}: {len(places)} rows lack two answers that differ within {length} tokens, "
            f"and are left out; the first is {places[0]}"
        )
    return useful, notes


def preference_job(trainer: Trainer, tokenizer: Tokenizer, dataset: Dataset) -> Job:
    model, notes = trainer.model, list(dataset.notes)
    if not trainer.steps:
        pin_date(model, tokenizer)
    parts: dict[str, Sequence[Example]] = {}
    for role, rows in dataset.parts.items():
        parts[role], own_notes = pairs_in(rows, model, tokenizer, f"the {role} part")
        notes += own_notes
    cut = [row.was_cut for part in parts.values() for row in part]
    notes.append(cut_note(sum(cut), len(cut), model))
    settle_stop_tokens(trainer, tokenizer, parts["training"])
    sets = {role: paired(trainer, rows, progress=True) for role, rows in parts.items()}
    return job_on(dataset, trainer, sets, notes)
