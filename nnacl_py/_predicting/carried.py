"""What a text model carries: a pretrained checkpoint's small files, and its limits."""

from typing import Any

from .._base import checks
from .._model.carrying import travelling_metadata
from .._model.model import Model
from .._text.tokenizer import Tokenizer

USUAL_LENGTH = 512


def takes_text(model: Model) -> bool:
    return isinstance(model.input, dict) and "input_ids" in model.input


def generates(model: Model) -> bool:
    """Whether it gives a token's logits at each position."""
    if model._origin is not None:
        return model._origin.task == "generate"
    return model.metadata.get("task") == "generate"


def _entry(model: Model, key: str, kind: type) -> Any:
    """Empty if it is of another kind: a user's own metadata may have the same key."""
    value = travelling_metadata(model).get(key)
    return value if isinstance(value, kind) else kind()


def files_of(model: Model) -> dict[str, str]:
    return {name: text for name, text in _entry(model, "files", dict).items() if type(text) is str}


def tokenizer_of(model: Model, source: str) -> Tokenizer:
    return Tokenizer(files_of(model), source, _entry(model, "end_ids", list))


def context_of(model: Model) -> int:
    """The most tokens that a row can have."""
    return _entry(model, "longest", int) or USUAL_LENGTH


def length_of(model: Model) -> int:
    """Where rows are cut short."""
    usual = min(context_of(model), USUAL_LENGTH)
    return checks.integer("max_length", _entry(model, "max_length", int) or usual)
