"""What the commands say about the text that they read."""

from .._model.model import Model
from .._predicting.text_models import context_of, length_of


def cut_note(cut: int, rows: int, model: Model, advise: bool = True) -> str:
    length = length_of(model)
    advice = "; --max-length allows more" if advise and cut and length < context_of(model) else ""
    return f"{cut} of {rows} rows were cut short, at {length} tokens{advice}"
