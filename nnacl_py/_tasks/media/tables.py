"""Tables of numbers and categories."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._base import checks
from ..._base.arrays import Array
from ..._base.columns import Column
from ..._model.model import Model
from ..._provenance.meaning import meaning_of, record
from ..._training.progress import say
from ...data._dataset import TestSet
from ...data._labelled_rows import LabelledRows
from ...data._numbers import Notation
from ...data._rows.formats import read_rows
from ...data._rows.lines import Lines
from ...data._rows.record import Record, field_key
from ...data._splits import split
from ...data._tables import UNSEEN, TableCells, found_columns
from ...data._text_folders import files_under
from ...data._text_parts import TextParts
from ..answers import Answers
from ..options import PIXEL_FLAGS, TABLE_FLAGS, TEXT_FLAGS, DefaultName, Options, refuse
from ..setup import Setup
from ..starting_model import adapted, load_weights, with_trained_part
from .medium import Labels, Medium, Named, OutputsFor, Prepared
from .table_network import table_network, usual_epochs

ROWS_AT_ONCE = 1024


def _header(columns: Sequence[Column]) -> list[str]:
    """Gives the names by which a header is found. Any other that it lacks has its own error."""
    return [column.name for column in columns[:2]]


def _new_columns(setup: Setup, label: str) -> list[Column]:
    options, part = setup.options, setup.parts.training
    categories, ignored = (
        [field_key(name) for name in (names or "").split(",") if name.strip()]
        for names in (options.categories, options.ignore_columns)
    )
    if part.documents or ("text" in part.records[0] and "text" not in categories + ignored):
        raise ValueError(
            f"{options.data} needs a --model that reads text, such as "
            "sentence-transformers/all-MiniLM-L6-v2; or leave the text out, by --ignore-columns"
        )
    if options.model != "mlp" and not isinstance(options.model, DefaultName):
        raise ValueError(
            f"--model {options.model} takes images, but {part.name} has no column 'image' with "
            "their files; for a table of numbers and categories, leave out --model"
        )
    if not (columns := found_columns(part, label, categories, ignored, setup.parts.notes)):
        raise ValueError(
            "; ".join([f"{part.name} has no column to learn from", *setup.parts.notes])
        )
    return columns


def _described(columns: Sequence[Column]) -> list[str]:
    groups = {
        "numbers, standardised": [c.name for c in columns if c.categories is None],
        "categories": [f"{c.name} ({len(c.categories)})" for c in columns if c.categories],
        "numbers with gaps, which count as the mean": [c.name for c in columns if c.has_gaps],
    }
    return [
        f"columns of {kind}: {checks.listing(names)}" for kind, names in groups.items() if names
    ]


def _records(path: str, columns: Sequence[Column], encoding: str | None) -> Iterator[Record]:
    if isinstance(rows := read_rows(path, [_header(columns)], encoding), Lines):
        names = checks.listing([column.name for column in columns])
        raise ValueError(f"{path} is no table with the model's columns: {names}")
    return rows


class Tables(Medium):
    @staticmethod
    def prepared(setup: Setup, labels: Labels, outputs_for: OutputsFor) -> Prepared:
        options, how = setup.options, setup.splitting
        refuse(options, PIXEL_FLAGS + TEXT_FLAGS, "is not for tables of numbers and categories")
        known = setup.earlier and meaning_of(setup.earlier)
        if not setup.has_rows:
            raise ValueError(f"{setup.source} reads a table, so --data must name one")
        if known and not setup.resumed:
            refuse(options, TABLE_FLAGS, "is for a new model; a trained one keeps its columns")
        notation = Notation(options.decimal, trained=known.decimal if known else None)
        columns = (known and known.columns) or _new_columns(setup, labels.column)
        cells = TableCells(columns, notation, labels.column)
        setup.parts.unlabelled = [_header(columns)]
        whole = LabelledRows(setup.parts, cells, *labels).dataset(how.validates)
        dataset, outputs = outputs_for(split(whole, how))
        if not known:
            cells.fit(dataset.train.x)
        if setup.start is None:
            count = outputs if isinstance(outputs, int) else len(outputs)
            model = table_network(cells.columns, count, options.seed)
            if setup.weights:
                source = setup.weights_model
                load_weights(model, setup.weights, source and adapted(source, options, outputs))
        else:
            model = setup.start if setup.resumed else adapted(setup.start, options, outputs)
        model = model if setup.resumed else with_trained_part(model, options)
        shown = cells.notation(setup.parts.training.records).name
        record(model, columns=cells.columns, decimal=shown or notation.trained)
        xs = {role: cells.coded(rows.x) for role, rows in dataset.parts.items()}
        epochs = usual_epochs(len(dataset.train))
        return Prepared(dataset, model, xs, _described(cells.columns), epochs)

    @staticmethod
    def feeding(model: Model) -> list[str]:
        names = [column.name for column in meaning_of(model).columns or ()]
        return [
            f"it takes float32 of shape (batch, {len(names)}): {checks.listing(names)}",
            "give it numbers as they are, with NaN for a gap; and for a category its place in the "
            f"metadata's columns, or {UNSEEN}",
        ]

    def __init__(self, model: Model, options: Options, answers: Answers) -> None:
        reason = f"is not for a model of tables, as {options.model} is"
        refuse(options, PIXEL_FLAGS + TEXT_FLAGS, reason)
        super().__init__(model, options, answers)
        meaning = self.pipeline.meaning
        self._columns = meaning.columns or ()
        self._notation = Notation(options.decimal, trained=meaning.decimal)
        self._cells = TableCells(self._columns, self._notation)
        self._unseen = Counter[str]()

    def _answers(self, cells: Array) -> Array:
        self._unseen.update(dict(self._cells.unseen(x := self._cells.coded(cells))))
        return np.concatenate(list(self.pipeline.of_features(x)))

    def _of_records(self, records: Sequence[Record], notation: Notation) -> Array:
        return self._answers(self._cells.of(records, notation))

    def _say_unseen(self) -> None:
        if counts := [f"{name} ({count})" for name, count in self._unseen.items()]:
            say(f"cells of a category that training lacked count as none: {checks.listing(counts)}")

    def test_set(self, labels: Labels, known: Sequence[str]) -> TestSet:
        if self.options.data is None:
            raise ValueError("evaluate needs --data, but for a model of the digits")
        parts = TextParts(self.options.data, [[labels.column]], self.options.encoding)
        parts.unlabelled = [_header(self._columns)]
        cells = TableCells(self._columns, self._notation, labels.column)
        return LabelledRows(parts, cells, *labels).test_set(known)

    def of_rows(self, x: Any) -> Iterator[Array]:
        yield self._answers(x)
        self._say_unseen()

    def _of_file(self, path: str) -> Iterator[Named]:
        """A row is named by its ``id``, or else by its place."""
        rows, shown = _records(path, self._columns, self.options.encoding), None
        while records := list(itertools.islice(rows, ROWS_AT_ONCE)):
            self._cells.check(records, is_start=shown is None)
            notation = self._cells.notation(records)
            notation = notation._replace(shown=(shown := notation.shown | (shown or frozenset())))
            names = ([r.place if r.is_blank("id") else str(r.value("id"))] for r in records)
            yield from zip(names, self._of_records(records, notation))
        if shown is None:
            raise ValueError(f"{path} has no rows")

    def of_files(self) -> Iterator[Named]:
        for path in self.options.inputs:
            if not (files := list(files_under(path)) if os.path.isdir(path) else [path]):
                raise ValueError(f"{path} has no tables")
            yield from itertools.chain.from_iterable(map(self._of_file, files))
        self._say_unseen()

    def _record_of(self, number: int, item: Any) -> Record:
        names, place = [column.name for column in self._columns], f"items[{number}]"
        if isinstance(item, Mapping):
            return Record.of(place, {str(name): cell for name, cell in item.items()})
        if (
            isinstance(item, Iterable)
            and checks.is_sequence(item)
            and len(list(item)) == len(names)
        ):
            return Record(place, dict(zip(names, item)))
        raise TypeError(
            f"{place} must be a dict or a list of the {len(names)} cells {checks.listing(names)}, "
            f"not {item!r:.60}"
        )

    def of_items(self, items: list[Any]) -> Array:
        records = list(itertools.starmap(self._record_of, enumerate(items)))
        self._cells.check(records, is_start=True)
        return self._of_records(records, self._cells.notation(records))
