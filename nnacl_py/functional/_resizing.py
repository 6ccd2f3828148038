"""Functions of images."""

from typing import Any

from .._base import checks
from .._graph.tensor import FLOAT, Tensor
from .._operations import resizing
from ._operands import tensor, whole
from ._recording import recorded


@recorded
def resize(
    x: Any, size: Any, *, interpolation: str = "nearest", align_corners: bool = False
) -> Tensor:
    """Resizes NHWC images to an integer or ``(height, width)``, as PyTorch's ``interpolate`` does.

    ``interpolation`` is ``"nearest"`` or ``"bilinear"``; neither smooths an image that shrinks.
    With ``align_corners``, bilinear resizing keeps the corner pixels' values. The height and the
    width may be dynamic sizes, from :func:`size`.
    """
    extents = size if checks.is_sequence(size) else (size, size)
    if len(extents) != 2:
        raise ValueError(f"size must be an integer or (height, width), not {len(extents)} numbers")
    if any(extent is None for extent in extents):
        raise TypeError("size holds None; for the size of a free axis use functional.size()")
    resizing.checked_interpolation(interpolation)
    if checks.flag("align_corners", align_corners) and interpolation != "bilinear":
        raise ValueError("align_corners needs interpolation='bilinear'")
    sizes = tuple(whole("size", extent, 1) for extent in extents)
    return resizing.resize(tensor(x, FLOAT), sizes, interpolation, bool(align_corners))
