"""What the commands say about the text that they read."""

from .._model.model import Model
from .._predicting.carried import context_of, length_of
from .texts import TextFile


def cut_note(cut: int, rows: int, model: Model, advise: bool = True) -> str:
    length = length_of(model)
    advice = "; --max-length allows more" if advise and cut and length < context_of(model) else ""
    return f"{cut} of {rows} rows were cut short, at {length} tokens{advice}"


def split_note(train: TextFile, test: TextFile | None, held_out: str = "every fifth row") -> str:
    if test is None:
        return f"training on {train.path}, with {held_out} held out for testing"
    return f"training on {train.path}, testing on {test.path}"
