"""Operators that reduce along axes. Each keeps those axes, and a reshape then drops them."""

import math
from typing import Any

from ... import functional as F
from ..._graph.sizes import larger, volume
from ..._graph.tensor import BOOL, FLOAT, Tensor
from ..._lowering.statistics import log_sum_exp
from ..._lowering.values import require
from ..calls import Call, axes_of, axis_of, rule
from .elementwise import as_type

Axes = tuple[int, ...]


def _kept(function: Any, x: Tensor, axes: Axes) -> Tensor:
    return function(x, axes, keepdims=True) if axes else x


@rule("sum.default", "mean.default")
def over_all(call: Call, x: Tensor, dtype: Any) -> Tensor:
    return over_axes(call, x, None, False, dtype)


@rule("sum.dim_IntList", "mean.dim")
def over_axes(call: Call, x: Tensor, dims: Any, keepdim: bool, dtype: Any) -> Tensor:
    x = x if dtype is None else as_type(x, call.dtype)
    return call.shaped(_kept(getattr(F, call.name), x, axes_of(dims, x)))


@rule("amax", "amin", "max.default", "min.default")
def extreme(call: Call, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    """Values that tie share the gradient."""
    return call.shaped(_kept(getattr(F, call.name[-3:]), x, axes_of(dims, x)))


@rule("any", "any.dim", "any.dims", "all", "all.dim", "all.dims")
def any_or_all(call: Call, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    axes = () if dims == [] else axes_of(dims, x)
    return call.shaped(_kept(F.max if call.name == "any" else F.min, as_type(x, BOOL), axes))


@rule("cumsum")
def cumsum(call: Call, x: Tensor, dim: int, dtype: Any) -> Tensor:
    x = x if dtype is None else as_type(x, call.dtype)
    return F.cumulative_sum(x, axis_of(dim, x)) if x.ndim else x


@rule("logsumexp")
def logsumexp(call: Call, x: Tensor, dims: Any, keepdim: bool) -> Tensor:
    x, axes = as_type(x, FLOAT), axes_of(dims, x)
    return call.shaped(log_sum_exp(x, axes) if axes else x)


def _root(x: Tensor, degree: float = 2) -> Tensor:
    """At 0 its gradient is 0, as that of PyTorch's norms and deviations is."""
    is_zero = F.equal(x, 0)
    return F.where(is_zero, 0, F.where(is_zero, 1, x) ** (1 / degree))


@rule("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def spread(call: Call, x: Tensor, dims: Any, correction: Any, keepdim: bool) -> Any:
    mean = _kept(F.mean, x, axes := axes_of(dims, x))
    count = volume(x.sizes[axis] for axis in axes) - (1 if correction is None else correction)
    variance = _kept(F.sum, F.square(x - mean), axes) / larger(count, 0)
    y = call.shaped(_root(variance) if call.name.startswith("std") else variance)
    return [y, call.shaped(mean)] if call.name.endswith("mean") else y


@rule("linalg_vector_norm", "norm.ScalarOpt_dim")
def norm(call: Call, x: Tensor, order: Any, dims: Any, keepdim: bool, dtype: Any = None) -> Tensor:
    axes, order = axes_of(dims, x), 2 if order is None else order
    if math.isinf(order):
        return call.shaped(_kept(F.max if order > 0 else F.min, abs(x), axes))
    if order == 0:
        return call.shaped(_kept(F.sum, as_type(x, BOOL), axes))
    require(order >= 1, "of an order below 1")
    total = _kept(F.sum, (x if order == 2 else abs(x)) ** order, axes)
    return call.shaped(total if order == 1 else _root(total, order))


@rule("norm.Scalar")
def whole_norm(call: Call, x: Tensor, order: Any) -> Tensor:
    return norm(call, x, order, None, False)
