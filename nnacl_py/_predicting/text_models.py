"""What a model of text needs beside its weights: its tokenizer, and the lengths of its rows."""

from .._model.meaning import meaning_of
from .._model.meaning_files import files_of
from .._model.model import Model
from .._text.tokenizer import Tokenizer

USUAL_LENGTH = 512


def takes_text(model: Model) -> bool:
    return isinstance(model.input, dict) and "input_ids" in model.input


def generates(model: Model) -> bool:
    """Whether it gives a token's logits at each position."""
    return meaning_of(model).task == "generate"


def tokenizer_of(model: Model, source: str) -> Tokenizer:
    return Tokenizer(files_of(model), source, list(meaning_of(model).stop_ids or ()))


def context_of(model: Model) -> int:
    """The most tokens that a row can have."""
    return meaning_of(model).longest or USUAL_LENGTH


def length_of(model: Model) -> int:
    """Where rows are cut short. A language model would lose its answers, so it takes all it can."""
    usual = context_of(model) if generates(model) else min(context_of(model), USUAL_LENGTH)
    return meaning_of(model).max_length or usual
