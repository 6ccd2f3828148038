"""A saved model, from photos, texts or a table's rows to answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base import checks
from .._compiler.precision import checked_precision
from .._files.container import PathLike, checked_path
from .._model.model import Model
from .._predicting.opening import open_model
from .kinds import answerer_of
from .options import Options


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
    prompt_name : for an embedding model, which of its prompts goes before each text.

    ``normalize``, ``size`` and ``task`` overrule what the model has recorded, and are needed only
    where it has nothing.

    Attributes
    ----------
    classes : the name of each column of the results, each label of entities, or each mask's number.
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
        prompt_name: str | None = None,
    ) -> None:
        source = "the model" if isinstance(path, Model) else checked_path(path)
        self.model = path if isinstance(path, Model) else open_model(source)
        precision = checked_precision(precision)
        options = Options(
            source, task, precision, normalize=normalize, size=size, prompt_name=prompt_name
        )
        kind, self._answerer = answerer_of(self.model, options)
        self.classes, self.task = list(self._answerer.classes), kind.name

    def __repr__(self) -> str:
        return f"<Predictor of {checks.listing(self.classes) or self.task}>"

    def predict(self, items: Iterable[Any]) -> Any:
        """Gives the answer for each item, such as a row of probabilities or a regression's value.

        ``items`` are what the model was trained on: photos' paths or PIL images; strings, or
        tuples of two; or a table's rows, as dicts, lists of cells or a pandas ``DataFrame``.
        """
        is_lone = isinstance(items, (str, bytes, os.PathLike, Mapping))
        if is_lone or not isinstance(items, Iterable):
            raise TypeError(f"items must be a list; for one item, pass [item], not {items!r:.60}")
        rows = items.to_dict("records") if hasattr(items, "columns") else items  # type: ignore[attr-defined]
        return self._answerer.of_items(list(rows))
