"""Texts, and pairs of them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..._base import checks
from ..._base.arrays import Array
from ..._model.model import Model
from ..._predicting.text_models import context_of, length_of, token_batches, tokenizer_of
from ..._provenance.meaning import meaning_of, record
from ..._text.tokenizer import Tokenizer
from ..._training.progress import say
from ...data._dataset import TestSet
from ...data._labelled_rows import LabelledRows
from ...data._labelled_texts import LabelledTexts
from ...data._numbers import Notation
from ...data._splits import split
from ...data._text_parts import TextParts
from ...data._texts import PAIR_COLUMN, Columns, Text, texts_to_classify
from ..options import refuse
from ..setup import Setup
from ..starting_model import adapted, with_trained_part
from .medium import Labels, Medium, Named, OutputsFor, Prepared

TEXTS_AT_ONCE = 1024  # which are sorted by length, so that a batch has little padding


def cut_note(cut: int, rows: int, model: Model, advise: bool = True) -> str:
    length = length_of(model)
    advice = "; --max-length allows more" if advise and cut and length < context_of(model) else ""
    return f"{cut} of {rows} rows were cut short, at {length} tokens{advice}"


def tokenizer_for(setup: Setup, model: Model) -> Tokenizer:
    """Gives that of the model which is to be trained, after --max-length has been applied."""
    if length := setup.settings.get("max_length"):
        model.metadata["max_length"] = checks.integer("--max-length", length, 1, context_of(model))
    return tokenizer_of(model, setup.source)


class Texts(Medium):
    @staticmethod
    def prepared(setup: Setup, labels: Labels, outputs_for: OutputsFor) -> Prepared:
        assert setup.start is not None
        options, how, parts = setup.options, setup.splitting, setup.parts
        named = options.pair_column or (setup.resumed and meaning_of(setup.start).pair_column)
        columns = Columns(Columns.of(setup.settings).text, labels.column)
        texts = LabelledTexts(columns, named or None, Notation(options.decimal))
        whole = LabelledRows(parts, texts, *labels).dataset(how.validates)
        dataset, outputs = outputs_for(split(whole, how))
        model = setup.start
        if not setup.resumed:
            model = with_trained_part(adapted(model, options, outputs), options)
        tokenizer, xs, cut = tokenizer_for(setup, model), {}, 0
        for role, rows in dataset.parts.items():
            xs[role], count = token_batches(rows.x, tokenizer, length_of(model), model)
            cut += count
        record(model, max_length=length_of(model), pair_column=texts.pair)
        notes = [f"each row is the pair of {columns.text} and {texts.pair}"] * bool(texts.pair)
        notes.append(cut_note(cut, sum(map(len, xs.values())), model))
        return Prepared(dataset, model, xs, notes)

    @staticmethod
    def feeding(model: Model) -> list[str]:
        return [f"it takes {', '.join(model.input)}, each (batch, tokens)"]

    @property
    def _column(self) -> str:
        return self.options.text_column or self.pipeline.meaning.text_column or "text"

    @property
    def _pair_column(self) -> str | None:
        """Gives the one that each row must have."""
        return self.options.pair_column or self.pipeline.meaning.pair_column

    def _answers(self, texts: Sequence[Any]) -> tuple[Array, int]:
        """Only a model that ``train`` made knows whether it is for pairs."""
        meaning, source = self.pipeline.meaning, self.options.model
        are_pairs = {isinstance(text, (tuple, list)) for text in texts}
        if meaning.pair_column and False in are_pairs:
            raise ValueError(
                f"{source} was trained on pairs of texts; give a table with {meaning.pair_column}, "
                "or --text-pair (in Python, tuples of two strings)"
            )
        if meaning.split and not meaning.pair_column and True in are_pairs:
            raise ValueError(f"{source} was trained on single texts, so it cannot take pairs")
        return self.pipeline.of_texts(texts)

    def test_set(self, labels: Labels, known: Sequence[str]) -> TestSet:
        options, columns, pair = (
            self.options,
            Columns(self._column, labels.column),
            self._pair_column,
        )
        parts = TextParts(options.data, [columns], options.encoding)
        texts = LabelledTexts(columns, pair, Notation(options.decimal))
        return LabelledRows(parts, texts, *labels).test_set(known)

    def of_rows(self, x: Any) -> Iterator[Array]:
        answers, cut = self._answers(x)
        say(self.pipeline.cut_note(cut, len(x)))
        yield answers

    def _typed_texts(self) -> Iterator[tuple[Sequence[str], Text]]:
        firsts, seconds = self.options.text or (), self.options.text_pair
        if seconds is None:
            return (((text,), text) for text in firsts)
        if len(firsts) not in (1, len(seconds)):
            raise ValueError("give one --text for all --text-pair, or one for each")
        return ((pair, pair) for pair in zip(itertools.cycle(firsts), seconds))

    def of_files(self) -> Iterator[Named]:
        options, pair = self.options, self._pair_column
        refuse(options, ("decimal",), "is for tables of numbers")
        files = (texts_to_classify(p, self._column, options.encoding, pair) for p in options.inputs)
        items = itertools.chain(itertools.chain.from_iterable(files), self._typed_texts())
        count, cut, widths = 0, 0, set[int]()
        while part := list(itertools.islice(items, TEXTS_AT_ONCE)):
            names, texts = zip(*part)
            if len(widths := widths | set(map(len, names))) > 1:
                raise ValueError(f"some inputs have a {pair or PAIR_COLUMN}, and others none")
            answers, cut_here = self._answers(texts)
            count, cut = count + len(part), cut + cut_here
            yield from zip(names, answers)
        if cut:
            say(self.pipeline.cut_note(cut, count))

    def of_items(self, items: list[Any]) -> Array:
        answers, cut = self._answers(items)
        if cut:
            checks.warn(f"{cut} of {len(items)} texts were cut to {self.pipeline.length} tokens")
        return answers
