"""Operators that draw random numbers. They follow PyTorch's distributions, and not its numbers."""

from typing import Any

from ... import functional as F
from ..._graph.tensor import Tensor
from ..calls import Call, rule


@rule("randn", "randn_like")
def randn(call: Call, *shape_and_type: Any) -> Tensor:
    return F.random_normal_like(F.broadcast_to(0.0, call.sizes))


@rule("normal.default")
def normal(call: Call, x: Tensor, mean: float, deviation: float) -> Tensor:
    return randn(call) * deviation + mean


@rule("rand", "rand_like")
def rand(call: Call, *shape_and_type: Any) -> Tensor:
    return F.random_uniform_like(F.broadcast_to(0.0, call.sizes))


@rule("uniform")
def uniform(call: Call, x: Tensor, low: float, high: float) -> Tensor:
    return rand(call) * (high - low) + low


@rule("bernoulli", "bernoulli.p", "bernoulli.float")
def bernoulli(call: Call, x: Tensor, p: Any = None) -> Tensor:
    return F.random_bernoulli_like(F.broadcast_to(0.0, call.sizes), x if p is None else p)
