"""Training on text: a classifier, unless the data is for a language model."""

from argparse import Namespace
from typing import Any

from .._base import checks
from .._model.meaning import record
from .._model.model import Model
from .._predicting.carried import context_of, generates, length_of, tokenizer_of
from .._text.batches import TokenBatches
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from .arguments import refuse
from .dataset import Dataset
from .job import Job
from .language_job import language_job
from .recipe import new_trainer
from .splits import every_fifth
from .starting import adapted, with_trained_part
from .text_notes import cut_note, split_note
from .texts import (
    Columns,
    TextFile,
    class_names,
    has_labels,
    labelled_texts,
    numbered,
    read_text_file,
    text_files,
)


def _labelled(train: TextFile, test: TextFile | None, columns: Columns) -> Dataset:
    texts, labels = labelled_texts(train, columns)
    names, notes = class_names(labels), [split_note(train, test)]
    if len(labels) >= 20 and len(names) > len(labels) / 2:
        checks.warn(f"{len(labels)} rows have {len(names)} labels; is {columns.label!r} the class?")
    y = numbered(labels, names)
    if test is None:
        kept, held_out = every_fifth(y, train.path, "rows")
        parts = [([texts[row] for row in rows], y[rows]) for rows in (kept, held_out)]
        return Dataset(parts[0], parts[1], 1, names, notes)
    test_texts, test_labels = labelled_texts(test, columns)
    if unknown := sorted(set(test_labels).difference(names)):
        raise ValueError(f"{test.path} has classes that training lacks: {checks.listing(unknown)}")
    return Dataset((texts, y), (test_texts, numbered(test_labels, names)), 1, names, notes)


def _classifying(trainer: Trainer, tokenizer: Tokenizer, dataset: Dataset) -> Job:
    model, sets, cut = trainer.model, [], 0
    for texts, labels in (dataset.train, dataset.test):
        rows, count = tokenizer.encode_framed(texts, length_of(model))
        sets.append((TokenBatches(rows, model.input), labels))
        cut += count
    record(model, task="classify", classes=dataset.class_names, max_length=length_of(model))
    notes = [*dataset.summary(), cut_note(cut, sum(len(labels) for _, labels in sets), model)]
    return Job(trainer, sets[0], sets[1], notes)


def read_training_texts(path: str | None, columns: Columns) -> tuple[TextFile, TextFile | None]:
    train, test = text_files(path)
    if train is None:
        raise ValueError(f"{path} has {test}, but no such file as train.csv")
    return read_text_file(train, columns), read_text_file(test, columns) if test else None


def text_job(
    args: Namespace, settings: dict[str, Any], resumed: Trainer | None, start: Model
) -> Job:
    """``start`` is the checkpoint's model, or what --model opened."""
    refuse(args, ("augment", "size", "normalize", "white", "weights"), "is not for text models")
    columns = Columns.of(settings)
    train, test = read_training_texts(args.data, columns)
    can_generate = generates(start)
    classifies = has_labels(train, columns) or "label_column" in settings or not can_generate
    if resumed and classifies == can_generate:
        raise ValueError(f"the checkpoint is a language model, but {train.path} has labels")
    dataset = _labelled(train, test, columns) if classifies else None
    if dataset is None:
        refuse(args, ("balance", "freeze"), "is for classifiers; the data has no labels")
    else:
        dataset.check_classes(train.path)
        dataset.check_resumable(resumed and resumed.model.metadata.get("classes"))

    if (trainer := resumed) is None:
        model = with_trained_part(
            adapted(start, args, dataset.class_names if dataset else None), args
        )
        trainer = new_trainer(model, args, None if dataset is None else dataset.train[1])
    if length := settings.get("max_length"):
        longest = context_of(trainer.model)
        trainer.model.metadata["max_length"] = checks.integer("--max-length", length, 1, longest)
    tokenizer = tokenizer_of(trainer.model, args.checkpoint if resumed else args.model)
    if dataset is None:
        return language_job(trainer, tokenizer, train, test, columns)
    return _classifying(trainer, tokenizer, dataset)
