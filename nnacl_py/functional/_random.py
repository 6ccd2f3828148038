"""Noise, which follows the seed and changes with each training step, as dropout does."""

from typing import Any

from .._base import checks
from .._graph.composite import Site, current_site
from .._graph.sizes import differ
from .._graph.tensor import FLOAT, Tensor
from .._operations.elementwise import astype, compare, multiply, scale
from .._operations.random import Uniform
from .._operations.summing import broadcast_shapes
from ._operands import tensor
from ._recording import recorded


def _site() -> Site:
    site = current_site()
    assert site is not None
    return site


@recorded
def random_uniform_like(x: Any) -> Tensor:
    """Draws values of x's shape from 0 to below 1, outside training too."""
    return Uniform(tensor(x).sizes, _site())()


@recorded
def random_bernoulli_like(x: Any, p: Any) -> Tensor:
    """Draws floats of x's shape that are 1 with probability p and else 0, outside training too.

    p may be a tensor.
    """
    drawn = random_uniform_like(x)
    p = tensor(checks.finite("p", p, 0, 1) if isinstance(p, (int, float)) else p, FLOAT, "p")
    if differ(broadcast_shapes(drawn.sizes, p.sizes), drawn.sizes):
        raise ValueError(f"p must broadcast to x's shape {drawn.sizes}, but is {p.sizes}")
    return astype(compare("less", drawn, p), FLOAT)


@recorded
def stochastic_depth(x: Any, rate: float) -> Tensor:
    """Zeroes each whole row with probability ``rate`` in training, and scales up the rest."""
    x, kept = tensor(x, FLOAT), 1 - checks.finite("rate", rate, 0, 1)
    if kept == 1 or not _site().training:
        return x
    rows = Uniform((*x.sizes[:1], *[1] * (x.ndim - 1)), _site())()
    return multiply(x, scale(random_bernoulli_like(rows, kept), 1 / kept if kept else 0))
