"""A saved classifier, from photos or texts to probabilities."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._files.container import PathLike, checked_path
from .._model.meaning import meaning_of
from .._model.model import Model
from .._text.batches import TokenBatches
from .._text.files import checked_text
from .._training.advice import _last_function
from ..data._photos import Photos
from .carried import generates, length_of, takes_text, tokenizer_of
from .opening import open_model
from .pixels import Scaling, normalization_of, size_of

ROWS_AT_ONCE = 32


def _class_names(model: Model, source: str) -> list[str]:
    if not isinstance(shape := model.output_shape, tuple) or len(shape) != 1 or None in shape:
        advice = "use generate" if generates(model) else "train one from it"
        raise ValueError(f"{source} is not a classifier, but gives rows of shape {shape}; {advice}")
    count, names = max(shape[0], 2), meaning_of(model).classes
    names = [str(name) for name in names] if names is not None and checks.is_sequence(names) else []
    if len(names) > count:
        checks.warn(f"{source} names {len(names)} classes but has {count}, so they get numbers")
        names = []
    if shape[0] == 1 and not names:
        checks.warn(f"{source} has one output, which is taken to tell class 1 from class 0")
    return names + [str(number) for number in range(len(names), count)]


def _answers_each_class(model: Model) -> bool:
    config = model._origin.config if model._origin else {}
    return config.get("problem_type") == "multi_label_classification"


class Predictor:
    """A saved classifier with the preprocessing and the class names that it was trained with.

    Parameters
    ----------
    path : what ``train --output`` or ``--checkpoint`` wrote, a saved model, an ONNX file, a
        pretrained folder or a name on the hub; or a ``Model``.
    normalize : in place of the model's ``metadata["normalize"]``: ``"unit"``, ``"imagenet"``, or a
        dict of ``"mean"`` and ``"std"`` for pixels from 0 to 1.

    Attributes
    ----------
    classes : the name of each column of the results.
    model : the ``Model``.

    Examples
    --------
    >>> predictor = Predictor("pets.safetensors")
    >>> probabilities = predictor.predict(["new/1.jpg", "new/2.jpg"])
    >>> [predictor.classes[number] for number in probabilities.argmax(1)]
    ['dog', 'cat']
    """

    def __init__(self, path: PathLike | Model, *, normalize: Any = None) -> None:
        source = "the model" if isinstance(path, Model) else checked_path(path)
        self._set_up(path if isinstance(path, Model) else open_model(source), source, normalize)

    @classmethod
    def _of_opened(cls, model: Model, source: str, normalize: Any) -> "Predictor":
        predictor = object.__new__(cls)
        predictor._set_up(model, source, normalize)
        return predictor

    def _set_up(self, model: Model, source: str, normalize: Any) -> None:
        self.model, self._source = model, source
        self.classes = _class_names(model, self._source)
        self._tokenizer = tokenizer_of(model, self._source) if takes_text(model) else None
        if self._tokenizer is None and not isinstance(model.input_shape, tuple):
            raise ValueError(f"{self._source} must have one input, or a tokenizer's")
        self._normalization = normalize or normalization_of(model)
        Scaling(self._normalization or "unit").statistics()

    def __repr__(self) -> str:
        return f"<Predictor of {checks.listing(self.classes)}>"

    def predict(self, items: Iterable[Any]) -> Array:
        """The probabilities, with a row for each item and a column for each class.

        ``items`` are photos' paths or PIL images or, for a text model, strings.
        """
        is_lone = isinstance(items, (str, bytes, os.PathLike)) or not isinstance(items, Iterable)
        if is_lone:
            raise TypeError(f"items must be a list; for one item, pass [item], not {items!r:.60}")
        if not (items := list(items)):
            return np.empty((0, len(self.classes)), np.float32)
        if self._tokenizer is None:
            return self._of_pixels(self._photos(items))
        probabilities, cut = self._of_texts(items)
        if cut:
            checks.warn(f"{cut} of {len(items)} texts were cut to {length_of(self.model)} tokens")
        return probabilities

    def _photos(self, items: Sequence[Any]) -> Photos:
        if (size := size_of(self.model)) is None or self.model.input_shape[2] not in (1, 3):
            raise ValueError(
                f"{self._source} takes rows of shape {self.model.input_shape}, not photos"
            )
        photos = Photos(
            [os.fspath(i) if isinstance(i, os.PathLike) else i for i in items], size, cache_bytes=0
        )
        for number, item in enumerate(photos.paths):
            if not isinstance(item, str) and not hasattr(item, "getbands"):
                raise TypeError(
                    f"items[{number}] must be a path or a PIL image, not {type(item).__name__}"
                )
        return photos

    def _scaling(self, white: float = 255) -> Scaling:
        if self._normalization is None:
            self._normalization = "unit"
            if white > 1:
                checks.warn(
                    f"{self._source} does not say how its pixels were scaled, so 0..1 is assumed; "
                    "give normalize (--normalize), or set metadata['normalize'] before saving"
                )
        return Scaling(self._normalization, white)

    def _of_pixels(self, x: Any, white: float = 255) -> Array:
        size = size_of(self.model)
        scaled = self._scaling(white).applied(x, size, size and self.model.input_shape[2])
        return self._probabilities(self.model.predict(scaled, ROWS_AT_ONCE))

    def _of_texts(self, texts: Sequence[Any]) -> tuple[Array, int]:
        """Also how many were cut short."""
        assert self._tokenizer is not None
        if odd := [n for n, text in enumerate(texts) if not isinstance(text, str)]:
            raise TypeError(f"items[{odd[0]}] must be a string, not {texts[odd[0]]!r:.60}")
        texts = [checked_text(f"text {n}", text) for n, text in enumerate(texts, 1)]
        rows, cut = self._tokenizer.encode_framed(texts, length_of(self.model))
        x = TokenBatches(rows, self.model.input)
        order, outputs = (
            np.argsort(x.lengths, kind="stable"),
            np.empty((len(x), *self.model.output_shape)),
        )
        for start, end in batch_ranges(0, len(x), ROWS_AT_ONCE):
            outputs[order[start:end]] = self.model.forward(x[order[start:end]])
        return self._probabilities(outputs), cut

    def _probabilities(self, outputs: Array) -> Array:
        last, _ = _last_function(self.model._network, self.model.output)
        is_squashed = last in ("softmax", "sigmoid", "hsigmoid")
        if outputs.shape[1] == 1:
            outputs = np.hstack([1 - outputs if is_squashed else 0 * outputs, outputs])
        if not np.isfinite(outputs).all():
            raise ValueError(f"{self._source} gives NaN or infinite outputs")
        if _answers_each_class(self.model):
            outputs = np.exp(-np.logaddexp(0, -outputs))
        elif not is_squashed:
            outputs = np.exp(outputs - outputs.max(1, keepdims=True))
            outputs /= outputs.sum(1, keepdims=True)
        return outputs.astype(np.float32)
