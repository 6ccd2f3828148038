"""``evaluate``."""

import math
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._model.model import Model
from .._predicting.carried import generates, takes_text, tokenizer_of
from .._predicting.opening import open_model
from .._predicting.pixels import size_of
from .._predicting.predictor import Predictor
from .._text.examples import IGNORED
from .._training import plots
from .._training.losses import SoftmaxCrossEntropy
from .._training.report import Report
from .._training.trainer import Trainer
from .arguments import refuse
from .job import say, settings_of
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
    refuse(args, ("normalize",), "is not for text models")
    columns = Columns.of(settings_of(args, model.metadata))
    train, test = text_files(args.data)
    return read_text_file(str(test or train), columns), columns


def _text_results(predictor: Predictor, args: Namespace) -> tuple[Array, Array]:
    """The true classes, and the probabilities."""
    file, columns = _test_file(predictor.model, args)
    texts, labels = labelled_texts(file, columns)
    names = class_names(labels)
    truth = _models_numbers(names, predictor.classes, file.path)[numbered(labels, names)]
    say(f"testing on all {len(texts)} rows of {file.path}")
    probabilities, cut = predictor._of_texts(texts)
    say(cut_note(cut, len(texts), predictor.model, advise=False))
    return truth, probabilities


def _pixel_results(predictor: Predictor, args: Namespace) -> tuple[Array, Array]:
    refuse(args, ("text_column", "label_column"), "is for text models")
    if args.data is None and predictor.classes != list("0123456789"):
        raise ValueError("evaluate needs --data, but for a model of the digits")
    test = read_test_set(args.data, size_of(predictor.model), predictor.model.metadata)
    truth, data = test.labels, args.data or "the digits"
    if test.class_names:
        truth = _models_numbers(test.class_names, predictor.classes, data)[truth]
    elif truth.max() >= len(predictor.classes):
        raise ValueError(
            f"{data} has class {truth.max()}, but the model has {len(predictor.classes)} classes"
        )
    probabilities = predictor._of_pixels(test.x, test.white)
    say(*test.notes, str(predictor._scaling(test.white)))
    return truth, probabilities


def _language_loss(model: Model, args: Namespace) -> float:
    refuse(args, ("plot", "label_column"), f"is for classifiers, which {args.model} is not")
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
    predictor = Predictor._of_opened(model, args.model, args.normalize)
    results = _text_results if takes_text(model) else _pixel_results
    truth, probabilities = results(predictor, args)
    report = Report._of_labels(truth, probabilities.argmax(1), predictor.classes)
    say(*remarks(report))
    if args.plot:
        report.plot(args.plot)
    print(report)
