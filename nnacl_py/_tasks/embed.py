"""``embed``: a vector for each text, which lies near those of the texts that match it."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._files.npy import writing_rows
from .._model.model import Model
from .._predicting.embedding import Embedder
from .._predicting.opening import is_pretrained
from .._predicting.pipeline import Pipeline
from .._pretrained.loading import from_pretrained
from .._provenance.meaning import meaning_of, origin_of, record
from .._provenance.origin import MODULES
from .._text.sentences import MatchBatches
from .._training.contrastive import in_batch_negatives
from .._training.graph_loss import GraphLoss
from .._training.progress import say
from ..data._dataset import Dataset, TestSet
from ..data._matches import COLUMNS, match_rows, without_reversed
from ..data._rows.record import Choices
from ..data._splits import split
from ..data._text_parts import TextParts
from .holding_out import fair_rows, job_on
from .kind import Kind, Line, Result
from .media.lone_texts import checked_items, given_texts, has_columns, text_start
from .media.texts import tokenizer_for
from .options import Options, refuse
from .panels import bars
from .recipe import new_trainer
from .setup import Job, Setup
from .starting_model import adapted_to, with_trained_part

DEPTHS = (1, 3, 10)
COLUMN_FLAGS = ("text_column", "pair_column", "label_column")
FIXED_COLUMNS = "is not for embeddings, whose columns are anchor, positive and negative"


def _embedder(model: Model, options: Options) -> Embedder:
    """A published model is opened as a body, since training may need no more of it."""
    if meaning_of(model).task != "embed" and is_pretrained(options.model):
        model = from_pretrained(options.model, "embed")
    return Embedder(Pipeline(model, options.model, options.precision))


def _scored(embedder: Embedder, x: MatchBatches) -> Result:
    ranks, answers = embedder.ranks(x)
    recalls = [float(np.mean(ranks <= depth)) for depth in DEPTHS]
    others = ", ".join(f"at {depth} {recall:.4f}" for depth, recall in zip(DEPTHS[1:], recalls[1:]))
    details = [f"{len(ranks)} anchors choose among {answers} answers: recall {others}"]
    panel = bars(f"Recall among {answers} answers", [f"at {depth}" for depth in DEPTHS], recalls)
    return Result(f"test recall {recalls[0]:.4f}", details, panel=panel)


class _Answerer:
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options, self._embedder = model, options, _embedder(model, options)
        self._prompt, self.classes = self._embedder.encoder.prompt(options.prompt_name), list[str]()

    def of_items(self, items: list[Any]) -> Array:
        embedder, earlier = self._embedder, self._embedder.cut
        vectors = embedder.vectors(checked_items(items), self._prompt)
        if cut := embedder.cut - earlier:
            checks.warn(
                f"{cut} of {len(items)} texts were cut to {embedder.encoder.longest} tokens"
            )
        return vectors

    def of_files(self) -> Iterator[Line]:
        if not (path := self._options.answers_path or "").lower().endswith(".npy"):
            raise ValueError("predict writes vectors to a file; give --output NAME.npy")
        if os.path.lexists(path):
            raise ValueError(f"{path} exists, so it is not replaced; name another --output")
        row = 0
        with writing_rows(path) as write:
            for names, texts in given_texts(self._model, self._options):
                write(self._embedder.vectors(texts, self._prompt))
                if not row:
                    yield Line(["input", "row"])
                yield from (Line([name], [str(number)]) for number, name in enumerate(names, row))
                row += len(names)
        say(
            *[self._embedder.cut_note()] * bool(self._embedder.cut),
            f"saved {row} vectors in {path}",
        )


class Embed(Kind):
    name, batch_size, answer_flags = "embed", 32, ("answers_path", "prompt_name")

    def columns(self, setup: Setup) -> Choices:
        return COLUMNS if setup.takes_text else []

    def fits(self, setup: Setup) -> bool:
        return has_columns(setup, COLUMNS)

    def claims(self, model: Model) -> bool:
        task, origin = meaning_of(model).task, origin_of(model)
        return task == self.name or (
            task == "features" and bool(origin and MODULES in origin.files)
        )

    def job(self, setup: Setup) -> Job:
        start, options = text_start(setup, self.name), setup.options
        refuse(options, COLUMN_FLAGS, FIXED_COLUMNS)
        parts, how = setup.parts, setup.splitting
        train, held_out = match_rows(parts.training), parts.held_out(match_rows, how.validates)
        train = without_reversed(train, held_out, parts.notes)
        dataset = split(Dataset(train, *held_out, notes=parts.notes), how)
        if options.batch_size == 1 and not any(row[2:] for row in train.x):
            raise ValueError("--batch-size must be above 1: a row's negatives are the other rows")
        if (trainer := setup.resumed) is None:
            model = with_trained_part(adapted_to(self.name, start, options), options)
            trainer = new_trainer(model, options, GraphLoss(in_batch_negatives))
        tokenizer_for(setup, model := trainer.model)
        record(model, task=self.name)
        embedder = _embedder(model, Options(setup.source))
        sets = {role: embedder.examples(rows.x) for role, rows in dataset.parts.items()}
        # A loss can be saved once it has been given a batch.
        x, y = sets["training"]
        trainer.evaluate(x[np.arange(1)], y[np.arange(1)])
        notes = [*dataset.notes, dataset.sizes(), embedder.cut_note()]
        return job_on(dataset, trainer, sets, notes)

    def before_training(self, job: Job, test: tuple[Any, Any]) -> list[str]:
        return [
            f"before training, the test recall is {self.tested(job, test).last_line.split()[-1]}"
        ]

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        return _scored(_embedder(job.trainer.model, Options("the model")), test[0])

    def evaluated(self, model: Model, options: Options) -> Result:
        refuse(options, COLUMN_FLAGS, FIXED_COLUMNS)
        embedder, parts = (
            _embedder(model, options),
            TextParts(options.data, COLUMNS, options.encoding),
        )
        rows = parts.to_test(match_rows) or match_rows(parts[parts.names[0]])
        x, _ = embedder.examples(fair_rows(TestSet(rows, None, parts.notes), model, options).x)
        say(embedder.cut_note())
        return _scored(embedder, x)

    def answerer(self, model: Model, options: Options) -> _Answerer:
        return _Answerer(model, options)
