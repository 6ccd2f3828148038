"""``evaluate``."""

import dataclasses
import math
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.spelling import matched, spelling
from .._model.model import Model
from .._predicting.opening import open_model
from .._predicting.pipeline import Pipeline
from .._predicting.text_models import generates, tokenizer_of
from .._text.examples import IGNORED
from .._text.layouts import prompt_words
from .._text.pairs import unreferenced
from .._training import plots
from .._training.class_report import Report
from .._training.losses import SoftmaxCrossEntropy
from .._training.preference import Preference
from .._training.trainer import Trainer
from ..data._dataset import Rows, TestSet
from ..data._labelled_texts import labelled_test_set
from ..data._language_texts import language_test_set
from ..data._sources import read_test_set
from ..data._splits import unseen
from ..data._text_parts import TextParts
from ..data._texts import Columns
from .arguments import refuse
from .holding_out import fingerprint_of
from .job import pipeline_of, say, settings_of
from .language_job import examples_in, has_preferences, language_choices, language_data, words_in
from .preference_job import pairs_in
from .score_notes import remarks
from .text_notes import cut_note

LANGUAGE_BATCH = 8


def _models_numbers(found: Sequence[str], known: Sequence[str], path: str) -> Array:
    """Gives the model's number for each class of the data: by name, or else by number."""
    counting = [str(number) for number in range(len(known))]
    # Where the model's names are numbers too, one that it lacks is no position.
    for names in [known] if any(name.isdigit() for name in known) else [known, counting]:
        if len(set(names)) == len(names) and len(places := matched(found, names)) == len(found):
            return np.array([places[name] for name in found])
    if list(known) == counting and len(found) == len(known):
        say(f"the model does not name its classes, and is taken to have {checks.listing(found)}")
        return np.arange(len(known))
    unknown = [name for name in found if not matched([name], known)]
    raise ValueError(
        f"{path} has classes that the model lacks: {checks.listing(unknown)}; "
        f"the model has {checks.listing(known)}"
    )


def _fair_rows(test: TestSet, model: Model, args: Namespace) -> Rows:
    """Leaves out the rows that the model has seen, and says so."""
    rows, notes = test.rows, list(test.notes)
    if args.trained_rows:
        notes.append("rows that the model was trained on count too, and flatter it")
    elif fingerprint := fingerprint_of(model):
        rows = unseen(rows, fingerprint, notes)
    else:
        notes.append("the model has no record of its training rows, so all rows count")
    say(*notes, f"testing on {len(rows)} {rows.unit} of {rows.name}")
    return rows


def _classes(pipeline: Pipeline, found: Sequence[str]) -> list[str]:
    """A single logit may name only its own class. The data's other one is then its absence."""
    if len(names := pipeline.answers.names) > 1:
        return names
    others = [name for name in found if spelling(name) != spelling(names[0])]
    is_named = len(set(map(spelling, others))) == 1 and not others[0].isdigit()
    return [others[0] if is_named else f"not {names[0]}", *names]


def _likeliest(answers: Array) -> Array:
    return answers.argmax(1) if answers.shape[1] > 1 else (answers[:, 0] > 0.5).astype(int)


def _numbered_as(classes: Sequence[str], test: TestSet) -> TestSet:
    rows = test.rows
    if test.class_names:
        labels = _models_numbers(test.class_names, classes, rows.name)[rows.labels]
        return test._replace(rows=dataclasses.replace(rows, labels=labels))
    if (last := rows.labels.max()) >= len(classes):
        raise ValueError(f"{rows.name} has class {last}, but the model has {len(classes)} classes")
    return test


def _text_results(pipeline: Pipeline, args: Namespace) -> tuple[Array, Array, list[str]]:
    """Gives the true and the predicted classes, and their names."""
    columns = Columns.of(settings_of(args, pipeline.model.metadata))
    parts = TextParts(args.data, [columns], args.encoding)
    test = labelled_test_set(parts, columns, pipeline.answers.names)
    classes = _classes(pipeline, test.class_names or ())
    rows = _fair_rows(_numbered_as(classes, test), pipeline.model, args)
    answers, cut = pipeline.of_texts(rows.x)
    say(pipeline.cut_note(cut, len(rows)))
    return rows.labels, _likeliest(answers), classes


def _pixel_results(pipeline: Pipeline, args: Namespace) -> tuple[Array, Array, list[str]]:
    refuse(args, ("text_column", "label_column", "encoding"), "is for text models")
    if args.data is None and pipeline.answers.names != list("0123456789"):
        raise ValueError("evaluate needs --data, but for a model of the digits")
    test = read_test_set(args.data, pipeline.framing, pipeline.answers.names)
    classes, data = _classes(pipeline, test.class_names or ()), args.data or "the digits"
    scaling = pipeline.scaling(test.rows.x, data, test.white)
    rows = _fair_rows(_numbered_as(classes, test), pipeline.model, args)
    predicted = np.concatenate([_likeliest(part) for part in pipeline.of_rows(rows.x, scaling)])
    say(str(scaling))
    return rows.labels, predicted, classes


def _preference_result(model: Model, parts: TextParts, args: Namespace) -> str:
    test = _fair_rows(language_test_set(parts, prompt_words), model, args)
    rows, notes = pairs_in(test, model, tokenizer_of(model, args.model), test.name)
    say(*notes, cut_note(sum(row.was_cut for row in rows), len(rows), model, advise=False))
    scores = Trainer(model, Preference()).evaluate(*unreferenced(model, rows), LANGUAGE_BATCH // 2)
    return f"test accuracy {scores['accuracy']:.4f}"


def _language_result(model: Model, args: Namespace) -> str:
    refuse(
        args,
        ("plot", "label_column", "normalize", "size", "white"),
        f"is for classifiers, which {args.model} is not",
    )
    columns, notes = Columns.of(settings_of(args, model.metadata)), list[str]()
    parts = TextParts(args.data, language_choices(columns), args.encoding)
    if has_preferences(parts.to_test(lambda part: part), columns):
        return _preference_result(model, parts, args)
    test = _fair_rows(language_test_set(parts, words_in(columns)), model, args)
    rows = examples_in(test, model, tokenizer_of(model, args.model), columns)
    x, y = language_data(rows, model, test.name, notes)
    say(*notes, cut_note(sum(row.was_cut for row in rows), len(rows), model, advise=False))
    trainer = Trainer(model, SoftmaxCrossEntropy(ignore_index=IGNORED))
    loss = trainer.evaluate(x, y, LANGUAGE_BATCH)["loss"]
    return f"perplexity {math.exp(min(loss, 700)):.2f}\ntest loss {loss:.4f}"


def evaluate(args: Namespace) -> None:
    if args.plot:
        plots.check_plottable(args.plot)
    if generates(model := open_model(args.model)):
        print(_language_result(model, args))
        return
    pipeline = pipeline_of(model, args, usual_task="classify")  # as the labels say
    if pipeline.answers.task == "regress":
        raise ValueError(f"{args.model} gives values, and evaluate scores only classes and text")
    results = _text_results if pipeline.tokenizer else _pixel_results
    report = Report.of_labels(*results(pipeline, args))
    say(*remarks(report))
    if args.plot:
        report.plot(args.plot)
    print(report)
