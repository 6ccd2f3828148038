"""Training on text: a classifier, unless the data is for a language model."""

from argparse import Namespace
from typing import Any

from .._base import checks
from .._model.meaning import record
from .._model.model import Model
from .._predicting.text_models import check_rows, context_of, generates, length_of, tokenizer_of
from .._text.batches import TokenBatches
from .._text.layouts import COLUMNS
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._labelled_texts import has_labels, labelled_dataset
from ..data._language_texts import language_dataset
from ..data._splits import Splitting, split
from ..data._text_parts import TextParts
from ..data._texts import Columns
from .arguments import refuse
from .holding_out import check_classes, job_on, splitting_for
from .job import Job
from .language_job import language_choices, language_job, words_in
from .recipe import new_trainer
from .starting import adapted, with_trained_part
from .text_notes import cut_note


def _classifying(trainer: Trainer, tokenizer: Tokenizer, dataset: Dataset) -> Job:
    model, sets, cut = trainer.model, {}, 0
    for role, part in dataset.parts.items():
        rows, count = tokenizer.encode_framed(part.x, length_of(model))
        check_rows(rows, part.x, model)
        sets[role] = TokenBatches(rows, model.input), part.labels
        cut += count
    record(model, task="classify", classes=dataset.class_names, max_length=length_of(model))
    notes = [*dataset.summary(), cut_note(cut, sum(map(len, dataset.parts.values())), model)]
    return job_on(dataset, trainer, sets, notes)


def _read(args: Namespace, columns: Columns, may_generate: bool, how: Splitting) -> Dataset:
    """Gives a classifier's data if there are labels, and no chats or prompts beside them."""
    choices = [columns, *language_choices(columns)] if may_generate else [columns]
    parts = TextParts(args.data, choices, args.encoding, by_column=not how.by_row)
    first = parts.training.records[:1]
    has_layout = any(all(name in row for name in names) for row in first for names in COLUMNS)
    if may_generate and (has_layout or not has_labels(parts.training, columns)):
        return language_dataset(parts, words_in(columns), how.validates)
    return labelled_dataset(parts, columns, how.validates)


def text_job(
    args: Namespace, settings: dict[str, Any], resumed: Trainer | None, start: Model
) -> Job:
    """``start`` is the checkpoint's model, or what --model opened."""
    refuse(args, ("augment", "size", "normalize", "white", "weights"), "is not for text models")
    columns, how = Columns.of(settings), splitting_for(args, settings, start, resumed is not None)
    may_generate = generates(start) and "label_column" not in settings
    dataset = split(_read(args, columns, may_generate, how), how)
    classes = dataset.class_names
    if classes is None:
        refuse(args, ("balance", "freeze"), "is for classifiers; the data has no labels")
    elif resumed and generates(start):
        raise ValueError(f"the checkpoint is a language model, but {args.data} has labels")
    else:
        check_classes(dataset, resumed)

    if (trainer := resumed) is None:
        model = with_trained_part(adapted(start, args, classes), args)
        trainer = new_trainer(model, args, dataset.train.labels if classes else None)
    if length := settings.get("max_length"):
        longest = context_of(trainer.model)
        trainer.model.metadata["max_length"] = checks.integer("--max-length", length, 1, longest)
    tokenizer = tokenizer_of(trainer.model, args.checkpoint if resumed else args.model)
    if classes is None:
        return language_job(trainer, tokenizer, dataset, columns)
    return _classifying(trainer, tokenizer, dataset)
