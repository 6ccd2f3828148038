"""A model between its preprocessing and its answers, for ``Predictor`` and the commands."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.framing import Framing
from .._base.normalization import statistics
from .._model.model import Model, lock_of, ports_of, runner_of
from .._provenance.meaning import meaning_of
from ..data._photos import Photos
from ..data._rows.record import checked_text
from ..data._texts import Text
from .array_scales import scaling_for
from .pixels import Scaling, fixed_size, framed, framing_of, takes_images
from .text_models import readable_length, takes_text, token_batches, tokenizer_of

ROWS_AT_ONCE = 32


def _checked_text(number: int, item: Any) -> Text:
    name = f"text {number + 1}"
    if isinstance(item, str):
        return checked_text(name, item)
    if isinstance(item, (tuple, list)) and [isinstance(text, str) for text in item] == [True] * 2:
        return checked_text(name, item[0]), checked_text(name, item[1])
    raise TypeError(f"items[{number}] must be a string, or a pair of them, not {item!r:.60}")


class Pipeline:
    """``source`` names the model in errors. ``given`` facts overrule its record, unless None.

    ``answer`` makes a batch's answers of its outputs; with ``as_logits``, of those before the
    model's own softmax or sigmoid.
    """

    def __init__(
        self,
        model: Model,
        source: str,
        precision: str | None = None,
        answer: Callable[[Array], Array] = np.asarray,
        as_logits: bool = False,
        **given: Any,
    ) -> None:
        self._precision, self._answer, self._as_logits = precision or "float32", answer, as_logits
        self.model, self.source, self._white = model, source, given.get("white")
        given = {name: value for name, value in given.items() if value is not None}
        self.meaning = meaning_of(model).with_facts(given)
        self.tokenizer = tokenizer_of(model, source) if takes_text(model) else None
        if self.tokenizer and given:
            raise ValueError(f"{next(iter(given))} is not for text models, as {source} is")
        if self.tokenizer is None and not isinstance(model.input_shape, tuple):
            raise ValueError(f"{source} must have one input, or a tokenizer's")
        if self.meaning.normalize is not None:
            statistics(self.meaning.normalize)
        self._framing = framing_of(model, self.meaning.size if "size" in given else None)
        self.length = self.meaning.max_length or readable_length(model)

    def framing(self) -> Framing:
        if not takes_images(self.model) or self.model.input_shape[2] not in (1, 3):
            raise ValueError(
                f"{self.source} takes rows of shape {self.model.input_shape}, not photos; "
                "predict reads such rows from an .npy file, and evaluate from an .npz"
            )
        if self._framing is None:
            raise ValueError(
                f"{self.source} takes images of any size, and does not say which it was trained "
                "on; give --size (in Python, size=), or set metadata['size'] before saving it"
            )
        return self._framing

    def photos(self, items: Sequence[Any]) -> Photos:
        paths = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
        for number, item in enumerate(paths):
            if not isinstance(item, str) and not hasattr(item, "getbands"):
                raise TypeError(
                    f"items[{number}] must be a path or a PIL image, not {type(item).__name__}"
                )
        return Photos(paths, self.framing(), cache_bytes=0)

    def scaling(self, x: Any, name: str, white: float | None = None) -> Scaling:
        """For the rows ``x``. ``white`` is what their format says, where it says anything."""
        meaning = self.meaning
        return scaling_for(x, name, self.source, meaning, white=white, given_white=self._white)

    def of_photos(self, photos: Any) -> Iterator[Array]:
        """The answers, a batch at a time, for the pixels that :meth:`photos` gives."""
        return self._of_framed(photos, self.scaling(photos, "the photos", 255))

    def of_rows(self, x: Any, scaling: Scaling) -> Iterator[Array]:
        """The answers, a batch at a time, for photos, arrays of images or rows of features."""
        return self._of_framed(framed(x, self._framing, scaling), scaling)

    def _of_framed(self, x: Any, scaling: Scaling) -> Iterator[Array]:
        size = fixed_size(self.model) or (self._framing and self._framing.size)
        channels = self.model.input_shape[2] if takes_images(self.model) else None
        return self.of_features(scaling.applied(x, size, channels))

    def of_features(self, x: Any) -> Iterator[Array]:
        """The answers, a batch at a time, for rows as the model takes them."""
        for start, end in batch_ranges(0, len(x), ROWS_AT_ONCE):
            yield self.of_batch(x[np.arange(start, end)])

    def cut_note(self, cut: int, rows: int) -> str:
        return f"{cut} of {rows} rows were cut short, at {self.length} tokens"

    def of_texts(self, texts: Sequence[Any]) -> tuple[Array, int]:
        """The answers, and how many texts were cut short."""
        assert self.tokenizer is not None
        checked = [_checked_text(number, text) for number, text in enumerate(texts)]
        x, cut = token_batches(checked, self.tokenizer, self.length, self.model)
        order, answers = np.argsort(x.lengths, kind="stable"), None
        for start, end in batch_ranges(0, len(x), ROWS_AT_ONCE):
            part = self.of_batch(x[order[start:end]])
            answers = (
                np.empty((len(x), *part.shape[1:]), part.dtype) if answers is None else answers
            )
            answers[order[start:end]] = part
        assert answers is not None
        return answers, cut

    def of_batch(self, batch: Any) -> Array:
        model = self.model
        if self._as_logits:
            with lock_of(model):
                (outputs,) = runner_of(model).predict(
                    *ports_of(model).checked(batch), as_logits=(0,), precision=self._precision
                )
        else:
            outputs = model.predict(batch, precision=self._precision)
        if not np.isfinite(outputs).all():
            raise ValueError(f"{self.source} gives NaN or infinite outputs")
        return self._answer(outputs)
