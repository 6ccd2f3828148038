"""Training on text: a classifier, unless the data is for a language model."""

from argparse import Namespace
from typing import Any

from .._base import checks
from .._model.model import Model
from .._predicting.text_models import check_rows, context_of, generates, length_of, tokenizer_of
from .._provenance.meaning import record
from .._text.batches import TokenBatches
from .._text.layouts import COLUMNS, prompt_words
from .._text.tokenizer import Tokenizer
from .._training.preference import Preference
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
from .language_job import has_preferences, language_choices, language_job, words_in
from .preference_job import preference_job
from .recipe import new_trainer
from .starting_model import adapted, with_trained_part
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


def _task_of(parts: TextParts, columns: Columns, may_generate: bool) -> str:
    """Data is a classifier's if it has labels, and no chats or prompts beside them."""
    first = parts.training.records[:1]
    has_layout = any(all(name in row for name in names) for row in first for names in COLUMNS)
    if not may_generate or (not has_layout and has_labels(parts.training, columns)):
        return "classify"
    return "prefer" if has_preferences(parts.training, columns) else "generate"


def _read(
    args: Namespace, columns: Columns, may_generate: bool, how: Splitting
) -> tuple[str, Dataset]:
    """Gives the task, and its data."""
    if args.task in ("generate", "prefer") and not may_generate:
        raise ValueError(f"--task {args.task} needs a language model, and no --label-column")
    may_generate &= args.task != "classify"
    choices = [columns, *language_choices(columns)] if may_generate else [columns]
    parts = TextParts(args.data, choices, args.encoding, by_column=not how.by_row)
    task = args.task or _task_of(parts, columns, may_generate)
    if task == "classify":
        return task, labelled_dataset(parts, columns, how.validates)
    if task == "prefer" and parts.training.documents:
        raise ValueError(
            f"--task prefer needs rows with prompt, chosen and rejected, unlike {args.data}"
        )
    words = prompt_words if task == "prefer" else words_in(columns)
    return task, language_dataset(parts, words, how.validates)


def text_job(
    args: Namespace, settings: dict[str, Any], resumed: Trainer | None, start: Model
) -> Job:
    """``start`` is the checkpoint's model, or what --model opened."""
    refuse(args, ("augment", "size", "normalize", "white", "weights"), "is not for text models")
    columns, how = Columns.of(settings), splitting_for(args, settings, start, resumed is not None)
    may_generate = generates(start) and "label_column" not in settings
    args.task, whole = _read(args, columns, may_generate, how)
    dataset = split(whole, how)
    if args.task != "prefer":
        refuse(args, ("beta",), "is for preferences")
    if resumed and isinstance(resumed.loss, Preference) != (args.task == "prefer"):
        raise ValueError(f"the checkpoint was trained for another task than {args.task}")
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
    if args.task == "prefer":
        return preference_job(trainer, tokenizer, dataset)
    if classes is None:
        return language_job(trainer, tokenizer, dataset, columns)
    return _classifying(trainer, tokenizer, dataset)
