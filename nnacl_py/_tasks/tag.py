"""``tag``: the names in a text, or any other spans that tags on its words mark."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .._base import checks
from .._base.spelling import matched
from .._base.tables import Table
from .._base.tags import OUTSIDE, entities_in, parts_of
from .._model.model import Model
from .._predicting.pipeline import Pipeline
from .._predicting.tagging import Tagger
from .._predicting.text_models import length_of
from .._provenance.meaning import meaning_of, record
from .._text.examples import IGNORED
from .._training.losses import SoftmaxCrossEntropy
from .._training.trainer import Trainer
from ..data._dataset import Dataset, Rows, TestSet
from ..data._rows.record import Choices
from ..data._splits import split
from ..data._tagged_texts import COLUMNS, Sentence, tag_names, tagged_rows
from ..data._text_parts import TextParts
from ..data._texts import TextPart, columns_of
from .holding_out import check_names, fair_rows, job_on
from .kind import Kind, Line, Result
from .media.lone_texts import checked_items, given_texts, has_columns, text_start
from .media.texts import tokenizer_for
from .options import Options
from .panels import bars
from .recipe import further_trainer, new_trainer
from .setup import Job, Setup
from .starting_model import adapted_to, with_trained_part

LOSS = SoftmaxCrossEntropy(ignore_index=IGNORED)


def _choices(settings: dict[str, Any]) -> Choices:
    words, tags = settings.get("text_column"), settings.get("label_column")
    return list(dict.fromkeys((words or usual[0], tags or usual[1]) for usual in COLUMNS))


def _rows(part: TextPart, choices: Choices) -> Rows:
    return tagged_rows(part, columns_of(part, choices) or choices[0])


def _held_out_rows(part: TextPart, choices: Choices) -> Rows | None:
    """A test part may have its words alone."""
    return _rows(part, choices) if columns_of(part, choices) or part.documents else None


def _labels(classes: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(parts_of(tag)[1] for tag in classes if tag != OUTSIDE))


class _Answerer:
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        if not (tags := meaning_of(model).classes) or model.output_shape != (None, len(tags)):
            raise ValueError(f"{options.model} does not give a named tag for each token")
        self.classes = _labels(tags)
        pipeline = Pipeline(model, options.model, options.precision)
        self.tagger = Tagger(pipeline, tags, length_of(model))

    def of_items(self, items: list[Any]) -> list[list[dict[str, Any]]]:
        return self.tagger.entities(checked_items(items))

    def of_files(self) -> Iterator[Line]:
        count = 0
        for names, texts in given_texts(self._model, self._options):
            if not count:
                yield Line(["input", "entity", "label", "start", "end", "score"])
            for name, text, entities in zip(names, texts, self.tagger.entities(texts)):
                count += 1
                for label, start, end, score in map(dict.values, entities):
                    place = str(count) if name == text else name
                    yield Line(
                        [place, text[start:end], label], [f"{start}", f"{end}", f"{score:.4f}"]
                    )

    def scored(self, sentences: Sequence[Sentence]) -> Result:
        """An entity is right only with its label and both its ends, as in CoNLL's scorer."""
        given = [entities_in(sentence.tags) for sentence in sentences]
        places = matched((entity.label for own in given for entity in own), self.classes)
        spelt = {label: self.classes[place] for label, place in places.items()}
        true, found, right = Counter[str](), Counter[str](), Counter[str]()
        for own, tags in zip(given, self.tagger.tags(sentences)):
            expected = {e._replace(label=spelt.get(e.label, e.label)) for e in own}
            answered = set(entities_in(tags))
            for counts, entities in (
                (true, expected),
                (found, answered),
                (right, answered & expected),
            ):
                counts.update(entity.label for entity in entities)
        labels, rows = sorted(true | found), [("Entity", "Precision", "Recall", "F1", "Count")]
        scores = [2 * right[label] / (true[label] + found[label]) for label in labels]
        for label, f1 in zip(labels, scores):
            precision, recall = (right[label] / max(counts[label], 1) for counts in (found, true))
            rows.append((label, f"{precision:.3f}", f"{recall:.3f}", f"{f1:.3f}", str(true[label])))
        unknown = sorted(true.keys() - self.classes)
        return Result(
            f"test f1 {2 * right.total() / max(true.total() + found.total(), 1):.4f}",
            Table(rows, 1).as_text().splitlines(),
            [f"the model has no tags for {checks.listing(unknown)}"] * bool(unknown),
            bars("F1 by entity", labels, scores),
        )


class Tag(Kind):
    name, flags = "tag", ("freeze",)

    def columns(self, setup: Setup) -> Choices:
        """Columns that the user names are a classifier's, unless the task is settled."""
        settings = setup.settings if setup.options.task == self.name else {}
        return _choices(settings) if setup.takes_text else []

    def fits(self, setup: Setup) -> bool:
        return has_columns(setup, COLUMNS)

    def job(self, setup: Setup) -> Job:
        start, options, choices = (
            text_start(setup, self.name),
            setup.options,
            _choices(setup.settings),
        )
        parts, how = setup.parts, setup.splitting
        train = _rows(parts.training, choices)
        held_out = parts.held_out(lambda part: _held_out_rows(part, choices), how.validates)
        dataset = split(Dataset(train, *held_out, tag_names(train), parts.notes), how)
        check_names(dataset, setup.resumed)
        if (trainer := setup.resumed) is None:
            model = adapted_to(self.name, start, options, dataset.class_names)
            trainer = new_trainer(with_trained_part(model, options), options, LOSS)
        model = trainer.model
        tokenizer_for(setup, model)
        record(model, task=self.name, classes=dataset.class_names, max_length=length_of(model))
        tagger = _Answerer(model, Options(setup.source)).tagger
        sets = {role: tagger.examples(rows.x) for role, rows in dataset.parts.items()}
        labels = checks.listing(_labels(dataset.class_names or ()), 20)
        notes = [*dataset.notes, f"{dataset.sizes()}, with the entities {labels}"]
        if more := max(len(sets["training"][0]) - len(dataset.train), 0):
            notes.append(f"long rows go in windows of {length_of(model)} tokens, which adds {more}")
        return job_on(dataset, trainer, sets, notes)

    def trainer(self, model: Model) -> Trainer:
        return further_trainer(model, LOSS)

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        return _Answerer(job.trainer.model, Options("the model")).scored(test[1].sentences)

    def evaluated(self, model: Model, options: Options) -> Result:
        answerer, choices = _Answerer(model, options), _choices(options.settings(model.metadata))
        parts = TextParts(options.data, choices, options.encoding)
        rows = parts.to_test(lambda part: _held_out_rows(part, choices))
        test = TestSet(rows or _rows(parts[parts.names[0]], choices), None, parts.notes)
        return answerer.scored(fair_rows(test, model, options).x)

    def answerer(self, model: Model, options: Options) -> _Answerer:
        return _Answerer(model, options)
