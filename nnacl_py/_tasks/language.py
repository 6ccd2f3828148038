"""What the kinds share that tune a language model."""

import datetime
from collections.abc import Callable

from .._model.model import Model
from .._predicting.text_models import generates
from .._text.chat_template import templates_of
from .._text.layouts import COLUMNS, is_preference
from .._text.tokenizer import Tokenizer
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._language_texts import Words, language_dataset
from ..data._rows.record import Choices, field_key
from ..data._splits import split
from ..data._texts import Columns, TextPart
from .media.texts import tokenizer_for
from .options import refuse
from .setup import Setup
from .starting_model import adapted, with_trained_part

DATE_KEY = "chat_template_date"  # in metadata
BATCH_SIZE = 8


def language_columns(columns: Columns) -> Choices:
    return [*COLUMNS, (columns.text,)]


def may_generate(setup: Setup) -> bool:
    is_language_model = setup.start is not None and setup.takes_text and generates(setup.start)
    return is_language_model and "label_column" not in setup.settings


def has_language_data(setup: Setup) -> bool:
    """Data is a classifier's if it has labels, and no chats or prompts beside them."""
    if not may_generate(setup):
        return False
    records, columns = setup.parts.training.records, Columns.of(setup.settings)
    has_layout = any(all(name in row for name in names) for row in records[:1] for names in COLUMNS)
    return has_layout or not any(columns.label in row and columns.text in row for row in records)


def has_preferences(part: TextPart | None, columns: Columns) -> bool:
    """A column of texts that the user has named is learnt by itself."""
    records = part.records if part else ()
    return field_key(columns.text) == "text" and any(map(is_preference, records))


def pinned_date(model: Model) -> datetime.date | None:
    pinned = model.metadata.get(DATE_KEY)
    return datetime.date.fromisoformat(str(pinned)) if pinned else None


def check_may_generate(setup: Setup, task: str) -> None:
    if not may_generate(setup):
        raise ValueError(f"--task {task} needs a language model, and no --label-column")
    refuse(setup.options, ("pair_column", "decimal"), "is not for language models")


def language_start(
    setup: Setup, words: Words, first_trainer: Callable[[Model], Trainer]
) -> tuple[Dataset, Trainer, Tokenizer]:
    """Gives the data in its parts, and the trainer with its tokenizer."""
    assert setup.start is not None
    options, how = setup.options, setup.splitting
    dataset = split(language_dataset(setup.parts, words, how.validates), how)
    trainer = setup.resumed or first_trainer(
        with_trained_part(adapted(setup.start, options, None), options)
    )
    tokenizer = tokenizer_for(setup, trainer.model)
    # Some templates write the date, which must not change when a run is resumed a day later.
    if not trainer.steps and any("strftime_now" in t for t in templates_of(tokenizer).values()):
        trainer.model.metadata[DATE_KEY] = datetime.date.today().isoformat()
    return dataset, trainer, tokenizer
