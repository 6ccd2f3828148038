"""``prefer``: a language model learns from pairs of a chosen and a rejected answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._model.model import Model
from .._predicting.text_models import check_token, length_of, tokenizer_of
from .._text.examples import Example, answer_pairs
from .._text.layouts import prompt_words
from .._text.pairs import paired, unreferenced
from .._text.tokenizer import Tokenizer
from .._training.preference import Preference
from .._training.progress import say
from .._training.trainer import Trainer
from ..data._dataset import Rows
from ..data._language_texts import language_test_set
from ..data._rows.record import Choices
from ..data._text_parts import TextParts
from ..data._texts import Columns
from . import language
from .holding_out import fair_rows, job_on
from .kind import Kind, Result
from .media.texts import cut_note
from .options import Options
from .recipe import new_trainer
from .setup import Job, Setup
from .stop_tokens import settle_stop_tokens

BATCH_SIZE = language.BATCH_SIZE // 2  # a pair is two rows
RATE_SHARE = 0.1  # of the usual rate, at which a model would lose its language


def _is_useful(chosen: Example, rejected: Example) -> bool:
    return bool(len(chosen.ids) and len(rejected.ids)) and not np.array_equal(
        chosen.targets, rejected.targets
    )


def _pairs(
    rows: Rows, model: Model, tokenizer: Tokenizer, name: str
) -> tuple[list[Example], list[str]]:
    """Gives each chosen answer followed by its rejected one, and notes on what they hold."""
    length = length_of(model)
    pairs = list(answer_pairs(rows.x, tokenizer, length, language.pinned_date(model)))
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


def _first_trainer(model: Model, options: Options) -> Trainer:
    trainer = new_trainer(model, options, Preference(options.beta or Preference.beta))
    trainer.optimizer.lr *= RATE_SHARE
    # A reward is a small difference of large sums, and its reference is in float32.
    trainer.precision = "float32"
    return trainer


def scored(model: Model, parts: TextParts, options: Options) -> Result:
    test = fair_rows(language_test_set(parts, prompt_words), model, options)
    rows, notes = _pairs(test, model, tokenizer_of(model, options.model), test.name)
    say(*notes, cut_note(sum(row.was_cut for row in rows), len(rows), model, advise=False))
    scores = Trainer(model, Preference()).evaluate(*unreferenced(model, rows), BATCH_SIZE)
    return Result(f"test accuracy {scores['accuracy']:.4f}")


class Prefer(Kind):
    """What it saves is a model of the kind ``generate``."""

    name, flags, batch_size = "prefer", ("beta",), BATCH_SIZE

    def columns(self, setup: Setup) -> Choices:
        columns = Columns.of(setup.settings)
        return language.language_columns(columns) if language.may_generate(setup) else []

    def fits(self, setup: Setup) -> bool:
        return language.has_language_data(setup) and language.has_preferences(
            setup.parts.training, Columns.of(setup.settings)
        )

    def trains_with(self, trainer: Trainer) -> bool:
        return isinstance(trainer.loss, Preference)

    def job(self, setup: Setup) -> Job:
        language.check_may_generate(setup, self.name)
        if setup.parts.training.documents:
            raise ValueError(
                "--task prefer needs rows with prompt, chosen and rejected, "
                f"unlike {setup.options.data}"
            )
        dataset, trainer, tokenizer = language.language_start(
            setup, prompt_words, lambda model: _first_trainer(model, setup.options)
        )
        model, notes = trainer.model, list(dataset.notes)
        parts: dict[str, Sequence[Example]] = {}
        for role, rows in dataset.parts.items():
            parts[role], own_notes = _pairs(rows, model, tokenizer, f"the {role} part")
            notes += own_notes
        cut = [row.was_cut for part in parts.values() for row in part]
        notes.append(cut_note(sum(cut), len(cut), model))
        settle_stop_tokens(trainer, tokenizer, parts["training"])
        sets = {role: paired(trainer, rows, progress=True) for role, rows in parts.items()}
        return job_on(dataset, trainer, sets, notes)

    def before_training(self, job: Job, test: tuple[Any, Any]) -> list[str]:
        return [f"before training, the test accuracy is {job.scores(test)['accuracy']:.4f}"]

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        scores = job.scores(test)
        others = f"test loss {scores['loss']:.4f}, reward accuracy {scores['reward_accuracy']:.4f}"
        return Result(f"test accuracy {scores['accuracy']:.4f}", [others])
