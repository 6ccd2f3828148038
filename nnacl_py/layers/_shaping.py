"""Layers that change shapes and have no weights."""

import math
from collections.abc import Sequence

from .._base import checks
from .._graph.composite import Site
from .._graph.sizes import quotient, volume
from .._graph.tensor import Tensor
from .._operations.elementwise import promoted
from .._operations.resizing import checked_interpolation, resize
from .._operations.shaping import concat, pad, reshape
from .._operations.window import IntOrPair, checked_pads
from ._activation import channels
from ._builtin import Arrays, BuiltinLayer


class View(BuiltinLayer):
    _takes_any_type = True


class Flatten(View):
    """Joins all axes after the batch, in HWC order.

    Examples
    --------
    >>> Flatten()(Input((4, 4, 8))).shape
    (None, 128)
    """

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        rows, *others = inputs[0].sizes
        return reshape(inputs[0], (rows, volume(others)))


class Reshape(View):
    """Gives each row a new shape.

    Parameters
    ----------
    shape : int or sequence of int
        Leaves out the batch axis. One size may be -1.

    Examples
    --------
    >>> Reshape((4, -1))(Input((128,))).shape
    (None, 4, 32)
    """

    def __init__(self, shape: int | Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        sizes = tuple(shape) if checks.is_sequence(shape) else (shape,)  # type: ignore[arg-type]
        self.shape = tuple(checks.integer("shape", size, -1, checks.MAX_ELEMENTS) for size in sizes)
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(f"shape may hold no 0 and at most one -1, not {self.shape}")

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        checks.shape("shape", [1] * len(self.shape), batched=False)  # before they are multiplied
        rows, *others = inputs[0].sizes
        times, rest = quotient(tuple(others), tuple(map(abs, self.shape)))
        if rest != 0 or (-1 not in self.shape and times != 1):
            raise ValueError(f"shape does not fit rows of shape {tuple(others)}")
        return reshape(inputs[0], (rows, *[times if n == -1 else n for n in self.shape]))


class Pad(BuiltinLayer):
    """Borders images with zeros.

    Parameters
    ----------
    padding : int, (h, w) or ((top, bottom), (left, right))

    Examples
    --------
    >>> Pad(2)(Input((28, 28, 1))).shape
    (None, 32, 32, 1)
    """

    def __init__(self, padding: int | Sequence[IntOrPair], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding = checked_pads(padding)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        checks.image_shape("the input", inputs[0].sizes)
        return pad(inputs[0], ((0, 0), *self.padding, (0, 0)))


class UpSampling2D(BuiltinLayer):
    """Enlarges images by whole factors. For any other size, see ``functional.resize``.

    Parameters
    ----------
    size : int or (h, w)
        The factors.
    interpolation : "nearest" or "bilinear"
        The second is PyTorch's with ``align_corners=False``.

    Examples
    --------
    >>> UpSampling2D(2, interpolation="bilinear")(Input((16, 16, 8))).shape
    (None, 32, 32, 8)
    """

    def __init__(
        self, size: IntOrPair = 2, *, interpolation: str = "nearest", name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.size = checks.pair("size", size)
        self.interpolation = checked_interpolation(interpolation)

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        sizes = tuple(n * factor for n, factor in zip(inputs[0].sizes[1:], self.size))
        return resize(inputs[0], sizes, self.interpolation)


class Concatenate(BuiltinLayer):
    """Joins a list of inputs along the last axis.

    Examples
    --------
    >>> Concatenate()([Input((8,)), Input((4,))]).shape
    (None, 12)
    """

    _inputs = (1, math.inf)
    _takes_any_type = True

    def _call(self, site: Site, arrays: Arrays, *inputs: Tensor) -> Tensor:
        channels(inputs[0].sizes)
        return concat(promoted(inputs), inputs[0].ndim - 1)
