"""ONNX's operators as layers and functions. Each takes the node and then its inputs."""

from collections.abc import Callable
from typing import Any

from . import (
    activations,
    arithmetic,
    attention,
    constants,
    elementwise,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)

# These take constants and free sizes too, and give the like.
FOLDING: dict[str, Callable[..., Any]] = {
    **arithmetic.OPERATORS,
    **constants.OPERATORS,
    **elementwise.OPERATORS,
    **indexing.OPERATORS,
    **reductions.OPERATORS,
    **shapes.OPERATORS,
}
# The first input of the others is always a tensor.
OPERATORS: dict[str, Callable[..., Any]] = {
    **FOLDING,
    **activations.OPERATORS,
    **attention.OPERATORS,
    **norms.OPERATORS,
    **products.OPERATORS,
    **recurrent.OPERATORS,
    **resizing.OPERATORS,
    **windows.OPERATORS,
}
