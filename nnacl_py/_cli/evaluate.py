"""``evaluate``."""

import math
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._model.model import Model
from .._predicting.carried import generates, tokenizer_of
from .._predicting.opening import open_model
from .._predicting.pipeline import Pipeline
from .._text.examples import IGNORED
from .._training import plots
from .._training.losses import SoftmaxCrossEntropy
from .._training.report import Report
from .._training.trainer import Trainer
from .arguments import refuse
from .job import pipeline_of, say, settings_of
from .language_job import examples_in, language_data
from .scores import remarks
from .sources import read_test_set
from .text_notes import cut_note
from .texts import (
    Columns,
    TextFile,
    class_names,
    labelled_texts,
    numbered,
    read_text_file,
    text_files,
)

LANGUAGE_BATCH = 8


def _models_numbers(found: Sequence[str], known: Sequence[str], path: str) -> Array:
    """The model's number for each class of the data: by name, or else by number."""
    counting = [str(number) for number in range(len(known))]
    for spell, names in ((str, known), (str.casefold, known), (str, counting)):
        numbers = {spell(name): number for number, name in enumerate(names)}
        # Where the model's names are numbers too, one that it lacks is no position.
        is_sound = names is known or not any(name.isdigit() for name in known)
        if is_sound and len(numbers) == len(known) and set(map(spell, found)) <= set(numbers):
            return np.array([numbers[spell(name)] for name in found])
    if list(known) == counting and len(found) == len(known):
        say(f"the model does not name its classes, and is taken to have {checks.listing(found)}")
        return np.arange(len(known))
    unknown = [name for name in found if name not in known]
    raise ValueError(
        f"{path} has classes that the model lacks: {checks.listing(unknown)}; "
        f"the model has {checks.listing(known)}"
    )


def _test_file(model: Model, args: Namespace) -> tuple[TextFile, Columns]:
    columns = Columns.of(settings_of(args, model.metadata))
    train, test = text_files(args.data)
    return read_text_file(str(test or train), columns), columns


def _classes(pipeline: Pipeline, found: Sequence[str]) -> list[str]:
    """A single logit may name only its own class. The data's other one is then its absence."""
    if len(names := pipeline.answers.names) > 1:
        return names
    others = [name for name in found if name.casefold() != names[0].casefold()]
    is_named = len(others) == 1 and not others[0].isdigit()
    return [others[0] if is_named else f"not {names[0]}", *names]


def _likeliest(answers: Array) -> Array:
    return answers.argmax(1) if answers.shape[1] > 1 else (answers[:, 0] > 0.5).astype(int)


def _text_results(pipeline: Pipeline, args: Namespace) -> tuple[Array, Array, list[str]]:
    """The true and the predicted classes, and their names."""
    file, columns = _test_file(pipeline.model, args)
    texts, labels = labelled_texts(file, columns)
    classes = _classes(pipeline, names := class_names(labels))
    truth = _models_numbers(names, classes, file.path)[numbered(labels, names)]
    say(f"testing on all {len(texts)} rows of {file.path}")
    answers, cut = pipeline.of_texts(texts)
    say(pipeline.cut_note(cut, len(texts)))
    return truth, _likeliest(answers), classes


def _pixel_results(pipeline: Pipeline, args: Namespace) -> tuple[Array, Array, list[str]]:
    refuse(args, ("text_column", "label_column"), "is for text models")
    if args.data is None and pipeline.answers.names != list("0123456789"):
        raise ValueError("evaluate needs --data, but for a model of the digits")
    test = read_test_set(args.data, pipeline.framing)
    truth, data = test.labels, args.data or "the digits"
    classes = _classes(pipeline, test.class_names or ())
    if test.class_names:
        truth = _models_numbers(test.class_names, classes, data)[truth]
    elif truth.max() >= len(classes):
        raise ValueError(
            f"{data} has class {truth.max()}, but the model has {len(classes)} classes"
        )
    scaling = pipeline.scaling(test.x, data, test.white)
    predicted = np.concatenate([_likeliest(part) for part in pipeline.of_rows(test.x, scaling)])
    say(*test.notes, str(scaling))
    return truth, predicted, classes


def _language_loss(model: Model, args: Namespace) -> float:
    refuse(
        args,
        ("plot", "label_column", "normalize", "size", "white"),
        f"is for classifiers, which {args.model} is not",
    )
    (file, columns), notes = _test_file(model, args), list[str]()
    rows = examples_in(file, model, tokenizer_of(model, args.model), columns)
    x, y = language_data(rows, model, file.path, notes)
    say(*notes, cut_note(sum(row.was_cut for row in rows), len(rows), model, advise=False))
    trainer = Trainer(model, SoftmaxCrossEntropy(ignore_index=IGNORED))
    return trainer.evaluate(x, y, LANGUAGE_BATCH)["loss"]


def evaluate(args: Namespace) -> None:
    if args.plot:
        plots.check_plottable(args.plot)
    if generates(model := open_model(args.model)):
        loss = _language_loss(model, args)
        print(f"perplexity {math.exp(min(loss, 700)):.2f}\ntest loss {loss:.4f}")
        return
    pipeline = pipeline_of(model, args, usual_task="classify")  # as the labels say
    if pipeline.answers.task == "regress":
        raise ValueError(f"{args.model} gives values, and evaluate scores only classes and text")
    results = _text_results if pipeline.tokenizer else _pixel_results
    report = Report._of_labels(*results(pipeline, args))
    say(*remarks(report))
    if args.plot:
        report.plot(args.plot)
    print(report)
