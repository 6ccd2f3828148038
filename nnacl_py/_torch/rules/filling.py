"""Operators that make a tensor from its sizes alone."""

from typing import Any

import torch

from ... import functional as F
from ..._graph.sizes import is_fixed
from ..._graph.tensor import Tensor
from ..._lowering.values import are_same, expanded, require
from ..calls import Call, rule
from .elementwise import as_type


def _filled(call: Call, value: Any) -> Any:
    """It is a constant where it can be, so that what follows from it is worked out at once."""
    if isinstance(value, (int, float)) and is_fixed(call.sizes):
        return torch.full(call.sizes, value, dtype=call.example.dtype)
    return expanded(as_type(value, call.dtype), call.sizes)


@rule("zeros", "zeros_like", "new_zeros", "zero", "empty.memory_format", "empty_like", "new_empty")
def zeros(call: Call, *shape_and_type: Any) -> Any:
    return _filled(call, 0)


@rule("ones", "ones_like", "new_ones")
def ones(call: Call, *shape_and_type: Any) -> Any:
    return _filled(call, 1)


@rule("full", "full_like", "fill")
def full(call: Call, shape_or_like: Any, value: Any, dtype: Any = None) -> Any:
    return _filled(call, value)


@rule("new_full")
def new_full(call: Call, like: Tensor, shape: Any, value: Any, dtype: Any) -> Any:
    return _filled(call, value)


@rule("scalar_tensor")
def scalar_tensor(call: Call, value: Any, dtype: Any) -> Any:
    return _filled(call, value)


@rule("arange", "arange.start", "arange.start_step")
def arange(call: Call, *ends_and_type: Any) -> Tensor:
    *ends, _ = ends_and_type
    start, step = ends[0] if ends[1:] else 0, ends[2] if ends[2:] else 1
    is_whole = all(getattr(n, "is_whole", type(n) is int) for n in (start, step))
    require(is_whole or call.example.is_floating_point(), "of integers from fractions")
    if are_same([start, step], [0, 1]):
        return F.arange(call.sizes[0])
    if is_whole and is_fixed([step]):
        return call.shaped(F.arange(start, start + call.sizes[0] * step, step))
    return F.arange(call.sizes[0]) * step + start


@rule("eye", "eye.m")
def eye(call: Call, *shape_and_type: Any) -> Tensor:
    return F.equal(F.arange(call.sizes[0])[:, None], F.arange(call.sizes[1]))
