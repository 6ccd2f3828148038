"""Statistics along axes that no one function gives."""

import numpy as np

from .. import functional as F
from .._graph.tensor import Tensor

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def log_sum_exp(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Keeps the axes, with size 1."""
    top = F.stop_gradient(F.clip(F.max(x, axes, keepdims=True), -LARGEST_FLOAT, LARGEST_FLOAT))
    return F.log(F.sum(F.exp(x - top), axes, keepdims=True)) + top
