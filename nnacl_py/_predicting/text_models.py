"""What a model of text needs beside its weights: its tokenizer, and the lengths of its rows."""

from collections.abc import Sequence

from .._base.arrays import Array
from .._files.json_files import json_object
from .._model.model import Model
from .._provenance.meaning import meaning_of, origin_of
from .._provenance.meaning_files import files_of
from .._text.batches import TokenBatches
from .._text.text_pairs import encode_pairs
from .._text.tokenizer import Tokenizer
from .._text.tokenizer_settings import CONFIG
from ..data._texts import Text

USUAL_LENGTH = 512


def takes_text(model: Model) -> bool:
    return isinstance(model.input, dict) and "input_ids" in model.input


def generates(model: Model) -> bool:
    """Whether it gives a token's logits at each position."""
    return meaning_of(model).task == "generate"


def tokenizer_of(model: Model, source: str) -> Tokenizer:
    return Tokenizer(files_of(model), source, list(meaning_of(model).stop_ids or ()))


def check_token(token: int, vocabulary: int, place: str) -> None:
    if token >= vocabulary:
        raise ValueError(
            f"{place} has token {token}, but the model has only {vocabulary}: "
            "a token was added to its tokenizer, and its embeddings were not resized"
        )


def check_rows(rows: Sequence[Array], texts: Sequence[Text], model: Model) -> None:
    """Refuse a classifier's row that its embeddings do not reach."""
    if vocabulary := (origin := origin_of(model)) and origin.config.get("vocab_size"):
        for row, text in zip(rows, texts):
            shown = text if isinstance(text, str) else " ".join(text)
            check_token(row.max(), vocabulary, f"the text {shown[:40]!r}")


def token_batches(
    texts: Sequence[Text], tokenizer: Tokenizer, length: int, model: Model
) -> tuple[TokenBatches, int]:
    """Gives texts, or pairs of them, as an encoder's ``x``; and how many were cut short."""
    singles = [text for text in texts if isinstance(text, str)]
    if pairs := [text for text in texts if not isinstance(text, str)]:
        if singles:
            raise ValueError("the items must all be texts, or all be pairs of them")
        rows, second_starts, cut = encode_pairs(tokenizer, pairs, length)
    else:
        (rows, cut), second_starts = tokenizer.encode_framed(singles, length), None
    check_rows(rows, texts, model)
    return TokenBatches(rows, model.input, second_starts), cut


def context_of(model: Model) -> int:
    """The most tokens that a row can have."""
    return meaning_of(model).longest or USUAL_LENGTH


def readable_length(model: Model) -> int:
    """Where transformers cuts a text to classify: its tokenizer may allow less than the model."""
    config = json_object(files_of(model).get(CONFIG, "{}").encode())
    limit = config.get("model_max_length", config.get("max_len"))
    if isinstance(limit, (int, float)) and 1 <= limit < context_of(model):
        return int(limit)
    return context_of(model)


def length_of(model: Model) -> int:
    """Where rows are cut short. A language model would lose its answers, so it takes all it can."""
    usual = context_of(model) if generates(model) else min(readable_length(model), USUAL_LENGTH)
    return meaning_of(model).max_length or usual
