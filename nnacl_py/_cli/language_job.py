"""Tuning a language model."""

import datetime
from collections.abc import Iterator, Sequence

from .._model.model import Model
from .._predicting.text_models import USUAL_LENGTH, check_token, context_of, length_of
from .._provenance.meaning import meaning_of
from .._text.batches import PaddedRows, TokenBatches
from .._text.chat_template import templates_of
from .._text.examples import IGNORED, Example, blocks, examples, running_text
from .._text.layouts import COLUMNS, Continuation, content_of, is_preference
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from ..data._dataset import Dataset, Rows
from ..data._language_texts import Passage, Words, documents_of
from ..data._rows.record import Choices, Record, field_key
from ..data._texts import Columns, TextPart
from .holding_out import job_on
from .job import Job
from .stop_tokens import settle_stop_tokens
from .text_notes import cut_note

DATE_KEY = "chat_template_date"  # in metadata


def _block_length(model: Model) -> int:
    return meaning_of(model).max_length or min(context_of(model), USUAL_LENGTH)


def pin_date(model: Model, tokenizer: Tokenizer) -> None:
    """Some templates write the date, which must not change when a run is resumed a day later."""
    if any("strftime_now" in template for template in templates_of(tokenizer).values()):
        model.metadata[DATE_KEY] = datetime.date.today().isoformat()


def pinned_date(model: Model) -> datetime.date | None:
    pinned = model.metadata.get(DATE_KEY)
    return datetime.date.fromisoformat(str(pinned)) if pinned else None


def language_choices(columns: Columns) -> Choices:
    return [*COLUMNS, (columns.text,)]


def has_preferences(part: TextPart | None, columns: Columns) -> bool:
    """A column of texts that the user has named is learnt by itself."""
    return field_key(columns.text) == "text" and any(
        map(is_preference, part.records if part else ())
    )


def words_in(columns: Columns) -> Words:
    def words(record: Record) -> str:
        content = content_of(record, columns.text)
        if content is None or isinstance(content, Continuation):
            return " ".join(filter(None, content or ()))
        return " ".join(f"{m['content']} {m.get('tool_calls') or ''}" for m in content.messages)

    return words


def examples_in(rows: Rows, model: Model, tokenizer: Tokenizer, columns: Columns) -> list[Example]:
    if isinstance(rows.x[0], Passage):
        documents = (running_text(text, tokenizer) for text in documents_of(rows.x))
        return [block for ids in documents for block in blocks(ids, _block_length(model))]
    return list(examples(rows.x, columns.text, tokenizer, length_of(model), pinned_date(model)))


def _left_out_notes(rows: Sequence[Example], name: str, length: int) -> Iterator[str]:
    learnt = {row.place for row in rows if len(row.ids)}
    causes = {False: "have nothing to learn", True: f"have no answer within {length} tokens"}
    for was_cut, cause in causes.items():
        places = [row.place for row in rows if row.place not in learnt and row.was_cut == was_cut]
        if places := list(dict.fromkeys(places)):
            yield f"{name}: {len(places)} rows {cause}, and are left out; the first is {places[0]}"


def language_data(
    rows: Sequence[Example], model: Model, name: str, notes: list[str]
) -> tuple[TokenBatches, PaddedRows]:
    """Gives ``x`` and ``y``, and adds to ``notes`` what they hold."""
    useful = [row for row in rows if len(row.ids)]
    if not useful:
        raise ValueError(f"{name} has no token to predict within {length_of(model)} tokens a row")
    vocabulary = model.output_shape[-1]
    for row in useful:
        check_token(max(row.ids.max(), row.targets.max()), vocabulary, row.place or name)
    tokens = sum(len(row.ids) for row in useful)
    counted = sum(int((row.targets != IGNORED).sum()) for row in useful)
    notes.append(f"{name}: {len(useful)} rows and {tokens:,} tokens, of which {counted:,} count")
    notes += _left_out_notes(rows, name, length_of(model))
    x = TokenBatches([row.ids for row in useful], model.input)
    return x, PaddedRows([row.targets for row in useful], IGNORED)


def language_job(trainer: Trainer, tokenizer: Tokenizer, dataset: Dataset, columns: Columns) -> Job:
    model, notes = trainer.model, list(dataset.notes)
    if not trainer.steps:
        pin_date(model, tokenizer)
    parts = {
        role: examples_in(rows, model, tokenizer, columns) for role, rows in dataset.parts.items()
    }
    sets = {
        role: language_data(rows, model, f"the {role} part", notes) for role, rows in parts.items()
    }
    if not dataset.is_running_text:
        cut = [row.was_cut for part in parts.values() for row in part]
        notes.append(cut_note(sum(cut), len(cut), model))
    settle_stop_tokens(trainer, tokenizer, parts["training"])
    return job_on(dataset, trainer, sets, notes)
