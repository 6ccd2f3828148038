"""Tuning a language model."""

from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._model.model import Model
from .._predicting.carried import length_of
from .._text.batches import PaddedRows, TokenBatches
from .._text.examples import IGNORED, Example, blocks, examples, running_text
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from .job import Job
from .splits import every_fifth
from .text_notes import cut_note, split_note
from .texts import Columns, TextFile


def examples_in(
    file: TextFile, model: Model, tokenizer: Tokenizer, columns: Columns
) -> list[Example]:
    if not file.records:
        return blocks(running_text(file.text, tokenizer), length_of(model))
    return examples(file.records, columns.text, tokenizer, length_of(model))


def language_data(
    rows: Sequence[Example], model: Model, name: str, notes: list[str]
) -> tuple[TokenBatches, PaddedRows]:
    useful = [row for row in rows if (row.targets != IGNORED).any()]
    if not useful:
        raise ValueError(f"{name} has no token to predict within {length_of(model)} tokens a row")
    tokens = sum(len(row.ids) for row in useful)
    counted = sum(int((row.targets != IGNORED).sum()) for row in useful)
    notes.append(f"{name}: {len(useful)} rows and {tokens:,} tokens, of which {counted:,} count")
    if left_out := len(rows) - len(useful):
        checks.warn(f"{left_out} rows of {name} are left out: no token in them, as cut, counts")
    x = TokenBatches([row.ids for row in useful], model.input)
    return x, PaddedRows([row.targets for row in useful], IGNORED)


def language_job(
    trainer: Trainer, tokenizer: Tokenizer, train: TextFile, test: TextFile | None, columns: Columns
) -> Job:
    model = trainer.model
    notes = [split_note(train, test, "every fifth row" if train.records else "its last fifth")]
    if test is not None:
        parts = [examples_in(file, model, tokenizer, columns) for file in (train, test)]
    elif train.records:
        rows = examples_in(train, model, tokenizer, columns)
        split = every_fifth(np.zeros(len(rows)), train.path, "rows")
        parts = [[rows[number] for number in numbers] for numbers in split]
    else:
        ids = running_text(train.text, tokenizer)
        parts = [blocks(part, length_of(model)) for part in np.split(ids, [len(ids) * 4 // 5])]
    training = language_data(parts[0], model, "the training part", notes)
    testing = language_data(parts[1], model, "the test part", notes)
    if train.records:
        cut = [row.was_cut for part in parts for row in part]
        notes.append(cut_note(sum(cut), len(cut), model))
    return Job(trainer, training, testing, notes)
