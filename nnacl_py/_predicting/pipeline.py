"""A model between its preprocessing and its answers, for ``Predictor`` and the commands."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.batches import batch_ranges
from .._base.framing import Framing
from .._base.normalization import statistics
from .._compiler.precision import checked_precision
from .._model.model import Model, lock_of, ports_of, runner_of
from .._provenance.meaning import meaning_of
from .._text.batches import TokenBatches
from ..data._photos import Photos
from ..data._rows.record import checked_text
from .answers import answers_of
from .array_scales import scaling_for
from .pixels import Scaling, fixed_size, framed, framing_of, takes_images
from .text_models import check_rows, readable_length, takes_text, tokenizer_of

ROWS_AT_ONCE = 32


class Pipeline:
    """``source`` names the model in errors. ``given`` facts overrule its record, unless None."""

    def __init__(
        self,
        model: Model,
        source: str,
        usual_task: str | None = None,
        precision: str = "float32",
        **given: Any,
    ) -> None:
        self._precision = checked_precision(precision)
        self.model, self.source, self._white = model, source, given.get("white")
        self.answers = answers_of(model, source, given.pop("task", None), usual_task)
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
        scaled = scaling.applied(x, size, channels)
        for start, end in batch_ranges(0, len(scaled), ROWS_AT_ONCE):
            yield self._of_batch(scaled[np.arange(start, end)])

    def cut_note(self, cut: int, rows: int) -> str:
        return f"{cut} of {rows} rows were cut short, at {self.length} tokens"

    def of_texts(self, texts: Sequence[Any]) -> tuple[Array, int]:
        """The answers, and how many texts were cut short."""
        assert self.tokenizer is not None
        if odd := [n for n, text in enumerate(texts) if not isinstance(text, str)]:
            raise TypeError(f"items[{odd[0]}] must be a string, not {texts[odd[0]]!r:.60}")
        texts = [checked_text(f"text {n}", text) for n, text in enumerate(texts, 1)]
        rows, cut = self.tokenizer.encode_framed(texts, self.length)
        check_rows(rows, texts, self.model)
        x = TokenBatches(rows, self.model.input)
        order = np.argsort(x.lengths, kind="stable")
        answers = np.empty((len(x), len(self.answers.names)), np.float32)
        for start, end in batch_ranges(0, len(x), ROWS_AT_ONCE):
            answers[order[start:end]] = self._of_batch(x[order[start:end]])
        return answers, cut

    def _of_batch(self, batch: Any) -> Array:
        model = self.model
        if self.answers.skips_ending:
            with lock_of(model):
                (outputs,) = runner_of(model).predict(
                    *ports_of(model).checked(batch), as_logits=(0,), precision=self._precision
                )
        else:
            outputs = model.predict(batch, precision=self._precision)
        if not np.isfinite(outputs).all():
            raise ValueError(f"{self.source} gives NaN or infinite outputs")
        return self.answers.of(outputs)
