"""``generate``: a language model learns to write answers, or to continue text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from .._model.model import Model
from .._predicting.text_models import USUAL_LENGTH, check_token, context_of, length_of, tokenizer_of
from .._provenance.meaning import meaning_of
from .._text.batches import PaddedRows, TokenBatches
from .._text.examples import IGNORED, Example, blocks, examples, running_text
from .._text.layouts import Continuation, content_of
from .._text.tokenizer import Tokenizer
from .._training.losses import SoftmaxCrossEntropy
from .._training.preference import Preference
from .._training.progress import say
from .._training.trainer import Trainer
from ..data._dataset import Rows
from ..data._language_texts import Passage, Words, documents_of, language_test_set
from ..data._rows.record import Choices, Record
from ..data._text_parts import TextParts
from ..data._texts import Columns
from . import language, prefer
from .holding_out import fair_rows, job_on
from .kind import Answerer, Kind, Result
from .media.texts import cut_note
from .options import PIXEL_FLAGS, Options, refuse
from .recipe import further_trainer, new_trainer
from .setup import Job, Setup
from .stop_tokens import settle_stop_tokens

LOSS = SoftmaxCrossEntropy(ignore_index=IGNORED)


def _words_in(columns: Columns) -> Words:
    def words(record: Record) -> str:
        content = content_of(record, columns.text)
        if content is None or isinstance(content, Continuation):
            return " ".join(filter(None, content or ()))
        return " ".join(f"{m['content']} {m.get('tool_calls') or ''}" for m in content.messages)

    return words


def _examples(rows: Rows, model: Model, tokenizer: Tokenizer, columns: Columns) -> list[Example]:
    if isinstance(rows.x[0], Passage):
        length = meaning_of(model).max_length or min(context_of(model), USUAL_LENGTH)
        documents = (running_text(text, tokenizer) for text in documents_of(rows.x))
        return [block for ids in documents for block in blocks(ids, length)]
    date = language.pinned_date(model)
    return list(examples(rows.x, columns.text, tokenizer, length_of(model), date))


def _left_out_notes(rows: Sequence[Example], name: str, length: int) -> Iterator[str]:
    learnt = {row.place for row in rows if len(row.ids)}
    causes = {False: "have nothing to learn", True: f"have no answer within {length} tokens"}
    for was_cut, cause in causes.items():
        places = [row.place for row in rows if row.place not in learnt and row.was_cut == was_cut]
        if places := list(dict.fromkeys(places)):
            yield f"{name}: {len(places)} rows {cause}, and are left out; the first is {places[0]}"


def _batches(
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


class Generate(Kind):
    name, batch_size = "generate", language.BATCH_SIZE

    def columns(self, setup: Setup) -> Choices:
        columns = Columns.of(setup.settings)
        return language.language_columns(columns) if language.may_generate(setup) else []

    def fits(self, setup: Setup) -> bool:
        return language.has_language_data(setup) and not prefer.Prefer().fits(setup)

    def trains_with(self, trainer: Trainer) -> bool:
        return self.claims(trainer.model) and not isinstance(trainer.loss, Preference)

    def job(self, setup: Setup) -> Job:
        language.check_may_generate(setup, self.name)
        columns = Columns.of(setup.settings)
        dataset, trainer, tokenizer = language.language_start(
            setup, _words_in(columns), lambda model: new_trainer(model, setup.options, LOSS)
        )
        model, notes = trainer.model, list(dataset.notes)
        parts = {
            role: _examples(rows, model, tokenizer, columns) for role, rows in dataset.parts.items()
        }
        sets = {
            role: _batches(rows, model, f"the {role} part", notes) for role, rows in parts.items()
        }
        if not dataset.is_running_text:
            cut = [row.was_cut for part in parts.values() for row in part]
            notes.append(cut_note(sum(cut), len(cut), model))
        settle_stop_tokens(trainer, tokenizer, parts["training"])
        return job_on(dataset, trainer, sets, notes)

    def trainer(self, model: Model) -> Trainer:
        return further_trainer(model, LOSS)

    def before_training(self, job: Job, test: tuple[Any, Any]) -> list[str]:
        return [f"before training, the test loss is {job.scores(test)['loss']:.4f}"]

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        return Result(f"test loss {job.scores(test)['loss']:.4f}")

    def evaluated(self, model: Model, options: Options) -> Result:
        """A model that has learnt preferences is a language model too, so the data decides."""
        others = ("plot", "label_column", "pair_column", "decimal", *PIXEL_FLAGS)
        refuse(options, others, f"is for classifiers, which {options.model} is not")
        columns, notes = Columns.of(options.settings(model.metadata)), list[str]()
        parts = TextParts(options.data, language.language_columns(columns), options.encoding)
        if language.has_preferences(parts.to_test(lambda part: part), columns):
            return prefer.scored(model, parts, options)
        test = fair_rows(language_test_set(parts, _words_in(columns)), model, options)
        rows = _examples(test, model, tokenizer_of(model, options.model), columns)
        x, y = _batches(rows, model, test.name, notes)
        say(*notes, cut_note(sum(row.was_cut for row in rows), len(rows), model, advise=False))
        loss = Trainer(model, LOSS).evaluate(x, y, self.batch_size)["loss"]
        return Result(f"test loss {loss:.4f}", [f"perplexity {math.exp(min(loss, 700)):.2f}"])

    def answerer(self, model: Model, options: Options) -> Answerer:
        raise ValueError(f"{options.model} is not a classifier, but a language model; use generate")
