"""A data set that changes another's rows as they are read."""

from typing import Any

import numpy as np

from .._base.batches import indexable
from .._base.checks import Shape
from .._base.reading import read_rows


class View:
    def __init__(self, x: Any) -> None:
        self._x = indexable("x", x)

    @property
    def classes(self) -> Any:
        """Gives the classes of ``x``, where it has them."""
        return self._x.classes

    @property
    def shape(self) -> Shape:
        return (len(self), *read_rows(self, np.arange(min(len(self), 1))).shape[1:])

    @property
    def _labelled_folder(self) -> Any:
        return getattr(self._x, "_labelled_folder", None)

    def _origins(self) -> list[Any]:
        return [self._x]

    def __len__(self) -> int:
        return len(self._x)
