"""Norms whose weights are tensors, so that a graph may compute them."""

from typing import Any

import numpy as np

from .._base import checks
from .._graph.sizes import is_fixed
from .._graph.tensor import FLOAT, Tensor
from .._operations.normalization import normalize_groups
from .._operations.rows import LayerNormalize
from ._operands import shaped, tensor
from ._recording import recorded

STAND_INS = {"weight": 1, "bias": 0}


def _operands(x: Any, fewest_axes: int = 1, **given: Any) -> dict[str, Any]:
    """The operations need their weights, so constants stand in for those that are None."""
    x = tensor(x, FLOAT)
    if x.ndim < fewest_axes or not is_fixed(width := x.sizes[-1:]) or width == (0,):
        raise ValueError(
            f"x must have {fewest_axes} or more axes and fixed channels, not the shape {x.sizes}"
        )
    return {"x": x} | {
        name: shaped(name, np.full(width, STAND_INS[name]) if value is None else value, width)
        for name, value in given.items()
    }


@recorded
def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Tensor:
    """Normalises over the last axis, as ``LayerNorm`` does."""
    return LayerNormalize(checks.finite("eps", eps, 0))(**_operands(x, weight=weight, bias=bias))


@recorded
def rms_norm(x: Any, weight: Any = None, *, eps: float = 1e-6) -> Tensor:
    """Computes ``x / sqrt(mean(x ** 2) + eps) * weight`` over the last axis."""
    return LayerNormalize(checks.finite("eps", eps, 0))(**_operands(x, weight=weight))


@recorded
def group_norm(
    x: Any, groups: int, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> Tensor:
    """Normalises each sample's groups of channels, which come last, as ``GroupNorm`` does."""
    settings = checks.integer("groups", groups), checks.finite("eps", eps, 0)
    return normalize_groups(*settings, **_operands(x, 2, weight=weight, bias=bias))
