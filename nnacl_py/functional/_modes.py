"""What differs between training and predicting."""

from typing import Any

from .._graph.composite import current_site
from .._graph.tensor import BOOL, Tensor
from .._operations.summing import broadcast_shapes, broadcast_to
from ._operands import operands
from ._recording import recorded


@recorded
def in_training(x1: Any, x2: Any) -> Tensor:
    """Gives ``x1`` in training, and ``x2`` outside it. The other is not computed."""
    a, b = operands(BOOL, x1=x1, x2=x2)
    site = current_site()
    assert site is not None
    return broadcast_to(a if site.training else b, broadcast_shapes(a.sizes, b.sizes))
