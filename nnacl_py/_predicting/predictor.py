"""A saved model, from photos or texts to answers."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.arrays import Array
from .._files.container import PathLike, checked_path
from .._model.model import Model
from .opening import open_model
from .pipeline import Pipeline


class Predictor:
    """A saved model with the preprocessing and the class names that it was trained with.

    Parameters
    ----------
    path : what ``train --output`` or ``--checkpoint`` wrote, a saved model, an ONNX file, a
        pretrained folder or a name on the hub; or a ``Model``.
    normalize : how pixels are scaled: ``"unit"``, ``"imagenet"``, ``"none"``, or a dict of
        ``"mean"`` and ``"std"`` for pixels from 0 to 1.
    size : of the photos, for a model that takes any.
    task : what the outputs mean: ``"classify"``, ``"multilabel"`` or ``"regress"``.
    precision : of its products, as a ``Trainer``'s.

    ``normalize``, ``size`` and ``task`` overrule what the model has recorded, and are needed only
    where it has nothing.

    Attributes
    ----------
    classes : the name of each column of the results.
    task : the model's, or the one that was given.
    model : the ``Model``.

    Examples
    --------
    >>> predictor = Predictor("pets.safetensors")
    >>> probabilities = predictor.predict(["new/1.jpg", "new/2.jpg"])
    >>> [predictor.classes[number] for number in probabilities.argmax(1)]
    ['dog', 'cat']
    """

    def __init__(
        self,
        path: PathLike | Model,
        *,
        normalize: Any = None,
        size: int | Sequence[int] | None = None,
        task: str | None = None,
        precision: str = "float32",
    ) -> None:
        source = "the model" if isinstance(path, Model) else checked_path(path)
        self.model = path if isinstance(path, Model) else open_model(source)
        self._pipeline = Pipeline(
            self.model, source, normalize=normalize, size=size, task=task, precision=precision
        )
        self.classes, self.task = list(self._pipeline.answers.names), self._pipeline.answers.task

    def __repr__(self) -> str:
        return f"<Predictor of {checks.listing(self.classes)}>"

    def predict(self, items: Iterable[Any]) -> Array:
        """Gives a row for each item: its classes' probabilities, or a regression's values.

        ``items`` are photos' paths or PIL images or, for a text model, strings.
        """
        is_lone = isinstance(items, (str, bytes, os.PathLike)) or not isinstance(items, Iterable)
        if is_lone:
            raise TypeError(f"items must be a list; for one item, pass [item], not {items!r:.60}")
        pipeline = self._pipeline
        if not (items := list(items)):
            return np.empty((0, len(self.classes)), np.float32)
        if pipeline.tokenizer is None:
            photos = pipeline.photos(items)
            return np.concatenate(list(pipeline.of_photos(photos)))
        answers, cut = pipeline.of_texts(items)
        if cut:
            checks.warn(f"{cut} of {len(items)} texts were cut to {pipeline.length} tokens")
        return answers
