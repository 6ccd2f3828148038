"""What the kinds share whose items are single texts, and whose answers are no row of classes."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..._model.model import Model
from ..._predicting.text_models import takes_text
from ..._provenance.meaning import meaning_of
from ...data._rows.record import Choices, checked_text
from ...data._texts import columns_of, texts_to_classify
from ..options import Options, refuse
from ..setup import Setup
from .texts import TEXTS_AT_ONCE

NO_PAIRS = "is for pairs of texts, and this model takes one at a time"


def text_start(setup: Setup, task: str) -> Model:
    if setup.start is None or not takes_text(setup.start):
        raise ValueError(
            f"the task {task} needs a --model that reads text, such as "
            "sentence-transformers/all-MiniLM-L6-v2"
        )
    return setup.start


def has_columns(setup: Setup, choices: Choices) -> bool:
    """Without a model of text, a table that also has labels is one of numbers and categories."""
    if not (setup.has_rows and columns_of(part := setup.parts.training, choices)):
        return False
    return setup.takes_text or not columns_of(part, [[setup.settings.get("label_column", "label")]])


def checked_items(items: list[Any]) -> list[str]:
    if odd := [number for number, item in enumerate(items) if not isinstance(item, str)]:
        raise TypeError(f"items[{odd[0]}] must be a string, not {items[odd[0]]!r:.60}")
    return [checked_text(f"text {number}", text) for number, text in enumerate(items, 1)]


def given_texts(model: Model, options: Options) -> Iterator[tuple[list[str], list[str]]]:
    """Gives the names and the texts of ``predict``'s inputs, some at a time."""
    refuse(options, ("text_pair", "pair_column"), NO_PAIRS)
    column = options.text_column or meaning_of(model).text_column or "text"
    files = (texts_to_classify(path, column, options.encoding) for path in options.inputs)
    typed = (((text,), text) for text in options.text or ())
    items = itertools.chain(itertools.chain.from_iterable(files), typed)
    while part := list(itertools.islice(items, TEXTS_AT_ONCE)):
        if any(names[1:] for names, _ in part):
            raise ValueError(f"a column text_pair {NO_PAIRS}")
        yield [names[0] for names, _ in part], checked_items([text for _, text in part])
