"""The layer that turns token ids into vectors."""

from typing import Any

import numpy as np

from .. import functional
from .._base import checks
from .._base.arrays import Array
from .._base.checks import Shape
from .._graph.composite import Site
from .._graph.sizes import Sizes
from .._graph.tensor import INT, Tensor
from .._operations.gathering import LookUp
from ._builtin import Arrays, BuiltinLayer, Declared


class _Table(Declared):
    """Draws normal values, as PyTorch does."""

    padding_idx: int | None = None

    def initial(self, rng: "np.random.Generator") -> Array:
        table = rng.standard_normal(self.shape, np.float32)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        return table


class Embedding(BuiltinLayer):
    """Gives each integer id its row of the weight, which is ``(vocabulary, width)``.

    The row ``padding_idx`` starts as zeros, and gets no gradient from being looked up. An id that
    is negative or out of range is a ``ValueError``.

    >>> tokens = Embedding(1000, 64)
    >>> x = tokens(Input((None,), dtype="int32"))
    >>> logits = tokens.attend(x)
    """

    _takes_any_type = _takes_integers = True
    _shape_to_build = (1,)

    def __init__(
        self,
        vocabulary: int,
        width: int,
        *,
        padding_idx: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.vocabulary = size = checks.integer("vocabulary", vocabulary)
        self.width = checks.integer("width", width)
        self.padding_idx = (
            None
            if padding_idx is None
            else checks.integer("padding_idx", padding_idx, -size, size - 1) % size
        )
        self._weight_shapes = {"weight": checks.shape("the weight", (size, width), batched=False)}

    def attend(self, x: Tensor) -> Tensor:
        """Computes ``x @ weight.T``: a head that is tied to this embedding."""
        return functional.matmul(x, self.weight("weight").T)

    def output_shape(self, input_shape: Any) -> Shape:
        return self._traced_shape(input_shape, [INT])

    def _declare(self, shape: Sizes) -> dict[str, Declared]:
        table = _Table((self.vocabulary, self.width), fan_in=1)
        table.padding_idx = self.padding_idx
        return {"weight": table}

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        if inputs[0].dtype != INT:
            raise TypeError(f"{self!r} takes int32 ids, not {inputs[0].dtype}; give dtype='int32'")
        return LookUp(0, self.padding_idx)(x=arrays["weight"], indices=inputs[0])
